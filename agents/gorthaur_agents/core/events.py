"""The base class of agents with `observe_events`, and the rule that counts a hit only once."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numba
import numpy as np

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.context_index import (
    DEFAULT_MAX_KEYS,
    ContextIndex,
    ContextTable,
    get_or_insert_slot,
)
from gorthaur_agents.core.state import Parameters
from gorthaur_gym.compiled import compile_for_python, kernel
from gorthaur_gym.compiled.round import Floats, Ints, splitmix64
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.warm_start import WarmStartData

# After this many rewards without an event, the events no longer count as arriving.
FEED_TIMEOUT = 1000
_DISPATCHERS: dict[Any, Any] = {}


class EventAgent(CompiledAgent):
    """The base class of the compiled agents that learn from events."""

    @cached_property
    def _warm_start_events(self) -> Events | None:
        """The events that `reset` has learned, until the next `observe_events`."""
        return None

    @synchronized
    def observe_events(self, events: Events) -> None:
        """Learn from what users did, with or without a recommendation.

        While events keep arriving between rounds, they are taken to include the hits of the
        agent's own slots, so that `observe` does not count those again.

        Args:
            events: Events since the last call. An event that is older than an earlier batch
                counts as new. Those of the warm start, which `reset` has read, are skipped.

        Raises:
            ValueError: If `events` is not an `Events`, or has an invalid arm or user id.
        """
        check_events(events, self.runtime.n_arms)
        if events is not vars(self).pop("_warm_start_events", None) and len(events):
            if (events.timestamps[1:] < events.timestamps[:-1]).any():
                events = events[events.timestamps.argsort(kind="stable")]
            self._learn_events(events)

    @synchronized
    def learn_warm_start(self, data: WarmStartData) -> None:
        vars(self).pop("_warm_start_events", None)
        if data.events is None:
            return super().learn_warm_start(data)
        self._learn_warm_start_events(data.events)
        self._warm_start_events = data.events

    def _learn_warm_start_events(self, events: Events) -> None:
        self.observe_events(events)

    def _needs_new_state_for_events(self) -> bool:
        """Return whether `_learn_events` replaces the state, which a portfolio must bind again."""
        return False

    @abstractmethod
    def _learn_events(self, events: Events) -> None:
        """Learn from at least one valid event, in time order."""


class EventFeed(NamedTuple):
    """Detects whether events are arriving between the rewards."""

    event_count: Ints
    reward_count: Ints
    last_batch_reward_count: Ints  # `reward_count` at the last batch of events

    @classmethod
    def create(cls) -> EventFeed:
        return cls(*np.zeros((3, 1), np.int64))

    def record_batch(self, events: Events) -> None:
        self.event_count[0] += len(events)
        self.last_batch_reward_count[0] = self.reward_count[0]


@kernel
def is_feed_active(feed: EventFeed) -> bool:
    """Return whether events have recently arrived between rewards, and so report the hits."""
    last_count = feed.last_batch_reward_count[0]
    return last_count > 0 and feed.reward_count[0] - last_count < FEED_TIMEOUT


@kernel
def count_reward(feed: EventFeed) -> bool:
    """Count a slot's reward, and return whether to learn it, because no event will report it."""
    feed.reward_count[0] += 1
    return not is_feed_active(feed)


class CountedPairs(NamedTuple):
    """The most recent (user, arm) pairs of rewarded events, so that each counts once."""

    hashes: ContextIndex

    @classmethod
    def create(cls, capacity: int = DEFAULT_MAX_KEYS) -> CountedPairs:
        return cls(ContextIndex.create(capacity))

    def get_parameters(self) -> Parameters:
        return {"hashes": ContextTable(self.hashes, {})}

    def mask_repeats(self, events: Events) -> Floats:
        """Record the pairs of `events`, and return their rewards with 0 for each repeat."""
        users, arms, rewards = events.user_hashes.copy(), events.arms.copy(), events.rewards.copy()
        call_compiled(_mask_repeats, self.hashes, users, arms, rewards)
        return rewards


@kernel
def _mask_repeats(hashes: ContextIndex, users: Ints, arms: Ints, rewards: Floats) -> None:
    for index in range(len(arms)):
        key = splitmix64(splitmix64(arms[index] + 1) ^ np.uint64(users[index]))
        if rewards[index] > 0 and not get_or_insert_slot(hashes, key)[1]:
            rewards[index] = 0


def check_events(events: Events, arm_count: int) -> None:
    if not isinstance(events, Events):
        raise ValueError(f"events must be a gorthaur_gym.Events, not {type(events).__name__}")
    if (max_arm := events.arms.max(initial=0)) >= arm_count:
        raise ValueError(f"events has the arm {max_arm}, expected 0 to {arm_count - 1}")
    if not events.user_hashes.all():
        raise ValueError("each of events.user_ids must be an integer or a string, not None")


def call_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a kernel as machine code. Each call must pass the argument types of the first."""
    if function not in _DISPATCHERS:
        _DISPATCHERS[function] = compile_for_python(function, tuple(map(numba.typeof, arguments)))
    return _DISPATCHERS[function](*arguments)
