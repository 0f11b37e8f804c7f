"""The base class of the adapters: settings, seeding and the state contract."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from gorthaur_agents.adapters.learner import Floats, Learner, State
from gorthaur_agents.adapters.rounds import RoundMethods
from gorthaur_agents.core.migration import FORMAT_VERSION, migrate_state
from gorthaur_agents.core.scaling import FeatureScaler
from gorthaur_agents.core.settings import format_agent_name
from gorthaur_agents.core.state import export_parameters, import_parameters
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.training import LOADED_FLAG
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.core.warm_start import WarmStartData, observe_warm_start

# The approximate memory of any library per arm and per feature: Python objects or network weights.
_BYTES_PER_INDEX = 1024
# The attribute behind each key of a pickle. The keys are a stored format.
_PICKLED_ATTRIBUTES = {
    "settings": "_settings",
    "initial_model": "_initial_model",
    "name": "name",
    "problem": "problem",
    "learns_from_others": "learns_from_others",
    "is_pretrained": "is_pretrained",
}
_BASE_ATTRIBUTES = {*_PICKLED_ATTRIBUTES.values(), "learner", "state_lock"}


class Adapter(RoundMethods, ABC):
    """A thread-safe agent whose model is a `Learner` of another library.

    Args:
        settings: The constructor's arguments, in the order in which `name` shows them.
        defaults: The values that `name` omits.
        initial_model: The user's model, which each `reset` starts from, or None.
    """

    kind: ClassVar[str]  # the registry name
    learns_from_others = True
    uses_warm_start_data = True
    max_warm_start_pairs = 20_000  # each pair is one update of the library's model
    is_pretrained = False
    problem: Problem | None = None

    def __init__(
        self, settings: dict[str, Any], defaults: Mapping[str, Any], initial_model: Any = None
    ) -> None:
        self._settings = {**defaults, **settings}
        self._initial_model = initial_model
        self.name = format_agent_name(self.kind, settings, defaults)

    @abstractmethod
    def _create_learner(self, problem: Problem, rng: Generator) -> Learner:
        """Return a learner in its initial state."""

    @abstractmethod
    def _restore_learner(self, problem: Problem, rng: Generator, state: State) -> Learner:
        """Return a learner with the entries of `Learner.get_state`, without drawing from `rng`."""

    @property
    def settings(self) -> dict[str, Any]:
        return deepcopy(self._settings)

    @synchronized
    def reset(self, problem: Problem, seed: int | None = None) -> None:
        """Size the agent for `problem`, and restore its initial state."""
        check_size(
            f"{self.name} with {problem.n_arms:,} arms and {problem.n_features:,} features",
            _BYTES_PER_INDEX * (problem.n_arms + problem.n_features),
        )
        # The agent keeps its problem, also in saved files, which must not contain users' data.
        warm_start_data, problem = problem.warm_start_data, replace(problem, warm_start_data=None)
        self.learner = self._create_learner(problem, np.random.default_rng(seed))
        # A user's model expects the unscaled contexts that it was trained on.
        if problem.context_type == "real" and not self.is_pretrained:
            self.learner.scaler = FeatureScaler.create(problem.n_features)
        self.problem = problem
        vars(self).pop(LOADED_FLAG, None)
        if warm_start_data is not None and self.learns_from_others and not self.is_pretrained:
            self.learn_warm_start(warm_start_data)

    @synchronized
    def learn_warm_start(self, data: WarmStartData) -> None:
        """Observe a random sample of the (user, arm) pairs, in bounded time."""
        observe_warm_start(self, data, self.learner.limit_warm_start(self.max_warm_start_pairs))

    @synchronized
    def reseed(self, seed: int | None) -> None:
        """Reseed the random generators, and keep the learned parameters."""
        self.learner.reseed(seed)

    @synchronized
    def get_state(self, *, copy: bool = True) -> State:
        """Return the state since `reset`, as builtins, NumPy arrays and the library's objects.

        Each adapter documents its further keys. All keys are a stored format.

        - "rng": the `bit_generator.state` of the PCG64 generator that samples actions.
        - "pending_decisions": a dict of "last_id", the id of the last decision, and "entries",
          a list of (decision id, context key, action, payload), oldest first. The key is a
          binary context's packed bits, or a real context's digest.
        - "tickets": the parameters of the `TicketRegistry`.
        - "retired_arms": a list of indices.
        - "scaler": only if real contexts are scaled, the parameters of the `FeatureScaler`.

        With `copy=False`, the values share memory with the agent.
        """
        state = {
            "version": FORMAT_VERSION,
            "rng": self.learner.rng.bit_generator.state,
            "pending_decisions": self.learner.pending_decisions.get_state(),
            "tickets": self.learner.tickets.get_parameters(),
            "retired_arms": self.retired_arms,
            **self.learner.get_state(),
        }
        if self.learner.scaler is not None:
            state["scaler"] = export_parameters(self.learner.scaler)
        return deepcopy(state) if copy else state

    @synchronized
    def set_state(self, state: State, *, copy: bool = True) -> None:
        """Restore the result of `get_state` from an agent with the same settings and problem.

        With `copy=False`, the agent shares memory with `state`.
        """
        if self.problem is None:
            raise RuntimeError(f"call reset(problem) on {self.name} before set_state")
        state = migrate_state(state, self, self.problem)
        state, rng = deepcopy(state) if copy else state, np.random.default_rng(0)
        rng.bit_generator.state = state["rng"]
        learner = self._restore_learner(self.problem, rng, state)
        learner.pending_decisions.set_state(state["pending_decisions"])
        learner.tickets.set_parameters(state["tickets"])
        learner.is_active[state["retired_arms"]] = False
        if "scaler" in state:
            learner.scaler = FeatureScaler.create(self.problem.n_features)
            import_parameters(learner.scaler, state["scaler"])
        self.learner = learner

    @synchronized
    def __getstate__(self) -> dict[str, Any]:
        # The state is a copy, because it is serialized after the lock is released.
        return {key: getattr(self, name) for key, name in _PICKLED_ATTRIBUTES.items()} | {
            "attributes": {k: v for k, v in vars(self).items() if k not in _BASE_ATTRIBUTES},
            "state": None if self.problem is None else self.get_state(),
        }

    def __setstate__(self, record: dict[str, Any]) -> None:
        vars(self).update({name: record[key] for key, name in _PICKLED_ATTRIBUTES.items()})
        vars(self).update(record["attributes"])
        if record["state"] is not None:
            self.set_state(record["state"], copy=False)

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's subclass of a concrete adapter may use any name for its attributes.
        is_checked = Adapter in type(self).__bases__ and "_settings" in vars(self)
        if is_checked and name not in _BASE_ATTRIBUTES and name in self._get_setting_names():
            raise AttributeError(
                f"the setting {name} is read-only: pass it to a new {type(self).__name__}"
            )
        super().__setattr__(name, value)

    def _get_setting_names(self) -> Collection[str]:
        return self._settings

    def _get_library_arguments(self, class_key: str) -> dict[str, Any]:
        """Return the settings without `class_key`, which names the library's class."""
        return {key: value for key, value in self._settings.items() if key != class_key}

    def _validate_settings(self, arm_features: Floats | None = None) -> None:
        """Build a learner for a minimal problem, so that invalid settings fail before any run."""
        try:
            self._create_learner(Problem(2, 2, arm_features=arm_features), np.random.default_rng(0))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"cannot build {self.name}: {error}") from error
