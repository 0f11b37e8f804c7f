"""Personal: a population model as the prior of each user's reward history."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.context_index import DEFAULT_MAX_KEYS
from gorthaur_agents.core.slate_scores import SlateScores
from gorthaur_agents.personal.cold_start import (
    ColdStart,
)
from gorthaur_agents.personal.histories import (
    Histories,
)
from gorthaur_agents.personal.kernels import RULES, PersonalState
from gorthaur_agents.personal.neighbours import (
    Neighbours,
)
from gorthaur_agents.personal.population import (
    Population,
)
from gorthaur_gym.compiled.picking import Picker
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Flag, IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData

_AUTO_ALPHA = 0.9  # where no cold-start correction applies


@dataclass(eq=False)
class Personal(CompiledAgent):
    """Learns each user's rewards, with a population model as the prior for new users.

    A user is identified by `user_id`, or else by the context. A context's history, from rounds
    without an id, is the prior of the users who arrive with that context.

    Args:
        alpha: The weight of the population model's standard deviation. "auto" is 0.9, with the
            corrections of `cold_start` on a large catalogue with sparse rewards.
        trust: The weight of a user's first round against the prior, from 0 (no histories) to
            0.999. "auto" learns it for each user.
        features: Whether the population model uses the features.
        neighbours: Whether to use the histories of binary contexts that differ in one feature.
        look_ahead: Whether to explore more for a user who is expected to return often.
        forgetting: Whether to discount old rounds after a detected drop in rewards.
        max_contexts: How many histories to keep; the least recently used is evicted. Default:
            1,048,576. Memory is taken only as users arrive.

    >>> import gorthaur_gym as gg
    >>> personal, linear = (gg.run("sim/RSASM-v0", agent) for agent in (Personal(), "linucb"))
    >>> personal.accuracy > linear.accuracy + 0.1
    True

    This project's own method.
    """

    alpha: Annotated[float | str, NumberRange(0, 100, keywords=("auto",))] = "auto"
    trust: Annotated[float | str, NumberRange(0, 0.999, keywords=("auto",))] = "auto"
    features: Flag = True
    neighbours: Flag = True
    look_ahead: Flag = True
    forgetting: Flag = True
    max_contexts: Annotated[int | None, IntegerRange(optional=True)] = None

    kind = "personal"
    search_space: ClassVar[SearchSpace] = {
        "alpha": Range(0.03, 3.0, log=True),
        "look_ahead": (True, False),
        "forgetting": (True, False),
    }
    rules = RULES
    supports_spare_arms = True
    supports_real_contexts = True
    plays_best_score = True
    max_warm_start_pairs = 600_000

    def new_state(self, problem: Problem, rng: Generator) -> PersonalState:
        trust = None if self.trust == "auto" else float(self.trust)
        uses_neighbours = bool(self.neighbours) and problem.context_type == "binary"
        return PersonalState(
            Population.create(problem, bool(self.features)),
            Histories.create(problem.n_arms, int(self.max_contexts or DEFAULT_MAX_KEYS), trust),
            Neighbours.create(problem.n_features, problem.n_arms, uses_neighbours),
            Picker.new(rng),
            SlateScores.create(problem.n_arms),
            cusum_statistic=np.zeros(1),
            warm_start_pair_count=np.zeros(1, np.int64),
            user_variances=np.zeros(problem.n_arms),
            population_variances=np.zeros(problem.n_arms),
            horizon=int(problem.decision_count or 0),
            alpha=_AUTO_ALPHA if self.alpha == "auto" else float(self.alpha),
            uses_lookahead=bool(self.look_ahead),
            detects_changes=bool(self.forgetting),
            cold_start=ColdStart.from_problem(problem) if self.alpha == "auto" else ColdStart(),
        )

    def learn_warm_start(self, data: WarmStartData) -> None:
        # The pairs are neither counted as arrivals nor tested for changes.
        with self._override_constants(detects_changes=False):
            super().learn_warm_start(data)
        self.state.warm_start_pair_count[:] = self.state.histories.round_count
        # The warm-start users never arrive, unlike their contexts.
        self.state.histories.clear_arrivals(clears_users=data.user_ids is not None)
