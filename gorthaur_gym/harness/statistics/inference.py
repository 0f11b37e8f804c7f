"""Means, intervals and t-tests in a design that crosses seeds with users."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api.typing import SeriesGroupBy
from scipy import special

CONFIDENCE_LEVEL = 0.95
SIGNIFICANCE_LEVEL = 0.05
SEEDS, SEEDS_AND_USERS = "seeds", "seeds and users"
_ROUNDING_TOLERANCE = 1e-12


class UserVariance(NamedTuple):
    """Two sums of squares of the residuals, on the scale of the variance of a mean over seeds."""

    between_users: Any
    within_users: Any  # how each user's residual varies over the seeds
    degrees_of_freedom: Any

    @property
    def shared(self) -> Any:
        """The covariance of two seeds' results that comes from their common users."""
        return np.maximum(self.between_users - self.within_users, 0)


@np.errstate(divide="ignore", invalid="ignore")
def compute_user_variance(residuals: NDArray[Any], seed_counts: Any) -> UserVariance:
    """`residuals` has the shape (seeds, ..., users), and 0 for a seed that is not counted."""
    squares = (residuals.sum(axis=0, dtype=float) / np.expand_dims(seed_counts, -1)) ** 2
    between, total = squares.sum(axis=-1), np.square(residuals, dtype=float).sum(axis=(0, -1))
    within = np.maximum(total / seed_counts - between, 0) / (seed_counts - 1)
    # A few dominant users count for fewer; normal residuals have a kurtosis of 3.
    user_counts = np.fmin((squares > 0).sum(axis=-1), 3 * between**2 / (squares**2).sum(axis=-1))
    return UserVariance(between, within, np.maximum(user_counts - 1, 1))


@np.errstate(divide="ignore", invalid="ignore")
def estimate_columns(values: NDArray[Any], residuals: NDArray[Any] | None = None) -> dict[str, Any]:
    """Return `seeds`, `mean`, `low`, `high`, `p` (against 0) and `uncertainty` for each column.

    `values` has a row per seed, and NaN for a missing one. `residuals` has a third axis of users.

    The variance of a mean is that between seeds, plus the covariance that the seeds share through
    their users (two-way clustering: Cameron, Gelbach and Miller, 2011). The degrees of freedom
    are Satterthwaite's.
    """
    is_present = ~np.isnan(values)
    counts = is_present.sum(axis=0)
    means = np.nansum(values, axis=0) / counts
    freedom = np.where(counts > 1, counts - 1, np.nan)
    variance = np.nansum((values - means) ** 2, axis=0) / (counts * freedom)
    margins, p = _compute_t_statistics(means, variance, freedom)
    has_users = np.zeros(len(means), bool)
    if residuals is not None:
        has_users = ~(np.isnan(residuals[..., 0]) & is_present).any(axis=0) & (counts > 0)
        is_used = (is_present & has_users)[..., None]
        users = compute_user_variance(np.where(is_used, residuals, 0), counts)
        # A few seeds can agree by chance; the variation within users shows the actual noise.
        seed_variance = np.maximum(variance, users.within_users)
        variance = seed_variance + users.shared
        user_term = users.between_users**2 + users.within_users**2 / freedom
        pooled = variance**2 / (seed_variance**2 / freedom + user_term / users.degrees_of_freedom)
        freedom = np.where(users.shared > 0, np.maximum(pooled, 1), freedom)
        # With few seeds, the added degrees of freedom could outweigh the added variance.
        margins, p = np.maximum((margins, p), _compute_t_statistics(means, variance, freedom))
    return {
        "seeds": counts,
        "mean": means,
        "low": means - margins,
        "high": means + margins,
        "p": p,
        "uncertainty": np.where(has_users, SEEDS_AND_USERS, SEEDS),
    }


