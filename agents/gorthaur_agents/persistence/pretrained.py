"""Agents that start each run from the state of a trained agent."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from numpy.typing import ArrayLike

from gorthaur_agents.core.backend import end_frozen_episode
from gorthaur_gym.core.agent import Agent, Problem, check_compatibility, check_is_agent, get_label
from gorthaur_gym.core.capabilities import Capabilities, get_capabilities
from gorthaur_gym.core.decisions import Decision
from gorthaur_gym.core.default_methods import has_default_methods, mark_default_method
from gorthaur_gym.core.events import Events, get_event_observer
from gorthaur_gym.core.locking import Lockable, lock_agent, synchronized
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.core.training import get_training_problems, has_been_reset
from gorthaur_gym.core.user_ids import UserId, make_user_keywords
from gorthaur_gym.core.validation import as_arm, as_context, as_reward
from gorthaur_gym.core.warm_start import reset_agent

_DELEGATED_ATTRIBUTES = {
    *("problem", "learns_from_others", "member_names", "last_member", "diversity_target"),
    *("runtime", "metric_targets", "retired_arms", "member_weights", "record_weights"),
}
_DELEGATED_METHODS = {
    *("decide", "decide_slate", "recommend", "scores", "probabilities", "withdraw"),
    *("estimate_probabilities", "add_arms", "retire_arms", "reseed", "get_state", "set_state"),
}
_TRANSIENT_ATTRIBUTES = {"state_lock", "_warm_start_events"}
_LEARNING_METHODS = {"fit", "end_episode"}


class Pretrained(Lockable):
    """A copy of a trained agent that continues to learn. `reset` restores that training.

    It has the serving methods that `agent` has. Threads can share it, even if `agent` has no lock.

    Args:
        agent: An agent, a name or the path of a saved agent. An agent counts as untrained, and
            is reset, if its `problem` is None or it has no instance attribute yet.
    """

    kind = "pretrained"
    is_frozen = False
    agent: Any
    _warm_start_events: Events | None = None  # of the last `reset`, which has dealt with them

    def __init__(self, agent: Agent | str) -> None:
        source = make_agent(agent) if isinstance(agent, str) else agent
        check_is_agent(source)
        # These two attribute names are part of the pickled form.
        with lock_agent(source):
            self.original: Any = copy.deepcopy(
                source.agent if isinstance(source, Pretrained) else source
            )
        self._install_agent(copy.deepcopy(self.original))
        self.name = f"{self.kind}:agent={agent if isinstance(agent, str) else get_label(agent)}"

    @property
    def capabilities(self) -> Capabilities:
        inner = get_capabilities(self.agent)
        has_default_rounds = has_default_methods(self, "act", "observe")
        overrides_end_episode = hasattr(type(self), "end_episode")
        return replace(
            inner,
            plays_best_score=False,
            uses_warm_start_data=True,
            can_end_episode=hasattr(self, "end_episode"),
            uses_user_id=inner.uses_user_id and has_default_rounds,
            is_frozen=self.is_frozen or inner.is_frozen,
            is_compiled=inner.is_compiled and has_default_rounds and not overrides_end_episode,
            has_decisions=inner.has_decisions and has_default_rounds,
            has_probabilities=inner.has_probabilities and has_default_methods(self, "act"),
        )

    @property
    def training_problems(self) -> list[Problem | None]:
        """The problems on which the state that `reset` restores was trained."""
        return get_training_problems(self.original, reset=False)

    @synchronized
    def reset(self, problem: Problem, seed: int | None = None) -> None:
        """Restore the training, and reseed the agent.

        Args:
            problem: The problem of the next run.
            seed: The seed of the agent's random draws.

        Raises:
            ValueError: If `problem` has other features or arms than the training had.
        """
        check_compatibility(self.original, problem)
        agent = copy.deepcopy(self.original)
        if not has_been_reset(agent):
            reset_agent(agent, problem, seed)
        elif get_capabilities(agent).can_reseed:
            agent.reseed(seed)
        self.agent = agent
        self._warm_start_events = getattr(problem.warm_start_data, "events", None)

    @mark_default_method
    @synchronized
    def act(
        self,
        context: ArrayLike,
        mask: ArrayLike | None = None,
        user_id: UserId | None = None,
        **keywords: object,
    ) -> int:
        """Let the agent choose an arm.

        Args:
            context: The feature vector.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            user_id: The user, if the agent accepts one.
            **keywords: Further arguments of the agent's `act`.

        Returns:
            The index of the arm.
        """
        return self.agent.act(context, mask, **make_user_keywords(user_id), **keywords)

    @mark_default_method
    @synchronized
    def observe(
        self,
        context: ArrayLike,
        action: int,
        reward: float,
        decision: Decision | None = None,
        user_id: UserId | None = None,
        **keywords: object,
    ) -> None:
        """Pass a reward to the agent. `Frozen` only validates it.

        Args:
            context: The feature vector of the decision.
            action: The arm that was shown.
            reward: A number from 0 to 1.
            decision: The result of `decide`, if the agent has that method.
            user_id: The user, if the agent accepts one.
            **keywords: Further arguments of the agent's `observe`.

        Raises:
            ValueError: If an argument is invalid.
        """
        if decision is not None:
            keywords["decision"] = decision
        self._learn(context, action, reward, keywords | make_user_keywords(user_id))

    def _learn(self, context: Any, action: int, reward: float, keywords: dict[str, Any]) -> None:
        self.agent.observe(context, action, reward, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name in _DELEGATED_ATTRIBUTES:
            return getattr(self.agent, name)
        if name in _DELEGATED_METHODS or (name in _LEARNING_METHODS and not self.is_frozen):
            return self._synchronize_method(getattr(self.agent, name))
        if name == "end_episode" and hasattr(self.agent, name):
            return self._end_frozen_episode
        if name == "observe_events" and get_event_observer(self.agent):
            return self._observe_events
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @synchronized
    def _observe_events(self, events: Events) -> None:
        if events is not vars(self).pop("_warm_start_events", None) and not self.is_frozen:
            self.agent.observe_events(events)

    @synchronized
    def _end_frozen_episode(self, terminated: bool) -> None:
        end_frozen_episode(self.agent, terminated)

    @synchronized
    def __getstate__(self) -> dict[str, Any]:
        attributes = {
            name: value for name, value in vars(self).items() if name not in _TRANSIENT_ATTRIBUTES
        }
        # The agent is serialized after the lock is released.
        return attributes | {"agent": copy.deepcopy(self.agent)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._install_agent(attributes["agent"])

    @synchronized
    def _install_agent(self, agent: Any) -> None:
        """Assign `agent`. The first call creates the lock, before any concurrent use."""
        self.agent = agent

    def _synchronize_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)  # a portfolio reads the signature of `add_arms`
        def call_with_lock(*arguments: Any, **keywords: Any) -> Any:
            with self.state_lock:
                return method(*arguments, **keywords)

        return call_with_lock


class Frozen(Pretrained):
    """A copy of a trained agent that ignores rewards and events, but not the ends of episodes.

    >>> import gorthaur_gym as gg
    >>> agent = gg.make_agent("linucb")
    >>> _ = gg.run("Control-v0", agent, horizon=1000)
    >>> gg.run("Control-v0", Frozen(agent), seed=1, horizon=100).accuracy
    1.0
    """

    kind = "frozen"
    is_frozen = True

    def _learn(self, context: Any, action: int, reward: float, keywords: dict[str, Any]) -> None:
        if isinstance(problem := getattr(self.agent, "problem", None), Problem):
            as_context(context, problem.n_features, problem.context_type)
            as_arm(action, problem.n_arms)
        as_reward(reward)
