"""ItemKNN: the items that co-occur with a user's items."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_agents.history.base import HistoryAgent, make_history_rules
from gorthaur_agents.history.decay import compute_decay_rate
from gorthaur_agents.history.event_log import MAX_HISTORY_LENGTH, EventLog, History, read_history
from gorthaur_agents.history.neighbors import (
    MAX_LIST_LENGTH,
    Neighbors,
    find_neighbors,
    sum_neighbor_rewards,
)
from gorthaur_agents.history.trending import HalfLife
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.fields import IntegerRange, Probability
from gorthaur_gym.core.search_space import Range, SearchSpace

_NEIGHBOR_COUNT = 1000


class CooccurrenceModel(NamedTuple):
    history: History
    neighbors: Neighbors
    sums: Floats
    decay_rate: float
    normalization: float

    def get_parameters(self) -> Parameters:
        return {}


@kernel
def score_user(model: CooccurrenceModel, log: EventLog, slot: int, scores: Floats) -> None:
    history, stop, exponent = model.history, log.bounds[1], model.normalization
    length = read_history(log, slot, stop, history)
    for index in range(length):
        total = max(log.arm_totals[history.arms[index]], 1.0)
        inverse_sample_fraction = max(total / MAX_LIST_LENGTH, 1.0)
        history.weights[index] *= inverse_sample_fraction * total ** (exponent - 1) / length
    find_neighbors(log, model.neighbors, history, length, slot, stop, 0.0)
    sum_neighbor_rewards(log, model.neighbors, stop, model.decay_rate, model.sums)
    for arm in range(len(scores)):
        scores[arm] = model.sums[1, arm]
        if scores[arm]:
            scores[arm] /= max(log.arm_totals[arm], 1.0) ** exponent


@dataclass(eq=False)
class ItemKNN(HistoryAgent):
    """Scores item j by the mean of cᵢⱼ / (nᵢ^(1 − a)·nⱼ^a) over the user's recent items i.

    cᵢⱼ counts the other users who have both items, each decayed by the age of the event with j, and
    nᵢ counts the users of i. Rewards weight all counts. Each event counts at once. A query reads
    the last 256 events of each item, and of the 1,000 users with the largest overlap. A user
    without any co-occurrence gets the ranking of `Trending`.

    Args:
        normalization: a. With 0 the similarity is a conditional probability, and with 0.5 the
            cosine. A higher one favours rarer items.
        history_length: The number of the user's most recent items that count.

    >>> import gorthaur_gym as gg
    >>> agent = ItemKNN(half_life=None)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=3), seed=0)
    >>> agent.observe_events(gg.Events(["ann", "ann", "bo", "cy"], [0, 1, 2, 0], [1] * 4, range(4)))
    >>> agent.act([1], mask=[0, 1, 1], user_id="cy")
    1

    After Deshpande and Karypis, 2004.
    """

    normalization: Probability = 0.3
    history_length: Annotated[int, IntegerRange(1, MAX_HISTORY_LENGTH)] = 50
    _: KW_ONLY
    half_life: HalfLife = 0.1

    kind = "item-knn"
    search_space: ClassVar[SearchSpace] = {
        "normalization": Range(0.0, 0.7),
        "half_life": Range(0.003, 3.0, log=True),
        "history_length": (10, 50, 250),
    }
    rules = make_history_rules(score_user)

    def _create_model(self, log: EventLog, rng: Generator) -> CooccurrenceModel:
        return CooccurrenceModel(
            History.create(int(self.history_length)),
            Neighbors.create(log, _NEIGHBOR_COUNT),
            sums=np.zeros((2, len(log.arm_totals))),
            decay_rate=compute_decay_rate(self.half_life),
            normalization=float(self.normalization),
        )
