"""95% confidence intervals that remain valid with sparse rewards and large importance weights."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]

MIN_EFFECTIVE_SIZE = 10  # for a point estimate
TEST_TAIL_PROBABILITY = 0.0005  # of the two-sided tests of an estimator's assumptions
_TAIL_PROBABILITY = 0.025


class Estimate(NamedTuple):
    """A point estimate with its confidence interval."""

    value: float
    low: float
    high: float

    def widen_interval(
        self, lower_margin: float, upper_margin: float, lower_limit: float = 0
    ) -> Self:
        """Return a copy whose interval is extended by the margins, within [`lower_limit`, 1]."""
        bounds = self.low - lower_margin, self.high + upper_margin
        low, high = np.clip(bounds, lower_limit, 1).tolist()
        return self._replace(low=low, high=high)

    def add_error(self, standard_error: float, sample_count: int, lower_limit: float) -> Self:
        """Return a copy whose interval includes an independent error, estimated from a sample."""
        margin = special.stdtrit(sample_count - 1, 1 - _TAIL_PROBABILITY) * standard_error
        lower, upper = (math.hypot(bound - self.value, margin) for bound in (self.low, self.high))
        point = self._replace(low=self.value, high=self.value)
        return point.widen_interval(lower, upper, lower_limit)


def estimate_weighted_mean(
    values: Floats, weights: Floats, max_weight: float, tail_probability: float = _TAIL_PROBABILITY
) -> Estimate:
    """Estimate the weighted mean of `values` in [0, 1].

    A normal interval undercovers if the sample lacks the rare rows of large weight. Each bound
    therefore includes one pseudo-observation of weight `max_weight` and worst-case value.
    With equal weights and binary values, the result is the Clopper–Pearson interval:

    >>> values = np.array([1.0] + [0.0] * 9)
    >>> np.round(estimate_weighted_mean(values, np.ones(10), 1), 4).tolist()
    [0.1, 0.0025, 0.445]
    """
    if not weights.any():
        return Estimate(math.nan, 0.0, 1.0)
    extended_weights = np.append(weights, max_weight)
    return Estimate(
        float(np.average(values, weights=weights)),
        _compute_quantile(np.append(values, 0.0), extended_weights, tail_probability),
        _compute_quantile(np.append(values, 1.0), extended_weights, 1 - tail_probability),
    )


def estimate_bounded_mean(
    values: Floats, minimum: float, maximum: float, tail_probability: float = _TAIL_PROBABILITY
) -> Estimate:
    """Estimate the mean of `values` in [`minimum`, `maximum`]."""
    span, weights = maximum - minimum, np.ones(len(values))
    _, low, high = estimate_weighted_mean((values - minimum) / span, weights, 1.0, tail_probability)
    return Estimate(float(values.mean()), minimum + span * low, minimum + span * high)


def pool_estimates(estimates: list[Estimate], lower_limit: float = 0) -> Estimate:
    """Average runs on one log, adding the between-run error to their shared sampling error."""
    table = np.array([each for each in estimates if not math.isnan(each.value)] or estimates[:1])
    mean = Estimate(*table.mean(axis=0).tolist())
    if len(table) == 1:
        return mean
    return mean.add_error(table[:, 0].std(ddof=1) / math.sqrt(len(table)), len(table), lower_limit)


def add_user_error(
    estimate: Estimate, values: Floats, user_codes: NDArray[np.intp], lower_limit: float = 0
) -> Estimate:
    """Add the error that correlated rounds of one user cause in `estimate`, the mean of `values`.

    It is the excess of the cluster-robust variance over the variance of independent rounds.
    """
    residuals, user_count = values - values.mean(), np.count_nonzero(np.bincount(user_codes))
    if not 1 < user_count < len(values) or not residuals.any():
        return estimate
    totals = np.bincount(user_codes, residuals)
    excess = float(totals @ totals * user_count / (user_count - 1) - residuals @ residuals)
    return estimate.add_error(math.sqrt(max(excess, 0)) / len(values), int(user_count), lower_limit)


def _compute_quantile(values: Floats, weights: Floats, level: float) -> float:
    """Return a quantile of the Beta distribution with the Bayesian bootstrap's two moments."""
    total, mean = weights.sum(), float(np.average(values, weights=weights))
    variance = np.sum((weights * (values - mean)) ** 2) / (total**2 + weights @ weights)
    if variance < 1e-30:
        return mean
    concentration = max(mean * (1 - mean) / float(variance) - 1, 1e-9)
    return float(special.betaincinv(mean * concentration, (1 - mean) * concentration, level))
