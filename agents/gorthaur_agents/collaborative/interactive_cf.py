"""InteractiveCF: collaborative filtering that conditions on each reward of a user."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.collaborative.factor_model import (
    FactorModel,
    update_model,
    write_expected_rewards,
)
from gorthaur_agents.collaborative.histories import (
    ENTRY_DTYPE,
    count_repeats,
    find_entry,
    has_history,
    record_reward,
    tabulate_histories,
)
from gorthaur_agents.core.context_index import DEFAULT_MAX_KEYS
from gorthaur_agents.core.events import EventAgent, EventFeed, call_compiled, count_reward
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.user_rows import UserRows, UserTable, find_row
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import Picker
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.core.warm_start import WarmStartData

_REFIT_GROWTH = 1.05  # the model is refitted once the events have grown by this factor


class InteractiveCFState(NamedTuple):
    model: FactorModel
    histories: UserRows
    picker: Picker
    slate_scores: SlateScores
    reward_counts: Floats  # by item; unlike the model's counts, these include repeats
    alpha: float
    feed: EventFeed
    learned_count: Ints  # the rewards and events that the model has learned

    def get_parameters(self) -> Parameters:
        return {
            "model": self.model,
            "histories": {"users": UserTable(self.histories, {})},
            "rng": self.picker.rng,
            "reward_counts": Bounded(self.reward_counts),
            "feed": self.feed,
            "learned_count": self.learned_count,
        }


@kernel
def _select_history(histories: UserRows, round_input: Round) -> Any:
    """Return the user's key, or the context's for a new user, as in a round without an id."""
    is_known = has_history(histories, round_input.user_key)
    return round_input.user_key if is_known else round_input.key


@kernel
def score(state: InteractiveCFState, round_input: Round) -> None:
    history_key = _select_history(state.histories, round_input)
    items = 0, len(round_input.scores)
    write_expected_rewards(state.model, state.histories, round_input, history_key, items)
    # The logarithm prevents convergence to a suboptimal item for a user who receives repeats.
    repeat_count = count_repeats(state.histories, history_key)
    coefficient = state.alpha * math.sqrt(1 + 4 * math.log1p(repeat_count))
    for arm in range(len(round_input.scores)):
        round_input.scores[arm] += coefficient / math.sqrt(state.reward_counts[arm] + 1)


@kernel
def learn(state: InteractiveCFState, round_input: Round, action: int, reward: float) -> None:
    if not count_reward(state.feed):
        return
    histories, user_key = state.histories, round_input.user_key
    state.learned_count[0] += 1
    is_first = find_entry(histories, find_row(histories, user_key), action) < 0
    # Repeats are correlated through the history's residual, so only the history records them.
    if (
        find_entry(histories, find_row(histories, _select_history(histories, round_input)), action)
        < 0
    ):
        update_model(state.model, histories, round_input, action, reward)
    if is_first and user_key != round_input.key and has_history(histories, round_input.key):
        record_reward(histories, round_input.key, action, reward)  # it serves new users
    record_reward(histories, user_key, action, reward)
    state.reward_counts[action] += 1
    state.model.conditioned_keys[0] = 0


@kernel
def _record_events(histories: UserRows, users: Ints, arms: Ints, rewards: Floats) -> None:
    for index in range(len(arms)):
        record_reward(histories, np.uint64(users[index]), arms[index], rewards[index])


choose, write_probabilities = make_greedy_kernels(score)


@kernel
def predict(state: InteractiveCFState, round_input: Round, arm: int) -> float:
    history_key = _select_history(state.histories, round_input)
    write_expected_rewards(state.model, state.histories, round_input, history_key, (arm, arm + 1))
    return round_input.scores[arm]


@dataclass(eq=False)
class InteractiveCF(EventAgent):
    """Plays the highest posterior mean of a low-rank Gaussian model of a user's rewards.

    The model is fitted to any warm-start data, and updated online. A user is identified by
    `user_id`, or else by the context. A new `user_id` starts from any history of its context.

    An event joins its user's history at once. While the events outnumber the rewards, the model is
    refitted to the histories after each 5% of them, and predicts which items a history contains.

    Args:
        rank: The number of latent factors.
        noise_variance: The variance of a reward around the user's expected reward for the item,
            and of that expectation around the factors' prediction.
        alpha: An item with n known rewards has the exploration bonus alpha / √(n + 1),
            times √(1 + 4·ln(1 + c)) for a user who has received c repeats.
        history_length: The number of distinct items stored for each user; the least recently
            rewarded one is evicted.
        max_users: The number of histories stored; the least recently used one is evicted.
            Memory is taken only as users arrive.

    >>> import gorthaur_gym as gg
    >>> rewards = np.repeat([[1.0, 1, 0, 0], [0, 0, 1, 1]], 50, axis=0)
    >>> data = WarmStartData(contexts=np.zeros((100, 1)), rewards=rewards)
    >>> agent = InteractiveCF()
    >>> agent.reset(gg.Problem(n_features=1, n_arms=4, warm_start_data=data), seed=0)
    >>> agent.observe([0], action=2, reward=1, user_id="ada")
    >>> agent.act([0], mask=[1, 1, 0, 1], user_id="ada")
    3

    After Zhao, Zhang and Wang, 2013, with the probabilistic PCA of Tipping and Bishop, 1999.
    """

    rank: Annotated[int, IntegerRange(1, 1024)] = 32
    noise_variance: Annotated[float, NumberRange(0.01, 100)] = 0.07
    alpha: Annotated[float, NumberRange(0, 100)] = 0.2
    history_length: Annotated[int, IntegerRange(1, 10**6)] = 128
    max_users: Annotated[int, IntegerRange(1, 10**9)] = DEFAULT_MAX_KEYS

    kind = "interactive-cf"
    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(0.01, 2.0, log=True),
        "noise_variance": Range(0.02, 0.5, log=True),
        "rank": (8, 16, 32),
    }
    rules = Rules(choose, learn, score, write_probabilities, predict=predict)
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    def new_state(self, problem: Problem, rng: Generator) -> InteractiveCFState:
        rank, arm_count = int(self.rank), problem.n_arms
        check_size(
            f"{self.name} with {problem.n_features:,} features, {arm_count:,} arms and rank={rank}",
            8 * (rank + 3) * (arm_count + problem.n_features),
        )
        return InteractiveCFState(
            FactorModel.create(problem, rank, float(self.noise_variance)),
            UserRows.create(int(self.max_users), ENTRY_DTYPE, arm_count, int(self.history_length)),
            Picker.new(rng),
            SlateScores.create(problem.n_arms),
            reward_counts=np.zeros(problem.n_arms),
            alpha=float(self.alpha),
            feed=EventFeed.create(),
            learned_count=np.zeros(1, np.int64),
        )

    def _learn_events(self, events: Events) -> None:
        state, columns = self.state, (events.user_hashes, events.arms, events.rewards)
        state.feed.record_batch(events)
        call_compiled(_record_events, state.histories, *map(np.array, columns))
        state.model.conditioned_keys[0] = 0
        if state.feed.event_count[0] > _REFIT_GROWTH * state.learned_count[0]:
            state.model.fit_items(tabulate_histories(state.histories))
            state.reward_counts[:] = state.model.item_counts
            state.learned_count[:] = state.feed.event_count

    def _learn_warm_start(self, data: WarmStartData) -> None:
        self.state.model.fit(data)
        self.state.reward_counts[:] = self.state.model.item_counts
        self.state.learned_count[0] = data.pair_count
