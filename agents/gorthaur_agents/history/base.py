"""What the baselines that score from a user's earlier items share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.context_index import find_slot
from gorthaur_agents.core.events import EventAgent
from gorthaur_agents.core.greedy import make_greedy_kernels
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.history.event_log import EventLog, append_event, list_table_pairs
from gorthaur_agents.history.trending import (
    HalfLife,
    Popularity,
    add_slot_reward,
    write_popularity,
)
from gorthaur_gym.compiled import Picker, Round, Rules, kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.warm_start import WarmStartData


class HistoryState(NamedTuple):
    picker: Picker
    slate_scores: SlateScores
    popularity: Popularity
    log: EventLog
    model: Any

    def get_parameters(self) -> Parameters:
        nodes = {"popularity": self.popularity, "log": self.log, "model": self.model}
        return {"rng": self.picker.rng, **nodes}


@kernel
def _learn(state: HistoryState, round_input: Round, action: int, reward: float) -> None:
    if add_slot_reward(state.popularity, action, reward) and reward > 0:
        append_event(state.log, round_input.user_key, action, reward, state.popularity.clock.now[0])


def make_history_rules(score_user: Callable[[Any, EventLog, int, Floats], None]) -> Rules:
    """Return the rules of a kernel that takes the model, the log, a user's slot and the scores."""

    @kernel
    def score(state: HistoryState, round_input: Round) -> None:
        slot = find_slot(state.log.users, round_input.user_key)
        score_user(state.model, state.log, slot, round_input.scores)
        for value in round_input.scores:
            if value != 0:
                return
        write_popularity(state.popularity, round_input.scores)

    choose, write_probabilities = make_greedy_kernels(score)
    return Rules(choose, _learn, score, write_probabilities)


@dataclass(eq=False)
class HistoryAgent(EventAgent):
    """Scores from the log of positive rewards, or as `Trending` where the model has no scores.

    Args:
        half_life: The age at which an event has half its weight, as a fraction of the time span
            so far. None disables the decay.
    """

    _: KW_ONLY
    half_life: HalfLife = None

    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True

    @abstractmethod
    def _create_model(self, log: EventLog, rng: Generator) -> Any:
        """Return the `model` of the state."""

    def new_state(self, problem: Problem, rng: Generator) -> HistoryState:
        arm_count, log = problem.n_arms, EventLog.create(problem.n_arms)
        return HistoryState(
            Picker.new(rng),
            SlateScores.create(arm_count),
            Popularity.create(self.half_life, arm_count),
            log,
            self._create_model(log, rng),
        )

    def _learn_events(self, events: Events) -> None:
        times = self.state.popularity.add_events(events)
        columns = events.user_hashes, events.arms, events.rewards, times
        self.state.log.extend(*(column[events.rewards > 0] for column in columns))

    def _learn_warm_start(self, data: WarmStartData) -> None:
        self.state.popularity.add_table(data)
        user_ids, arms, rewards = list_table_pairs(data)
        events = Events(user_ids, arms, rewards, np.zeros(len(arms)))
        self.state.log.extend(events.user_hashes, arms, rewards, events.timestamps)


@dataclass(eq=False)
class RefittedAgent(HistoryAgent):
    """Refits its model in Python, and so does not run in the compiled loop.

    Args:
        refit_fraction: The model is refitted once the log has grown by this fraction. A user's
            own new events count at once.
    """

    _: KW_ONLY
    refit_fraction: Annotated[float, NumberRange(0, 1e6)] = 0.04

    @abstractmethod
    def _fit_model(self) -> None:
        """Fit the model to the log's first `model.fitted_count` events."""

    def _calls_python(self) -> bool:
        return True

    def _learn(self, *arguments: Any) -> int:
        decision_id = super()._learn(*arguments)
        self._refit_if_due()
        return decision_id

    def _learn_events(self, events: Events) -> None:
        super()._learn_events(events)
        self._refit_if_due()

    def _learn_warm_start(self, data: WarmStartData) -> None:
        super()._learn_warm_start(data)
        self._refit_if_due()

    def _refit_if_due(self) -> None:
        log, model = self.state.log, self.state.model
        if schedule_fit(log, model.fitted_count, log.event_count, self.refit_fraction):
            self._fit_model()


def schedule_fit(log: EventLog, fitted_count: Ints, event_count: int, fraction: float) -> bool:
    """Return whether a fit to `event_count` events is due, and if so update `fitted_count`."""
    is_due = event_count - fitted_count[0] > fraction * min(fitted_count[0], len(log.entries))
    if is_due:
        fitted_count[0] = event_count
    return is_due