def _compute_t_statistics(means: Any, variance: Any, freedom: Any) -> tuple[Any, Any]:
    """Return the margins of error and the two-sided p-values."""
    errors = np.sqrt(variance)
    # Without variance, t is infinite, unless the mean is 0 too.
    t = np.where(abs(means) > _ROUNDING_TOLERANCE, abs(means) / errors, 0)
    quantiles = special.stdtrit(freedom, (1 + CONFIDENCE_LEVEL) / 2)
    return quantiles * errors, 2 * special.stdtr(freedom, -t)


def run_t_tests(
    differences: NDArray[np.float64], residuals: NDArray[np.float32] | None = None
) -> dict[str, Any]:
    """Test each column of `differences` for a mean of 0, with a two-sided t-test.

    Args:
        differences: A row per seed. A NaN marks an unpaired seed.
        residuals: Each user's contribution to `differences`, on a third axis.

    Returns:
        Arrays by column: `seeds`, `difference`, its interval `low` to `high`, `p`, `uncertainty`.
    """
    tests = estimate_columns(differences, residuals)
    return {"difference" if key == "mean" else key: value for key, value in tests.items()}


def estimate_mean(groups: SeriesGroupBy) -> tuple[pd.Series, pd.Series]:
    """Estimate means of independent values, such as those of seeds on fixed users.

    Args:
        groups: The grouped values.

    Returns:
        Each group's mean, and the margin of error of that mean.
    """
    means = groups.mean()
    return means, pd.Series(compute_margin_of_error(groups.std(), groups.count()), means.index)


def compute_margin_of_error(deviation: ArrayLike, count: ArrayLike) -> NDArray[np.float64]:
    """Compute the half-width of the 95% t-interval for a mean.

    Args:
        deviation: The sample standard deviation.
        count: The sample size.

    Returns:
        The half-width; NaN if `count` is below 2.

    >>> round(float(compute_margin_of_error(1.0, 10)), 3)
    0.715
    """
    count = np.where(np.asarray(count) > 1, count, np.nan)
    unique_counts, inverse = np.unique(count, return_inverse=True)
    quantile = special.stdtrit(unique_counts - 1, (1 + CONFIDENCE_LEVEL) / 2)[inverse]
    return quantile * np.asarray(deviation) / np.sqrt(count)


def apply_holm_correction(p_values: ArrayLike, untested_count: int = 0) -> NDArray[np.float64]:
    """Adjust p-values by Holm's step-down method.

    Args:
        p_values: The family's p-values. A NaN is not counted as a test.
        untested_count: The number of further hypotheses, whose p-values are taken to be 1.

    Returns:
        The adjusted p-values, in the same order.

    >>> apply_holm_correction([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    multipliers = untested_count + np.arange(len(order), 0, -1)
    p[order] = np.maximum.accumulate(p[order] * multipliers).clip(max=1)
    return p


def merge_ties(values: ArrayLike, scale: ArrayLike | None = None) -> NDArray[np.float64]:
    """Make equal the `values` that differ by rounding error. Every ranking gets its ties here.

    The error is relative to the largest magnitude in `scale`, which defaults to `values`.

    >>> merge_ties([0.1 + 0.2, 0.7, 0.3]).tolist()
    [0.3, 0.7, 0.3]
    """
    merged = np.array(values, float)
    order = np.argsort(merged)[: np.count_nonzero(~np.isnan(merged))]
    tolerance = compute_tolerance(merged if scale is None else scale)
    with np.errstate(invalid="ignore"):  # of equal infinities
        is_first = ~(np.diff(merged[order], prepend=np.nan) <= tolerance)
    merged[order] = merged[order][is_first][is_first.cumsum() - 1]
    return merged


def compute_tolerance(values: ArrayLike) -> float:
    """Return the largest difference between two of `values` that counts as rounding error."""
    magnitudes = np.abs(np.asarray(values, float))
    return _ROUNDING_TOLERANCE * magnitudes.max(initial=1, where=np.isfinite(magnitudes))
