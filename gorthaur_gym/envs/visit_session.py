"""One replay of a history: the source of rounds for `arrival_order="visits"`."""

from typing import Any

import numpy as np

from gorthaur_gym.core.events import Events
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.session import PhaseCache, Session


class VisitSession(Session):
    """A `Session` whose rows are visits, and which reports the events between them.

    The kernels mask a linked list of arms for each user. Here each visit is its own user, whose
    list is filled in advance with the arms of earlier events, and never grows.
    """

    def __init__(self, scenario: Scenario, seed: int, phases: PhaseCache | None = None) -> None:
        super().__init__(scenario, seed, phases)
        self._visits = scenario.visits
        masks: Any = self.world.offered
        previous_slots = np.arange(len(masks.own_arms))
        has_own_arms = masks.own_stops > masks.own_starts
        previous_slots[masks.own_starts[has_own_arms]] = 0
        self._arrays |= {
            "shown_arms": masks.own_arms,
            "previous_slots": previous_slots,
            "last_slots": masks.own_stops * has_own_arms,
        }
        self._tables["user_indices"] = np.arange(len(has_own_arms)), np.int64

    def get_events(self, round_index: int) -> Events:
        """Return the events since the previous round; none once the run is complete."""
        if round_index >= self.scenario.round_count:
            return self._visits.events[:0]
        start, stop = self._visits.event_bounds[round_index : round_index + 2]
        return self._visits.events[start:stop]


def make_session(scenario: Scenario, seed: int, phases: PhaseCache | None = None) -> Session:
    return (VisitSession if scenario.has_visits else Session)(scenario, seed, phases)
