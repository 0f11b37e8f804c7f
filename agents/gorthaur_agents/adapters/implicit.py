"""The models of the `implicit` library, refitted on a schedule."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.adapters.libraries import import_optional
from gorthaur_agents.core.context_index import find_slot
from gorthaur_agents.core.events import call_compiled
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.history.base import RefittedAgent, make_history_rules
from gorthaur_agents.history.decay import compute_decay_rate
from gorthaur_agents.history.event_log import EventLog, History, read_history
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.program import SCORE
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.fields import IntegerRange, NumberRange, OneOf
from gorthaur_gym.core.search_space import Range, SearchSpace

# Each model's module and class.
_MODELS = {
    "als": ("cpu.als", "AlternatingLeastSquares"),
    "bpr": ("cpu.bpr", "BayesianPersonalizedRanking"),
    "lmf": ("cpu.lmf", "LogisticMatrixFactorization"),
    "cosine": ("nearest_neighbours", "CosineRecommender"),
    "tfidf": ("nearest_neighbours", "TFIDFRecommender"),
    "bm25": ("nearest_neighbours", "BM25Recommender"),
}
_ALS_REGULARIZATION = 20.0  # the library's 0.01 overfits binary rewards


class LibraryModel(NamedTuple):
    """The library's model is a function of the log and these parameters, so it is not saved."""

    fitted_count: Ints
    seed: Ints
    history: History  # scratch
    scores: Floats  # input of the kernels

    def get_parameters(self) -> Parameters:
        return {"fitted_count": self.fitted_count, "seed": self.seed}


@kernel
def _copy_scores(model: LibraryModel, log: EventLog, slot: int, scores: Floats) -> None:
    for arm in range(len(scores)):
        scores[arm] = model.scores[arm]


@kernel
def _read_user(log: EventLog, user_hash: int, history: History) -> int:
    slot = find_slot(log.users, np.uint64(user_hash))
    read_history(log, slot, log.bounds[1], history)
    return slot


@dataclass(eq=False)
class ImplicitAgent(RefittedAgent):
    """A model of the `implicit` library, fitted to each user's latest positive rewards.

    ALS and the neighbour models score a user's current items. BPR and LMF know a user as of the
    last fit. An unknown user gets the ranking of `Trending`. The agent needs the extra `peers`.

    Args:
        model: "als", "bpr", "lmf", "cosine", "tfidf" or "bm25".
        factors: The number of latent factors; for the last three models, of neighbours per item.
        regularization: Of the factors. Default: 20 for ALS, and otherwise the library's.
        alpha: ALS's confidence in a reward of 1, relative to an absent pair.
        iterations: Of a factor model's fit. Default: the library's.

    Raises:
        ModuleNotFoundError: If `implicit` is not installed.
    """

    model: Annotated[str, OneOf(tuple(_MODELS))] = "als"
    _: KW_ONLY
    factors: Annotated[int, IntegerRange(1, 1024)] = 32
    regularization: Annotated[float | None, NumberRange(1e-6, 1e6, keywords=(None,))] = None
    alpha: Annotated[float, NumberRange(1e-3, 1e4)] = 3.0
    iterations: Annotated[int | None, IntegerRange(1, 10**4, optional=True)] = None

    kind = "implicit"
    rules = make_history_rules(_copy_scores)

    def __post_init__(self) -> None:
        super().__post_init__()
        import_optional("implicit", "peers")

    @property
    def search_space(self) -> SearchSpace:
        """The settings that tuning varies, which depend on `model`."""
        space: dict[str, Any] = {"factors": (16, 32, 64), "half_life": Range(0.01, 3.0, log=True)}
        return space | {
            "als": {"regularization": Range(1, 300, log=True), "alpha": Range(1, 30, log=True)},
            "bpr": {"regularization": Range(0.001, 0.1, log=True)},
            "lmf": {"regularization": Range(0.1, 30, log=True)},
        }.get(self.model, {})

    def _create_model(self, log: EventLog, rng: Generator) -> LibraryModel:
        seed, scores = rng.integers(2**31, size=1), np.zeros(len(log.arm_totals))
        return LibraryModel(np.zeros(1, np.int64), seed, History.create(), scores)

    def _install_state(self, *arguments: Any, **keywords: Any) -> None:
        super()._install_state(*arguments, **keywords)
        self._fit_model()

    def _fit_model(self) -> None:
        vars(self).pop("_library_model", None)  # the next query fits it

    @cached_property
    def _library_model(self) -> tuple[Any, tuple[int, int]]:
        """The fitted model or None, and the counts of its users and items."""
        from implicit.utils import ParameterWarning
        from threadpoolctl import threadpool_limits  # a dependency of `implicit`

        log, (fitted_count, seed, *_) = self.state.log, self.state.model
        stop = min(fitted_count.item(), log.event_count)
        matrix = log.build_matrix(stop, compute_decay_rate(self.half_life))
        if not matrix.nnz:
            return None, (0, 0)
        module_name, class_name = _MODELS[self.model]
        options: dict[str, Any] = {"K": self.factors}
        if module_name != "nearest_neighbours":
            options = {"factors": self.factors, "random_state": seed.item()}
            if self.model == "als":
                options |= {"alpha": self.alpha, "regularization": _ALS_REGULARIZATION}
            given = {"regularization": self.regularization, "iterations": self.iterations}
            options |= {name: value for name, value in given.items() if value is not None}
        model_class = getattr(import_optional(f"implicit.{module_name}", "peers"), class_name)
        # With more threads, the seed would not determine the fit. The neighbour models warn about
        # the format of a matrix that they create themselves.
        ignore_format = warnings.catch_warnings(action="ignore", category=ParameterWarning)
        with threadpool_limits(1, "blas"), ignore_format:
            model = model_class(num_threads=1, **options)
            model.fit(matrix, show_progress=False)
        return model, matrix.shape

    def _query(self, operation: int, context: Any, mask: Any, user_id: Any) -> int:
        buffers = self.runtime.buffers
        if buffers.slot_index[0] == 0:
            super()._query(SCORE, context, None, user_id)  # validates and hashes both
            context_key, user_key = buffers.hashes.view(np.int64).tolist()
            self._write_scores(user_key or context_key)
        return super()._query(operation, context, mask, user_id)

    def _write_scores(self, user_key: int) -> None:
        from scipy.sparse import csr_matrix

        history, scores = self.state.model.history, self.state.model.scores
        slot = call_compiled(_read_user, self.state.log, user_key, history)
        arms, rewards = history.arms[: history.length[0]], history.rewards[: history.length[0]]
        model, (user_count, item_count) = self._library_model
        scores[:], is_fitted = 0, arms < item_count
        if not is_fitted.any():
            return
        arms, rewards = arms[is_fitted], rewards[is_fitted]
        row = csr_matrix((rewards, arms, [0, len(arms)]), (1, item_count))
        if self.model == "als":
            scores[:item_count] = model.item_factors @ model.recalculate_user(0, row)
        elif hasattr(model, "similarity"):
            scores[:item_count] = (row @ model.similarity).toarray()[0]
        elif slot < user_count:
            scores[:item_count] = model.item_factors @ model.user_factors[slot]
