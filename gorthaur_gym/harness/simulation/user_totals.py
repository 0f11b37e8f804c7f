"""Each user's numerator and denominator of a metric, for intervals and tests over users.

Every function takes a `Result` with a `record`, and returns arrays by the dataset's user index. A
metric that is no mean is linearized: each slot or user counts with the metric's derivative by it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.harness.simulation.recommendation_metrics import UserTotals, get_episode_steps


def count_rounds(result: Any) -> NDArray[Any]:
    return result.record.slot_counts / result.slate_size


def count_episodes(result: Any) -> NDArray[Any]:
    users = result.record.dataset.user_indices[result.record.rows[result.episode_starts]]
    return np.bincount(users, minlength=len(result.record.slot_counts))


def sum_rewards(result: Any) -> UserTotals:
    return result.record.reward_sums, result.record.slot_counts


def sum_segment_rewards(result: Any, segment: str) -> UserTotals:
    record = result.record
    is_member = np.zeros(record.dataset.n_rows, bool)
    is_member[record.dataset.segments[segment]] = True
    weights = is_member[record.rows]
    slot_counts = record.sum_by_user(weights) * result.slate_size
    return record.sum_by_user(weights * result.rewards), slot_counts


def sum_episode_rewards(result: Any, cutoff: float = np.inf) -> UserTotals:
    is_counted = get_episode_steps(result.episode_starts, len(result.rewards)) < cutoff
    return result.record.sum_by_user(result.rewards * is_counted), count_episodes(result)


def sum_regrets(result: Any) -> UserTotals | None:
    """Scale the numerators so that the ratio is the run's total regret, not its mean."""
    if "regret" not in result.user_totals:
        return None
    # Where users leave, the number of rounds is itself an outcome.
    counts = count_rounds(result) if result.episode_starts is None else count_episodes(result)
    return result.user_totals["regret"][0] * counts.sum(), counts


def linearize_diversity(result: Any) -> UserTotals:
    arm_count, shares = len(result._counted_pulls), result.pulls / result.actions.size
    denominator = (arm_count - 1) * (1 - result.diversity)  # 0 at the maximum, where no slope is
    return _sum_arm_values(result, shares * (-arm_count / denominator if denominator else 0))


def linearize_mix(result: Any) -> UserTotals | None:
    """Treat the reference lines as constants."""
    if not result.references.keys() >= {"uniform", "best_arm"}:
        return None
    slope = max(result.references["best_arm"] - result.references["uniform"], 0)
    diversities, slot_counts = linearize_diversity(result)
    return result.record.reward_sums + slope * diversities, slot_counts


def linearize_gini(result: Any) -> UserTotals:
    counts = np.sort(result._counted_pulls)
    doubled_ranks = counts.searchsorted(result.pulls) + counts.searchsorted(result.pulls, "right")
    return _sum_arm_values(result, doubled_ranks / len(counts))


def linearize_entropy(result: Any) -> UserTotals:
    scale = np.log(max(len(result._counted_pulls), 2))
    return _sum_arm_values(result, -np.log(result.pulls.clip(min=1)) / scale)


def linearize_quantile(result: Any, level: float) -> UserTotals:
    """Linearize a quantile of the users' accuracies, scaled to its bootstrap standard error."""
    reward_sums, slot_counts = sum_rewards(result)
    has_arrived, accuracies = slot_counts > 0, reward_sums / slot_counts.clip(min=1)
    values = np.sort(accuracies[has_arrived])
    # The rank that the quantile of a resample takes is about normal (Maritz and Jarrett, 1978).
    rank_variance = len(values) * level * (1 - level)
    weights = np.exp(
        -((np.arange(len(values)) + 0.5 - level * len(values)) ** 2) / (2 * rank_variance)
    )
    variance = np.cov(values, aweights=weights, ddof=0)
    # Many users can tie at the quantile; they count on the side that gives the more even split.
    quantile = np.quantile(values, level)
    splits = (has_arrived & (accuracies > quantile), has_arrived & (accuracies >= quantile))
    is_above = max(splits, key=lambda mask: mask[has_arrived].var())
    return is_above * np.sqrt(
        variance * len(values) / (is_above[has_arrived].var() or 1)
    ), has_arrived


def _sum_arm_values(result: Any, values: NDArray[Any]) -> UserTotals:
    return result.record.sum_by_user(result.actions, values), result.record.slot_counts
