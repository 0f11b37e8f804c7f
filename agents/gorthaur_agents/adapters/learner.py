"""The interface between an adapter and its library's model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_agents.adapters.payloads import PayloadRuntime, PendingDecision
from gorthaur_agents.core.row_scaling import apply_scaler
from gorthaur_agents.core.scaling import FeatureScaler
from gorthaur_gym.core.agent import Problem

type Context = NDArray[Any]  # `int8` or `float32`, by context type
type Arms = NDArray[np.intp]  # in ascending order
type Floats = NDArray[np.float64]
type State = dict[str, Any]


class Choice(NamedTuple):
    """An action, its propensity if that is known, and the value that `update` gets back."""

    action: int
    probability: float | None = None
    payload: Any = None


@dataclass(eq=False)
class Learner(ABC):
    """A library's model during one run. Its methods receive validated arguments."""

    problem: Problem
    rng: Generator
    scaler: FeatureScaler | None = field(default=None, init=False)

    is_on_policy: ClassVar[bool] = False  # whether `update` ignores other policies' actions

    @cached_property
    def runtime(self) -> PayloadRuntime:
        return PayloadRuntime(self.problem)

    @cached_property
    def all_arms(self) -> Arms:
        return np.arange(self.problem.n_arms)

    @abstractmethod
    def select_arm(self, context: Context, available_arms: Arms) -> Choice: ...

    @abstractmethod
    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        """Learn from a reward. `decision` is None if another policy selected `action`."""

    @abstractmethod
    def get_state(self) -> State:
        """Return the library-specific entries of the state, without copying them."""

    @abstractmethod
    def compute_scores(self, context: Context) -> Floats:
        """Return a finite value for each arm, without random draws or side effects."""

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        """Return the distribution of `select_arm` over `available_arms`, without side effects."""
        raise NotImplementedError

    def cancel_last_decision(self) -> None:  # noqa: B027
        """Revert what the last `select_arm` changed in the model."""

    def end_episode(self, terminated: bool) -> None:  # noqa: B027
        """Learn that an episode has ended."""

    def add_arms(self, arms: range) -> None:  # noqa: B027
        """Extend the model with `arms`, which `problem` already has."""

    def scale_context(self, context: Context) -> Context:
        """Return the model's input. Pending decisions use `context`, since the scale can change."""
        return context if self.scaler is None else apply_scaler(self.scaler, context)

    def limit_warm_start(self, pair_count: int) -> int:
        """Return `pair_count`, or fewer if that many updates take more than a few seconds."""
        return pair_count

    def reseed(self, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
