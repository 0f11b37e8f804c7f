"""The feature scaling, callable from Python."""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.scaling import (
    MAX_STANDARD_SCORE,
    OUTLIER_DISTANCE,
    FeatureScaler,
    scale_context,
    update_scaler,
)
from gorthaur_gym.compiled.jit import compile_for_python
from gorthaur_gym.compiled.round import Floats, Ints


class _Context(NamedTuple):
    """The fields of a `Round` that the scaler reads."""

    features: Ints
    values: Floats


def add_sample(scaler: FeatureScaler, context: NDArray[Any]) -> None:
    """Add `context` to the statistics of `scaler`."""
    _compile_entry_point()(scaler, _wrap_context(context), True)


def apply_scaler(scaler: FeatureScaler, context: NDArray[Any]) -> NDArray[np.float32]:
    """Return a scaled copy of `context`."""
    _compile_entry_point()(scaler, _wrap_context(context), False)
    return scaler.context[: len(context)].astype(np.float32)


def scale_rows(matrix: Floats, scaler: FeatureScaler | None = None) -> list[NDArray[np.float32]]:
    """Return the rows of `matrix`, scaled with its statistics, which are added to `scaler`."""
    is_complete, scaler = scaler is None, scaler or FeatureScaler.create(matrix.shape[1])
    # Sorted rows would look like a feature that shifts.
    for index in np.random.default_rng(0).permutation(len(matrix)):
        add_sample(scaler, matrix[index])
    if is_complete and scaler.is_active[0]:  # no rows follow, so the exact moments are better
        offsets, scales = fit_columns(matrix)
        scores = (matrix - offsets) / np.where(scales > 0, scales, 1.0)
        return list(scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE).astype(np.float32))
    return [apply_scaler(scaler, row) for row in matrix]


def fit_columns(source: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation without outliers; 0 and 1 if binary."""
    offsets, scales = np.zeros(source.shape[1]), np.ones(source.shape[1])
    for column in np.flatnonzero(((source != 0) & (source != 1)).any(axis=0)):
        values = source[:, column]
        # Distinct values, so that neither frequent zeros nor a frequent sentinel set the limit.
        median = np.median(distinct_values := np.unique(values))
        quartile = np.quantile(np.abs(distinct_values - median), 0.75, method="lower")
        inliers = values[np.abs(values - median) <= OUTLIER_DISTANCE * quartile]
        offsets[column], scales[column] = inliers.mean(), inliers.std() * (np.ptp(inliers) > 0)
    return offsets, scales


def _wrap_context(context: NDArray[Any]) -> _Context:
    return _Context(np.arange(len(context)), context.astype(float))


def _run_scaler(scaler: FeatureScaler, context: Any, is_update: bool) -> None:
    if is_update:
        update_scaler(scaler, context)
    else:
        scale_context(scaler, context)


@cache
def _compile_entry_point() -> Any:
    """Return `_run_scaler` without Numba's type dispatch, which is slow for tuples."""
    signature = tuple(map(numba.typeof, (FeatureScaler.create(1), _wrap_context(np.ones(1)), True)))
    return compile_for_python(_run_scaler, signature).overloads[signature].entry_point
