"""HistoryRanker: a learned ranking of trends, co-occurrence and item features."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.events import EventAgent, EventFeed, call_compiled
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.history.correction import Correction
from gorthaur_agents.history.decay import Clock, DecayedSums, add_rewards
from gorthaur_agents.history.event_log import MAX_EVENTS, EventLog, list_table_pairs
from gorthaur_agents.history.features import TOTAL_COUNT, Features, create_trends
from gorthaur_agents.history.network import Network
from gorthaur_agents.history.ranker_kernels import RULES, RankerState, Scorer, write_logits
from gorthaur_agents.linear.hybrid_features import ArmVectors, get_arm_matrix
from gorthaur_gym.compiled import Picker
from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.core.warm_start import WarmStartData

_VISIT_DURATION = 2e-4  # of the time span: 2 hours in a log of a year
_MAX_TRAINING_LAG = 2**16  # in events, if the timestamps do not advance
_MAX_VISITS_PER_BATCH = 2000
_RATE_MEMORY = 1000  # in visits
_MAX_COMPONENT_COUNT = 32
_BYTES_PER_ARM = 600
_PART_COUNT = 10


@dataclass(eq=False)
class HistoryRanker(EventAgent):
    """Predicts the items of a user's next visit, and scores each by its probability.

    A small network combines each item's popularity at six half-lives, its co-occurrence with the
    user's items, its features and its age, given the length and the age of the user's history.
    Each visit trains it by a softmax over the items, with the inputs as they were before that
    visit. A second network ranks the items that the user already knows.

    While no events arrive, a logistic regression on the same inputs learns from the slots.

    >>> import gorthaur_gym as gg
    >>> agent = HistoryRanker()
    >>> agent.reset(gg.Problem(n_features=1, n_arms=3), seed=0)
    >>> agent.observe_events(gg.Events(["ann", "ann", "bo", "cy"], [0, 1, 2, 0], [1] * 4, [0] * 4))
    >>> agent.act([1], user_id="cy")
    1

    This project's own method.
    """

    kind = "history-ranker"
    rules = RULES
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    def new_state(self, problem: Problem, rng: Generator) -> RankerState:
        arm_count = problem.n_arms
        check_size(f"{self.name} with {arm_count:,} arms", _BYTES_PER_ARM * arm_count)
        source, log = get_arm_matrix(problem), EventLog.create(arm_count)
        arms = ArmVectors.create(source, min(source.shape[1], _MAX_COMPONENT_COUNT))
        scorer = Scorer(
            log,
            arms,
            np.zeros(arm_count),
            Network.create(),
            Network.create(),
            Features.create(log, arms),
            logits=np.zeros(arm_count, np.float32),
            activations=np.zeros(arm_count, np.float32),
            is_candidate=np.zeros(arm_count, bool),
        )
        return RankerState(
            Picker.new(rng),
            SlateScores.create(arm_count),
            EventFeed.create(),
            Clock.create(),
            scorer,
            create_trends(arm_count),
            create_trends(arm_count),
            training_cursor=np.zeros(1, np.int64),
            event_rates=np.array([[1, 1], [0.01, 1]]),
            correction=Correction.create(arm_count, arms.projection.shape[1]),
            scored_key=np.zeros(1, np.uint64),
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        active_mask = self.runtime.buffers.active_mask
        self.state.scorer.arms.update_arms(self.problem, active_mask, added_arms, retired_arms)
        self.state.scored_key[0] = 0

    def _learn_warm_start(self, data: WarmStartData) -> None:
        self.observe_events(make_untimed_events(*list_table_pairs(data)))

    def _learn_events(self, events: Events) -> None:
        state, scorer, log = self.state, self.state.scorer, self.state.scorer.log
        state.feed.record_batch(events)
        state.scored_key[0], times = 0, state.clock.advance(events.timestamps)
        is_new = state.trends.values[TOTAL_COUNT, events.arms] == 0
        scorer.first_times[events.arms[is_new]] = np.inf
        np.minimum.at(scorer.first_times, events.arms[is_new], times[is_new])
        # The log must keep each event until `training_trends` have read it.
        chunk_count = 1 + 2 * len(events) // MAX_EVENTS
        for start, stop in pairwise(len(events) * np.arange(chunk_count + 1) // chunk_count):
            columns = events.arms[start:stop], events.rewards[start:stop], times[start:stop]
            log.extend(events.user_hashes[start:stop], *columns)
            entries = log.read_entries(log.event_count - (stop - start), log.event_count)
            _add_to_trends(state.trends, log, entries)
            _train_on_finished_visits(state, _MAX_VISITS_PER_BATCH * (stop == len(events)))


def make_untimed_events(user_ids: Any, arms: Any, rewards: Any) -> Events:
    """Spread each user's events over one period, in their order, as up to ten visits."""
    keys = np.unique(np.array(user_ids, str), return_inverse=True)[1]
    counts, order, ranks = np.bincount(keys), keys.argsort(kind="stable"), np.empty(len(keys), int)
    ranks[order] = np.arange(len(keys)) - np.repeat(counts.cumsum() - counts, counts)
    visit_counts = np.minimum(counts, _PART_COUNT)[keys]
    offsets = np.random.default_rng(0).random(len(counts))[keys]
    timestamps = (ranks * visit_counts // counts[keys] + offsets) / visit_counts
    return Events(user_ids, arms, rewards, timestamps)


def _add_to_trends(trends: DecayedSums, log: EventLog, entries: Any) -> None:
    """A repeat adds to the counts of events, but not to the sums of rewards."""
    arms, times = entries["arm"].astype(np.int64), entries["time"].copy()
    call_compiled(add_rewards, trends, arms, log.mask_repeats(entries), times)


def _train_on_finished_visits(state: RankerState, max_visit_count: int) -> None:
    """Move `training_cursor` to the oldest visit that may continue, and train on the last ones."""
    log, cursor = state.scorer.log, 0
    first_number = min(max(state.training_cursor[0], log.bounds[0]), log.event_count)
    entries = log.read_entries(first_number, log.event_count)
    times, previous = entries["time"].copy(), entries["previous_of_user"]
    stop = max(times.searchsorted(times[-1] - _VISIT_DURATION), len(times) - _MAX_TRAINING_LAG)
    gaps = times - log.entries["time"][previous % len(log.entries)]
    starts = np.flatnonzero(((previous < log.bounds[0]) | (gaps > _VISIT_DURATION))[:stop])
    for start in starts[max(len(starts) - max_visit_count, 0) :].tolist():
        # As in a round, no event of the same time is known. That matters if times are whole days.
        known_count = int(times.searchsorted(times[start]))
        _add_to_trends(state.training_trends, log, entries[cursor:known_count])
        cursor, end = known_count, times.searchsorted(times[start] + _VISIT_DURATION, "right")
        window = entries[start:end]
        _train_on_visit(state, window[window["user"] == window["user"][0]], first_number + cursor)
    _add_to_trends(state.training_trends, log, entries[cursor:stop])
    state.training_cursor[0] = first_number + stop


def _train_on_visit(state: RankerState, entries: Any, known_count: int) -> None:
    """Train on one user's `entries`, with the inputs as of the event `known_count`."""
    scorer, history = state.scorer, state.scorer.features.history
    # A fractional reward is rounded up or down, in proportion.
    is_target = entries["reward"] > (known_count + entries["arm"].astype(float)) * 0.618 % 1
    if not is_target.any():
        return
    call_compiled(write_logits, scorer, state.training_trends, int(entries["user"][0]), known_count)
    arms, known_arms = np.unique(entries["arm"][is_target]), history.arms[: history.length[0]]
    new_arms, repeats = arms[scorer.is_candidate[arms]], arms[np.isin(arms, known_arms)]
    if len(new_arms):
        candidates = np.flatnonzero(scorer.is_candidate)
        scorer.discovery_network.train(scorer.features, scorer.logits, candidates, new_arms)
    if len(repeats):
        scorer.repeat_network.train(scorer.features, scorer.logits, known_arms, repeats)
    rates = np.add(state.event_rates, [[len(new_arms), 1], [len(repeats), len(known_arms) ** 0.5]])
    state.event_rates[:] = np.maximum(rates * (1 - 1 / _RATE_MEMORY), 1e-6)
