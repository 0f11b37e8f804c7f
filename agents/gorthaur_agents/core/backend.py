"""What a kind of agent supplies to `BaseAgent`, which calls these methods under the lock."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

from numpy.random import Generator

from gorthaur_agents.core.migration import is_outdated
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.state_origin import check_origin, describe_origin
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.locking import Lockable, lock_agent
from gorthaur_gym.core.ownership import release_agent
from gorthaur_gym.core.warm_start import MAX_WARM_START_PAIRS, WarmStartData


class Backend(Lockable, ABC):
    """The attributes of an agent. Its private methods are implemented by kernels or a library."""

    name: str
    """The agent's label in tables."""
    kind: ClassVar[str]
    """The name of the class in the registry."""
    problem: Problem = None  # type: ignore[assignment]
    """The problem of the last `reset`, with any added arms. None before the first."""
    learns_from_others = True
    """Whether a portfolio passes on the rounds in which another member chose."""
    uses_warm_start_data = True
    """`reset` reads `Problem.warm_start_data`."""
    max_warm_start_pairs = MAX_WARM_START_PAIRS
    """The size of the random sample of a warm start that is learned one reward at a time."""

    # The dtype of the contexts for which one compiled call can play a round, or None.
    _inline_dtype: Any = None

    @cached_property
    def runtime(self) -> Any:
        """The arms and the pending decisions, which `reset` assigns. @private"""
        raise RuntimeError(f"call reset(problem) on {self.name} before using it")

    # The methods of a round validate the context, the mask, the action, the reward and the user id.

    @abstractmethod
    def _choose(self, context: Any, mask: Any, user_id: Any) -> int:
        """Return an arm, open its decision, and write the runtime's `decision_info`."""

    @abstractmethod
    def _open_decision(self, context: Any, action: int, user_id: Any) -> None:
        """Open a decision for an action that `_choose` did not return."""

    @abstractmethod
    def _learn(
        self, context: Any, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        """Return the id of the decision that the feedback closed, or NO_DECISION_ID.

        `decision_id` may also be MATCH_OLDEST, or NO_DECISION_ID for external feedback.
        """

    @abstractmethod
    def _cancel(self) -> bool:
        """Close the last decision and revert what it counted. Return False if it is not pending."""

    @abstractmethod
    def _score(self, context: Any, user_id: Any) -> Floats: ...

    @abstractmethod
    def _has_closed_form(self) -> bool:
        """Return whether `_compute_probabilities` may be called."""

    @abstractmethod
    def _compute_probabilities(self, context: Any, mask: Any, user_id: Any) -> Floats: ...

    def _computes_probability_in_python(self) -> bool:
        """Return whether `probabilities` may know a probability that `_choose` does not write."""
        return False

    @abstractmethod
    def _end_episode(self, terminated: bool) -> None: ...

    def _end_frozen_episode(self: Any, terminated: bool) -> None:
        """End an episode without training on it. Most agents need a reward for that anyway."""
        self.end_episode(terminated)

    def _check_logged_feedback(self) -> None:
        """Warn if `fit` has no effect on the model."""

    @abstractmethod
    def _check_problem_size(self, feature_count: int, arm_count: int) -> None: ...

    @abstractmethod
    def _reset(self, problem: Problem, seed: int | None) -> None:
        """Assign `runtime`, and `problem` without its warm-start data, which must not be saved."""

    @abstractmethod
    def _learn_warm_start(self, data: WarmStartData) -> None: ...

    @abstractmethod
    def _reseed(self, seed: int | None) -> None: ...

    @abstractmethod
    def _list_generators(self) -> list[Generator]:
        """Return the generators that `_choose` draws from."""

    @abstractmethod
    def _add_arms(self, new_arms: Problem) -> None:
        """Append the arms of `new_arms`, which are valid."""

    def _deactivate_arms(self, arms: Ints) -> None:
        """Retire `arms`, which are valid, distinct and active."""
        self.runtime.set_arms(self.runtime.n_arms, arms)

    def _unshare_state(self) -> None:
        """Give a portfolio that has this member its own state, before a change in place."""
        release_agent(self)

    @abstractmethod
    def _export_state(self, copy: bool) -> Parameters: ...

    @abstractmethod
    def _import_state(self, state: Parameters, copy: bool) -> None:
        """Replace the state, or raise ValueError and change nothing."""

    def _describe_origin(self: Any, problem: Problem) -> dict[str, str]:
        return describe_origin(type(self), self.settings, problem)

    def _check_state_origin(self, state: Parameters, problem: Problem) -> None:
        """Raise ValueError unless `state` is from an agent like this one, on `problem`."""
        if not is_outdated(state):  # earlier formats do not record the origin
            check_origin(state["origin"], self._describe_origin(problem))

    @abstractmethod
    def _get_capability_overrides(self) -> dict[str, Any]:
        """Return the fields of `Capabilities` that the public methods do not imply."""


def end_frozen_episode(agent: Any, terminated: bool) -> None:
    """Pass an episode's end to any agent that has `end_episode`, and that receives no rewards."""
    with lock_agent(agent):
        getattr(agent, "_end_frozen_episode", agent.end_episode)(terminated)
