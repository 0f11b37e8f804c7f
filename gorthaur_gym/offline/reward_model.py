"""The reward model of the doubly robust estimator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_size
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.masks import MAX_BLOCK_ELEMENTS

_FOLD_COUNT = 5


class RewardModel:
    """One ridge regression per arm, cross-fitted so that every prediction is out of fold.

    Non-binary features are standardized, so that one penalty suits all coefficients. The slots of
    a round are in the same fold.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._dimension = dimension = log.n_features + 1  # the last coefficient is the intercept
        slots_by_arm = log.group_slots_by_arm()
        system_size = min(dimension, max(map(len, slots_by_arm)))
        check_size("the reward model", 8 * _FOLD_COUNT * dimension * max(log.n_arms, system_size))
        self._standardization = _fit_standardization(log)
        self._folds = np.random.default_rng(0).permutation(len(log)) % _FOLD_COUNT
        training_rewards = (
            log.get_slots("rewards")[log.is_logged & (self._folds[:, None] != fold)]
            for fold in range(_FOLD_COUNT)
        )
        self._means = np.array([(each.sum() + 0.5) / (each.size + 1) for each in training_rewards])
        # λ = noise variance / prior variance, for a prior standard deviation of mean / 3.
        self._penalties = np.maximum(9 * (1 - self._means) / self._means, 1.0)

        self._coefficients = np.zeros((_FOLD_COUNT, dimension, log.n_arms))
        slots_per_round = log.actions.size // len(log)
        for arm, slots in enumerate(slots_by_arm):
            solve = self._solve_dual if len(slots) < dimension else self._solve_primal
            self._coefficients[:, :, arm] = solve(slots // slots_per_round, log.rewards.flat[slots])
        self._coefficients[:, -1] += self._means[:, None]

    def predict(self, rows: slice) -> Floats:
        """Return the expected reward of every arm in the given `rows` of the log."""
        contexts, folds = self._get_features(rows), self._folds[rows]
        predictions = np.empty((len(contexts), self._log.n_arms))
        for fold, coefficients in enumerate(self._coefficients):
            is_in_fold = folds == fold
            predictions[is_in_fold] = contexts[is_in_fold] @ coefficients[:-1] + coefficients[-1]
        return predictions.clip(0, 1, out=predictions)

    def _get_features(self, rows: slice | NDArray[np.intp]) -> NDArray[Any]:
        if self._standardization is None:
            return self._log.contexts[rows]
        means, deviations = self._standardization
        return (self._log.contexts[rows] - means) / deviations

    def _build_design_matrix(self, rows: NDArray[np.intp]) -> Floats:
        return np.column_stack([self._get_features(rows), np.ones(len(rows))])

    def _solve_primal(self, rows: NDArray[np.intp], rewards: Floats) -> Floats:
        """Return θ = (λI + XᵀX)⁻¹Xᵀ(r − mean) for each fold, fitted on the other folds."""
        grams = np.zeros((_FOLD_COUNT, self._dimension, self._dimension))
        moments = np.zeros((_FOLD_COUNT, self._dimension))
        for fold in range(_FOLD_COUNT):
            indices = np.flatnonzero(self._folds[rows] == fold)
            block_count = len(indices) * self._dimension // MAX_BLOCK_ELEMENTS + 1
            for block in np.array_split(indices, block_count):
                features = self._build_design_matrix(rows[block])
                grams[fold] += features.T @ features
                moments[fold] += rewards[block] @ features
        grams, moments = grams.sum(axis=0) - grams, moments.sum(axis=0) - moments
        moments -= self._means[:, None] * grams[:, -1]
        grams += self._penalties[:, None, None] * np.eye(self._dimension)
        return np.linalg.solve(grams, moments[..., None])[..., 0]

    def _solve_dual(self, rows: NDArray[np.intp], rewards: Floats) -> Floats:
        """Return θ = Xᵀ(λI + XXᵀ)⁻¹(r − mean), which is cheaper with fewer rows than features."""
        solutions = []
        for fold, (mean, penalty) in enumerate(zip(self._means, self._penalties, strict=True)):
            is_training = self._folds[rows] != fold
            features = self._build_design_matrix(rows[is_training])
            kernel = features @ features.T + penalty * np.eye(len(features))
            residuals = rewards[is_training] - mean
            solutions.append(features.T @ np.linalg.solve(kernel, residuals))
        return np.array(solutions)


def _fit_standardization(log: Log) -> tuple[Floats, Floats] | None:
    """Return the mean and the standard deviation of each feature, or 0 and 1 for a binary one."""
    if log.context_type == "binary":
        return None
    means, deviations = np.zeros(log.n_features), np.ones(log.n_features)
    for feature in range(log.n_features):
        values = log.contexts[:, feature].astype(float)
        if ((values != 0) & (values != 1)).any():
            means[feature], deviations[feature] = values.mean(), values.std() or 1.0
    return means, deviations
