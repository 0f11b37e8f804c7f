"""The state and the kernels of `HistoryRanker`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import find_slot
from gorthaur_agents.core.events import EventFeed, count_reward, is_feed_active
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.history.correction import Correction, correct_logits, update_correction
from gorthaur_agents.history.decay import Clock, DecayedSums
from gorthaur_agents.history.event_log import EventLog
from gorthaur_agents.history.features import TOTAL_COUNT, Features, compute_features
from gorthaur_agents.history.network import Network, write_network_scores
from gorthaur_agents.linear.hybrid_features import ArmVectors
from gorthaur_gym.compiled import Picker, Round, Rules, kernel
from gorthaur_gym.compiled.round import Floats, Ints

_MAX_LOGIT = 20.0  # keeps differences between rare arms above the tolerance for ties


class Scorer(NamedTuple):
    """What scoring and training share."""

    log: EventLog
    arms: ArmVectors
    first_times: Floats  # of each arm's first event
    discovery_network: Network  # for the arms that are new to the user
    repeat_network: Network  # for the others
    features: Features  # scratch
    logits: NDArray[np.float32]  # scratch
    activations: NDArray[np.float32]  # scratch
    is_candidate: NDArray[np.bool_]  # scratch: the arm has an event, and is new to the user

    def get_parameters(self) -> Parameters:
        return dict(zip(self._fields[:5], self, strict=False))


class RankerState(NamedTuple):
    picker: Picker
    slate_scores: SlateScores
    feed: EventFeed
    clock: Clock
    scorer: Scorer
    trends: DecayedSums
    training_trends: DecayedSums  # as of the event `training_cursor`
    training_cursor: Ints
    # For new arms and for repeats: discounted sums of the rewarded events and of their divisors.
    event_rates: Floats
    correction: Correction
    scored_key: NDArray[np.uint64]  # the user that `scorer.logits` are for, or 0

    def get_parameters(self) -> Parameters:
        nodes = {name: getattr(self, name) for name in self._fields[2:-1]}
        return nodes | {"rng": self.picker.rng, "event_rates": Bounded(self.event_rates, 1e-9)}


@kernel
def write_logits(scorer: Scorer, trends: DecayedSums, slot: int, stop: int) -> None:
    """Write each arm's score under its network, as of the event `stop`."""
    features, logits, history = scorer.features, scorer.logits, scorer.features.history
    compute_features(features, scorer.log, scorer.arms, scorer.first_times, trends, slot, stop)
    write_network_scores(scorer.discovery_network, features, 0, logits, scorer.activations)
    for arm in range(len(logits)):
        scorer.is_candidate[arm] = trends.values[TOTAL_COUNT, arm] > 0
    for arm in history.arms[: history.length[0]]:
        scorer.is_candidate[arm], output = False, logits[arm : arm + 1]
        write_network_scores(scorer.repeat_network, features, arm, output, scorer.activations)


@kernel
def _prepare_user(state: RankerState, user_key: Any) -> None:
    """Make `scorer.logits` the logarithms of the user's expected rewards in one visit."""
    if state.scored_key[0] == user_key:
        return
    scorer, rates = state.scorer, state.event_rates
    write_logits(scorer, state.trends, find_slot(scorer.log.users, user_key), scorer.log.bounds[1])
    logits, history = scorer.logits, scorer.features.history
    known_arms, new_total, repeat_total = history.arms[: history.length[0]], 0.0, 1e-300
    for arm in range(len(logits)):
        new_total += math.exp(min(float(logits[arm]), 600.0)) if scorer.is_candidate[arm] else 0.0
    for arm in known_arms:
        repeat_total += math.exp(min(float(logits[arm]), 600.0))
    new_offset = math.log(rates[0, 0] / rates[0, 1] / new_total) if new_total > 1e-290 else 0.0
    repeat_rate = rates[1, 0] / rates[1, 1] * math.sqrt(max(len(known_arms), 1))
    for arm in known_arms:
        logits[arm] += math.log(repeat_rate) - math.log(repeat_total) - new_offset
    for arm in range(len(logits)):
        logits[arm] = min(max(logits[arm] + new_offset, -_MAX_LOGIT), _MAX_LOGIT)
    state.scored_key[0] = user_key


@kernel
def _write_probabilities(state: RankerState, user_key: Any, start: int, output: Floats) -> None:
    _prepare_user(state, user_key)
    scorer = state.scorer
    if is_feed_active(state.feed):
        for index in range(len(output)):
            output[index] = scorer.logits[start + index]
    else:
        vectors = scorer.arms.vectors
        correct_logits(state.correction, scorer.features, vectors, scorer.logits, start, output)
    for index in range(len(output)):
        output[index] = 1 / (1 + math.exp(-output[index]))


@kernel
def score(state: RankerState, round_input: Round) -> None:
    _write_probabilities(state, round_input.user_key, 0, round_input.scores)


@kernel
def predict(state: RankerState, round_input: Round, arm: int) -> float:
    _write_probabilities(state, round_input.user_key, arm, round_input.scores[arm : arm + 1])
    return round_input.scores[arm]


@kernel
def learn(state: RankerState, round_input: Round, action: int, reward: float) -> None:
    if count_reward(state.feed):
        _prepare_user(state, round_input.user_key)
        scorer, vectors = state.scorer, state.scorer.arms.vectors
        update_correction(state.correction, scorer.features, vectors, scorer.logits, action, reward)


choose, write_probabilities = make_greedy_kernels(score)
RULES = Rules(choose, learn, score, write_probabilities, predict=predict)
