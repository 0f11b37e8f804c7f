"""The state and the learning step that LinUCB, SW-LinUCB and LinTS share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.context_index import clear_index
from gorthaur_agents.core.picking import Picker
from gorthaur_agents.core.slate_scores import SlateScores, pick_from_slate_scores
from gorthaur_agents.core.state import Parameters, import_parameters
from gorthaur_agents.linear.bounds import DeviationBounds, prepare_update, rank_arms
from gorthaur_agents.linear.exploration import Exploration, add_observations
from gorthaur_agents.linear.ridge import (
    Ridge,
    compute_mean,
    compute_squared_norm,
    load_context,
    observe_context,
    update_model,
    write_deviations,
    write_means,
)
from gorthaur_agents.linear.warm_start import fit_ridge
from gorthaur_gym.compiled import get_item, kernel
from gorthaur_gym.compiled.program import BoundKernels
from gorthaur_gym.compiled.round import Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.warm_start import WarmStartData

MAX_WIDTH = 1e6
Alpha = Annotated[float | str, NumberRange(0, MAX_WIDTH, keywords=("auto",))]
# Below this minimum, rounding errors in the updates of A⁻¹ affect the scores.
RidgePenalty = Annotated[float, NumberRange(1e-6)]


class LinearScorer(NamedTuple):
    """A model, and the terms of each arm's score in a round: mean + width·√(xᵀA⁻¹x)."""

    model: Ridge
    exploration: Exploration
    bounds: DeviationBounds
    picker: Picker
    slate_scores: SlateScores
    seen_update_count: Ints  # the model's update count when this agent last learned
    means: Floats
    widths: Floats

    def get_parameters(self) -> Parameters:
        return {"model": self.model, "exploration": self.exploration, "rng": self.picker.rng}

    def set_parameters(self, stored: Parameters) -> None:
        with self.replace_model():
            import_parameters(self.get_parameters(), stored)

    @contextmanager
    def replace_model(self) -> Iterator[Ridge]:
        """Yield the untrained model for writing, and then update the fields that depend on it."""
        prior_variances = self.model.inverse[0].diagonal().copy()
        yield self.model
        self.bounds.set_played_arms(self.model.find_played_arms(prior_variances))
        self.seen_update_count[:] = self.model.update_count


class LinearState(NamedTuple):
    linear: LinearScorer

    def get_parameters(self) -> Parameters:
        return {"linear": self.linear}


@kernel
def write_score_means(linear: LinearScorer, round_input: Round) -> None:
    """Set each arm's mean to θᵀx."""
    load_context(linear.model, round_input)
    write_means(linear.model, round_input, linear.means)


@kernel
def write_all_scores(linear: LinearScorer, round_input: Round, widths: Any) -> None:
    """Write mean + width·deviation for every arm. `widths` is an array, or one number for all."""
    deviations = linear.bounds.deviations
    write_deviations(linear.model, round_input, deviations)
    for arm in range(len(linear.means)):
        round_input.scores[arm] = linear.means[arm] + get_item(widths, arm) * deviations[arm]


@kernel
def pick_best_arm(linear: LinearScorer, round_input: Round, widths: Any, is_resumed: bool) -> int:
    """Return the arg max of mean + width·deviation; see `rank_arms`."""
    slate_scores = linear.slate_scores
    rank_arms(
        linear.model, linear.bounds, slate_scores, round_input, linear.means, widths, is_resumed
    )
    return pick_from_slate_scores(linear.picker, slate_scores, round_input)


@kernel
def predict(state: Any, round_input: Round, arm: int) -> float:
    load_context(state.linear.model, round_input)
    return compute_mean(state.linear.model, round_input, arm)


@kernel
def learn(state: Any, round_input: Round, action: int, reward: float) -> None:
    linear = state.linear
    # The counts differ if another member that shares the model has already applied this update.
    if linear.seen_update_count[0] == linear.model.update_count[0]:
        if observe_context(linear.model, round_input):
            clear_index(linear.bounds.contexts)  # the bounds were for the previous scaling
        prepare_update(linear.model, linear.bounds, action)
        update_model(linear.model, round_input, action, reward, 1.0)
    linear.seen_update_count[0] = linear.model.update_count[0]
    add_observations(linear.exploration, 1, reward, compute_squared_norm(linear.model, round_input))


class LinearAgent(CompiledAgent):
    """An agent with one ridge regression for each arm, whose state has `linear`.

    Args:
        ridge: λ, the L2 penalty.
        intercept: Adds a constant feature, so that an all-zero context is a context-free bandit.
        ties: "random", or "first" for the lowest arm index.
    """

    # Each subclass declares these as fields, after its own first setting.
    alpha: float | str
    ridge: float
    intercept: bool
    ties: str

    supports_spare_arms = True
    supports_real_contexts = True
    max_warm_start_pairs = 600_000
    _max_auto_alpha = 1.0

    def new_state(self, problem: Problem, rng: Generator) -> Any:
        return LinearState(self._create_scorer(problem, rng))

    def _create_exploration(self, problem: Problem) -> Exploration:
        return Exploration.create(self.alpha, problem, self._max_auto_alpha)

    def _create_scorer(self, problem: Problem, rng: Generator) -> LinearScorer:
        model = Ridge.create(problem, self.ridge, self.intercept)
        return LinearScorer(
            model,
            self._create_exploration(problem),
            DeviationBounds.create(model),
            Picker.new(rng, self.ties),
            SlateScores.create(problem.n_arms),
            seen_update_count=np.zeros(1, np.int64),
            means=np.zeros(problem.n_arms),
            widths=np.zeros(problem.n_arms),
        )

    def _learn_warm_start(self, data: WarmStartData) -> None:
        if not self.capabilities.is_compiled:
            return super()._learn_warm_start(data)
        with self.state.linear.replace_model() as model:
            fit_ridge(model, self.state.linear.exploration, data, self.ridge)

    def _share_model(self, shared_models: dict[Any, Any]) -> None:
        linear = self.state.linear
        shared = shared_models.setdefault((Ridge, self.ridge, self.intercept), linear)
        if (
            shared is not linear
            and shared.model.update_count == linear.model.update_count
            and np.array_equal(shared.model.theta, linear.model.theta)
        ):
            linear = linear._replace(model=shared.model, bounds=shared.bounds)
            state = self.state._replace(linear=linear)
            self.runtime.replace_kernels(BoundKernels(self.rules, state))
