"""Trending: popularity with a half-life."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from numpy.random import Generator

from gorthaur_agents.collaborative.warm_start import compute_item_totals
from gorthaur_agents.core.events import (
    CountedPairs,
    EventAgent,
    EventFeed,
    call_compiled,
    count_reward,
)
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.history.decay import (
    Clock,
    DecayedSums,
    add_reward,
    add_rewards,
    advance_by_reward,
    compute_decay_rate,
    get_decay_factor,
)
from gorthaur_gym.compiled import Picker, Round, Rules, kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.fields import Flag, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData

HalfLife = Annotated[float | None, NumberRange(1e-6, 1e6, keywords=(None,))]
_REWARDS, _COUNTS = range(2)  # the rows of `Popularity.sums`


class Popularity(NamedTuple):
    feed: EventFeed
    clock: Clock
    sums: DecayedSums
    counted_pairs: CountedPairs

    @classmethod
    def create(cls, half_life: float | None, arm_count: int) -> Popularity:
        sums = DecayedSums.create([compute_decay_rate(half_life)] * 2, [False, True], arm_count)
        return cls(EventFeed.create(), Clock.create(), sums, CountedPairs.create())

    def add_events(self, events: Events, count_repeats: bool = False) -> Floats:
        """Count `events`, and return their times on the clock."""
        self.feed.record_batch(events)
        times = self.clock.advance(events.timestamps)
        rewards = (
            events.rewards.copy() if count_repeats else self.counted_pairs.mask_repeats(events)
        )
        call_compiled(add_rewards, self.sums, events.arms.copy(), rewards, times)
        return times

    def add_table(self, data: WarmStartData) -> None:
        factor = get_decay_factor(self.sums, _REWARDS, self.clock.now[0])
        for row, totals in enumerate(compute_item_totals(data)):
            self.sums.values[row, : len(totals)] += totals / factor
        self.clock.observation_count[0] += data.pair_count


@kernel
def add_slot_reward(popularity: Popularity, arm: int, reward: float) -> bool:
    """Return whether the reward was added, which it is unless an event will report it."""
    is_new = count_reward(popularity.feed)
    if is_new:
        add_reward(popularity.sums, arm, reward, advance_by_reward(popularity.clock))
    return is_new


@kernel
def write_popularity(popularity: Popularity, scores: Floats) -> None:
    """Write each arm's share of the rewards or, if there are only impressions, its mean reward."""
    rewards, counts = popularity.sums.values[_REWARDS], popularity.sums.values[_COUNTS]
    if popularity.feed.event_count[0]:
        total = 1e-100
        for arm in range(len(scores)):
            total += rewards[arm]
        for arm in range(len(scores)):
            scores[arm] = rewards[arm] / total
    else:
        factor = get_decay_factor(popularity.sums, _REWARDS, popularity.clock.now[0])
        for arm in range(len(scores)):
            scores[arm] = (factor * rewards[arm] + 1) / (factor * counts[arm] + 2)


class TrendingState(NamedTuple):
    picker: Picker
    slate_scores: SlateScores
    popularity: Popularity

    def get_parameters(self) -> Parameters:
        return {"rng": self.picker.rng, "popularity": self.popularity}


@kernel
def score(state: TrendingState, round_input: Round) -> None:
    write_popularity(state.popularity, round_input.scores)


@kernel
def learn(state: TrendingState, round_input: Round, action: int, reward: float) -> None:
    add_slot_reward(state.popularity, action, reward)


choose, write_probabilities = make_greedy_kernels(score)


@dataclass(eq=False)
class Trending(EventAgent):
    """Plays the item with the highest sum of rewards, whose weights decay with their age.

    An item's score is its share of that sum. An agent that has received no events has only
    impressions, and scores (s + 1) / (n + 2), for the decayed sum s and count n of the rewards.

    Args:
        half_life: The age at which a reward has half its weight, as a fraction of the time span
            so far: 0.02 is a week in a log of a year. None disables the decay. Without events,
            each reward is one unit of time.
        count_repeats: Whether a user's further events with an item count too. That suits a
            protocol that allows repeats.

    >>> agent = Trending(half_life=0.5)
    >>> agent.reset(Problem(n_features=1, n_arms=3), seed=0)
    >>> agent.observe_events(Events(["ann", "bo", "cy"], [0, 0, 1], [1, 1, 1], [0, 0, 10]))
    >>> agent.scores([1]).round(2).tolist()
    [0.33, 0.67, 0.0]
    """

    half_life: HalfLife = 0.02
    count_repeats: Flag = False

    kind = "trending"
    search_space: ClassVar[SearchSpace] = {
        "half_life": Range(0.001, 3.0, log=True),
        "count_repeats": (False, True),
    }
    rules = Rules(choose, learn, score, write_probabilities)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    def new_state(self, problem: Problem, rng: Generator) -> TrendingState:
        popularity = Popularity.create(self.half_life, problem.n_arms)
        return TrendingState(Picker.new(rng), SlateScores.create(problem.n_arms), popularity)

    def _learn_events(self, events: Events) -> None:
        self.state.popularity.add_events(events, bool(self.count_repeats))

    def _learn_warm_start(self, data: WarmStartData) -> None:
        self.state.popularity.add_table(data)
