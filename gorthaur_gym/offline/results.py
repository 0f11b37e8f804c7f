"""The rows of the result of `replay`, and the rules for withholding an estimate."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gorthaur_gym.core.metrics import compute_diversity
from gorthaur_gym.offline.estimators import Terms, WeightedRewards, average_positions
from gorthaur_gym.offline.intervals import MIN_EFFECTIVE_SIZE, Estimate, add_user_error
from gorthaur_gym.offline.log import Log

Row = dict[str, Any]
Estimator = Callable[[WeightedRewards], tuple[Estimate, Terms]]

ALL_POSITIONS = "all"
# Above this unobserved fraction or excess weight, only the interval is reported.
_MAX_COVERAGE_ERROR = 0.05
_SMALL_EFFECTIVE_SIZE = 30
# A position that fewer slates have cannot prevent an estimate for whole slates.
_MIN_POSITION_FREQUENCY = 0.01


class Diagnostics(NamedTuple):
    effective_size: float
    round_count: float
    diversity: float
    uncovered_fraction: float
    unobserved_fraction: float
    excess_weight: float

    @classmethod
    def compute(cls, log: Log, positions: Sequence[WeightedRewards], round_count: int) -> Self:
        """Return the diagnostics of the worst of `positions`, and the diversity of all."""
        pull_counts = np.sum([each.pull_counts for each in positions], axis=0)
        return cls(
            min(each.effective_size for each in positions),
            round_count,
            compute_diversity(pull_counts[log.masks.is_ever_available]),
            max(each.uncovered_fraction for each in positions),
            max(each.unobserved_fraction for each in positions),
            max(each.excess_weight for each in positions),
        )


class Evaluation(NamedTuple):
    """An estimate of the mean reward per slot, and of its difference from the logging policy's."""

    estimate: Estimate
    difference: Estimate
    diagnostics: Diagnostics
    position: int | str = ALL_POSITIONS


def build_empty_evaluation(position: int | str = ALL_POSITIONS) -> Evaluation:
    diagnostics = Diagnostics(0, 0, np.nan, np.nan, 0, 0)
    return Evaluation(Estimate(np.nan, 0, 1), Estimate(np.nan, -1, 1), diagnostics, position)


def evaluate_positions(
    log: Log, positions: Sequence[WeightedRewards], estimator: Estimator
) -> Iterator[Evaluation]:
    """Yield the evaluation of whole slates, and then that of each position if there are several."""
    slots = list(map(log.locate_position, range(log.slate_size)))
    estimates, terms = zip(*map(estimator, positions), strict=True)
    differences = [
        each.subtract_rewards(log.get_slots("rewards")[index])
        for each, index in zip(terms, slots, strict=True)
    ]

    def build_evaluation(
        estimate: Estimate, value_terms: Terms, difference_terms: Terms, rounds: Any, *details: Any
    ) -> Evaluation:
        difference = difference_terms.estimate_mean(lower_limit=-1)
        if log.user_ids is not None:
            codes = log.user_codes[rounds]
            estimate = add_user_error(estimate, value_terms.values, codes)
            difference = add_user_error(difference, difference_terms.values, codes, lower_limit=-1)
        return Evaluation(estimate, difference, *details)

    indexers = [rounds for rounds, _ in slots]
    if log.slate_size > 1:
        frequencies = np.array([np.mean(log.slate_sizes > each) for each in range(log.slate_size)])
        layout = indexers, frequencies / frequencies.sum(), len(log)
        common_positions = positions[: int((frequencies >= _MIN_POSITION_FREQUENCY).sum())]
        mean, difference = (average_positions(parts, *layout) for parts in (terms, differences))
        diagnostics = Diagnostics.compute(log, common_positions, len(log))
        yield build_evaluation(mean.estimate_mean(), mean, difference, slice(None), diagnostics)
    for index, parts in enumerate(zip(estimates, terms, differences, indexers, strict=True)):
        diagnostics = Diagnostics.compute(log, [positions[index]], len(positions[index].weights))
        yield build_evaluation(*parts, diagnostics, index + 1)


def find_failure_reason(log: Log, diagnostics: Diagnostics) -> str:
    """Return why `diagnostics` allow no point estimate, or an empty string."""
    if diagnostics.uncovered_fraction > _MAX_COVERAGE_ERROR:
        reason = (
            f"{diagnostics.uncovered_fraction:.0%} of its actions are outside the log's support"
        )
        is_deterministic = log.min_propensities.min() == 1
        return reason + ", since the logging policy is deterministic" * bool(is_deterministic)
    if diagnostics.excess_weight > _MAX_COVERAGE_ERROR:
        return (
            f"the mean importance weight is {1 + diagnostics.excess_weight:.3g} instead of 1, "
            "so the propensities are too low, the context leaks the action, or the agent ignores "
            "its seed and repeats the logging policy's random draws"
        )
    if diagnostics.effective_size == 0:
        return "the sample is too small: its actions match no row of the log"
    if round(diagnostics.effective_size, 6) < MIN_EFFECTIVE_SIZE:
        return f"the effective sample size is below {MIN_EFFECTIVE_SIZE}"
    if diagnostics.unobserved_fraction > _MAX_COVERAGE_ERROR:
        return (
            f"the sample is too small: {diagnostics.unobserved_fraction:.0%} of its actions are "
            "too rare in the log to be represented"
        )
    return ""


def build_row(
    log: Log, label: str, estimator: str, evaluation: Evaluation, failure_reason: str = ""
) -> Row:
    """Return a row of the result. With a `failure_reason`, it has intervals only."""
    estimate, difference, diagnostics, position = evaluation
    if failure_reason:
        accuracy, change, note = np.nan, np.nan, f"no estimate: {failure_reason}"
    else:
        accuracy = float(np.clip(estimate.value, 0, 1))
        change = difference.value + accuracy - estimate.value
        is_small = diagnostics.effective_size < _SMALL_EFFECTIVE_SIZE
        note = "small effective sample size" if is_small else ""
    slate_columns = {}
    if log.slate_size > 1:
        slate_reward = accuracy * log.slate_sizes.mean() if position == ALL_POSITIONS else np.nan
        slate_columns = {"position": str(position), "slate_reward": slate_reward}
    return {
        "agent": label,
        "estimator": estimator,
        **slate_columns,
        "accuracy": accuracy,
        "low": min(estimate.low, accuracy),  # `min` and `max` ignore a NaN second argument
        "high": max(estimate.high, accuracy),
        "effective_size": float(diagnostics.effective_size),
        "rounds": round(diagnostics.round_count),
        "diversity": float(diagnostics.diversity),
        "uncovered": float(diagnostics.uncovered_fraction),
        "note": note,
        "difference": change,
        "difference_low": min(difference.low, change),
        "difference_high": max(difference.high, change),
    }
