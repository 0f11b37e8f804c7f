"""EASE: a linear autoencoder of each user's items, with a closed form."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_agents.core.context_index import allocate_table
from gorthaur_agents.core.state import Bounded, Parameters, check_range, import_parameters
from gorthaur_agents.history.base import RefittedAgent, make_history_rules
from gorthaur_agents.history.decay import compute_decay_rate
from gorthaur_agents.history.event_log import EventLog, History, read_history
from gorthaur_gym.compiled import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.fields import IntegerRange, NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace


class EaseModel(NamedTuple):
    """Only the leading `size` rows and columns are in use."""

    weights: NDArray[np.float32]
    arms: Ints  # of each row
    size: Ints
    fitted_count: Ints
    rows: Ints  # of each arm, or -1
    history: History  # scratch
    totals: NDArray[np.float32]  # scratch

    @classmethod
    def create(cls, arm_count: int, max_size: int) -> EaseModel:
        size = min(arm_count, max_size)
        return cls(
            allocate_table((size, size), np.float32),
            np.zeros(size, np.int64),
            np.zeros(1, np.int64),
            np.zeros(1, np.int64),
            np.full(arm_count, -1),
            History.create(),
            np.zeros(size, np.float32),
        )

    def fit(self, matrix: Any, ridge: float) -> None:
        """Solve for the columns of the sparse `matrix` that have the largest sums."""
        from scipy.linalg import inv

        totals = np.ravel(matrix.sum(axis=0))
        arms = np.argsort(-totals, kind="stable")[: min(len(self.arms), np.count_nonzero(totals))]
        columns = matrix[:, arms]
        gram = (columns.T @ columns).toarray()
        # The second term keeps the matrix positive definite in single precision.
        gram[np.diag_indices_from(gram)] += np.maximum(ridge, 1e-4 * gram.diagonal())
        inverse = inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
        weights = self.weights[: len(arms), : len(arms)]
        np.divide(inverse, -inverse.diagonal(), out=weights)
        np.fill_diagonal(weights, 0)
        self._set_arms(arms)

    def get_parameters(self) -> Parameters:
        size = self.size[0]
        return {
            "weights": Bounded(self.weights[:size, :size], -1e9, 1e9),
            "arms": self.arms[:size],
            "fitted_count": self.fitted_count,
        }

    def set_parameters(self, stored: Parameters) -> None:
        check_range("the arms of EASE", stored["arms"], 0, len(self.rows) - 1)
        self._set_arms(stored["arms"])
        import_parameters(self.get_parameters(), stored)

    def _set_arms(self, arms: Ints) -> None:
        self.arms[: len(arms)], self.size[0], self.rows[:] = arms, len(arms), -1
        self.rows[arms] = np.arange(len(arms))


@vector_kernel
def write_ease_scores(model: EaseModel, history: History, scores: Any) -> None:
    """Write the product of the history's weights and the model's; 0 for an arm outside it."""
    totals = model.totals[: model.size[0]]
    for column in range(len(totals)):
        totals[column] = 0
    for index in range(history.length[0]):
        row, weight = model.rows[history.arms[index]], np.float32(history.weights[index])
        if row >= 0 and weight:
            weights = model.weights[row]
            for column in range(len(totals)):
                totals[column] += weight * weights[column]
    for arm in range(len(scores)):
        scores[arm] = totals[model.rows[arm]] if model.rows[arm] >= 0 else 0


@kernel
def score_user(model: EaseModel, log: EventLog, slot: int, scores: Floats) -> None:
    read_history(log, slot, log.bounds[1], model.history)
    write_ease_scores(model, model.history, scores)


@dataclass(eq=False)
class EASE(RefittedAgent):
    """Scores xB, for the user's rewards x and B = I − P·diag(P)⁻¹, where P = (XᵀX + λI)⁻¹.

    X has each user's latest positive reward for each item. A user without an item in the model gets
    the ranking of `Trending`.

    Args:
        ridge: λ.
        max_items: The model covers this many of the most popular items, and the others score 0.
            It takes 4·max_items² bytes, and a fit takes cubic time.

    >>> import gorthaur_gym as gg
    >>> agent = EASE(ridge=1)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=3), seed=0)
    >>> agent.observe_events(gg.Events(["ann", "ann", "bo", "cy"], [0, 1, 2, 0], [1] * 4, range(4)))
    >>> agent.scores([1], user_id="cy").round(2).tolist()
    [0.0, 0.33, 0.0]

    Steck, "Embarrassingly shallow autoencoders for sparse data", 2019.
    """

    ridge: Annotated[float, NumberRange(1e-3, 1e12)] = 300.0
    max_items: Annotated[int, IntegerRange(1, 20_000)] = 3000

    kind = "ease"
    search_space: ClassVar[SearchSpace] = {
        "ridge": Range(3.0, 3000.0, log=True),
        "half_life": Range(0.01, 3.0, log=True),
    }
    rules = make_history_rules(score_user)

    def _create_model(self, log: EventLog, rng: Generator) -> EaseModel:
        return EaseModel.create(len(log.arm_totals), int(self.max_items))

    def _fit_model(self) -> None:
        log = self.state.log
        matrix = log.build_matrix(log.event_count, compute_decay_rate(self.half_life))
        self.state.model.fit(matrix, float(self.ridge))
