"""MostPopular: the same ranking by mean reward for every user."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.collaborative.warm_start import compute_item_totals
from gorthaur_agents.core.events import (
    CountedPairs,
    EventAgent,
    EventFeed,
    count_reward,
)
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.picking import TieRule
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import Picker
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.fields import NumberRange, Probability
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData


class MostPopularState(NamedTuple):
    picker: Picker
    slate_scores: SlateScores
    reward_sums: Floats
    reward_counts: Floats
    prior_sum: float
    prior_count: float
    alpha: float
    feed: EventFeed
    counted_pairs: CountedPairs

    def get_parameters(self) -> Parameters:
        return {
            "rng": self.picker.rng,
            "reward_sums": Bounded(self.reward_sums),
            "reward_counts": Bounded(self.reward_counts),
            "feed": self.feed,
            "counted_pairs": self.counted_pairs,
        }


@kernel
def score(state: MostPopularState, round_input: Round) -> None:
    scores, sums, counts = round_input.scores, state.reward_sums, state.reward_counts
    if state.feed.event_count[0]:
        for arm in range(len(scores)):
            scores[arm] = predict(state, round_input, arm)
        return
    for arm in range(len(scores)):
        scores[arm] = (sums[arm] + state.prior_sum) / (counts[arm] + state.prior_count)
    if state.alpha > 0:
        for arm in range(len(scores)):
            scores[arm] += state.alpha / math.sqrt(counts[arm] + state.prior_count)


@kernel
def predict(state: MostPopularState, round_input: Round, arm: int) -> float:
    total, feed = state.reward_sums[arm], state.feed
    if feed.event_count[0]:
        return total / (feed.event_count[0] + feed.reward_count[0])
    return (total + state.prior_sum) / (state.reward_counts[arm] + state.prior_count)


@kernel
def learn(state: MostPopularState, round_input: Round, action: int, reward: float) -> None:
    if count_reward(state.feed):
        state.reward_sums[action] += reward
        state.reward_counts[action] += 1


choose, write_probabilities = make_greedy_kernels(score)


@dataclass(eq=False)
class MostPopular(EventAgent):
    """Plays the highest (s + c·m) / (n + c), for an item's n known rewards with sum s.

    The rewards are those of the warm-start data and of the rounds so far. Events are not
    impressions, so once there are any, it plays the highest s, in which a user's events with one
    item count once.

    Args:
        ties: "random", or "first" for the lowest arm index.
        prior_mean: m, the score of an item without rewards.
        prior_count: c, the weight of `prior_mean` as a count of rewards.
        alpha: Each item gets the exploration bonus alpha / √(n + c).

    >>> import gorthaur_gym as gg
    >>> agent = MostPopular()
    >>> agent.reset(gg.Problem(n_features=1, n_arms=3), seed=0)
    >>> agent.fit([[0]] * 4, actions=[0, 0, 1, 1], rewards=[1, 1, 0, 0]).scores([0]).tolist()
    [0.75, 0.25, 0.5]
    """

    ties: TieRule = "random"
    _: KW_ONLY
    prior_mean: Probability = 0.5
    prior_count: Annotated[float, NumberRange(1e-6, 1e12)] = 2.0
    alpha: Annotated[float, NumberRange(0, 100)] = 0.0

    kind = "most-popular"
    search_space: ClassVar[SearchSpace] = {
        "prior_mean": Range(0.005, 1.0, log=True),
        "prior_count": Range(0.5, 200.0, log=True),
        "alpha": (0.0, 0.03, 0.1, 0.3, 1.0),
    }
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    def new_state(self, problem: Problem, rng: Generator) -> MostPopularState:
        return MostPopularState(
            Picker.new(rng, self.ties),
            SlateScores.create(problem.n_arms),
            reward_sums=np.zeros(problem.n_arms),
            reward_counts=np.zeros(problem.n_arms),
            prior_sum=float(self.prior_mean * self.prior_count),
            prior_count=float(self.prior_count),
            alpha=float(self.alpha),
            feed=EventFeed.create(),
            counted_pairs=CountedPairs.create(),
        )

    def _learn_events(self, events: Events) -> None:
        state = self.state
        state.feed.record_batch(events)
        np.add.at(state.reward_sums, events.arms, state.counted_pairs.mask_repeats(events))

    def _learn_warm_start(self, data: WarmStartData) -> None:
        reward_sums, reward_counts = compute_item_totals(data)
        self.state.reward_sums[:] += reward_sums
        self.state.reward_counts[:] += reward_counts
