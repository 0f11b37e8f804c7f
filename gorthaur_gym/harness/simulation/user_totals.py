"""Each user's numerator and denominator of a metric, for intervals and tests over users.

Every function takes a `Result` with a `record`, and returns arrays by the dataset's user index. A
metric that is no mean is linearized: each slot or user counts with the metric's derivative by it.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.harness.simulation.oracle import Oracle
from gorthaur_gym.harness.simulation.recommendation_metrics import (
    UserTotals,
    count_values,
    get_episode_steps,
)

_BLOCK_SLOTS = 2**17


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
    regrets, scenario = result.user_totals["regret"][0], result.record.scenario
    if scenario and not scenario.protocol.reveals_rows:
        regrets = _sum_row_regrets(result.record)
    return regrets * counts.sum(), counts


def _sum_row_regrets(record: Any) -> NDArray[np.float64]:
    """Value the optimal and the played slates by each row's own expected rewards.

    The regret uses means over the rows with equal observations, which hide how their users differ.
    """
    scenario, (round_count, slate_size) = record.scenario, record.actions.shape
    row_sums, block_size = np.zeros(record.dataset.n_rows), _BLOCK_SLOTS // slate_size
    for start, stop in pairwise(
        [*(s for s in scenario.phase_starts if s < round_count), round_count]
    ):
        world, _ = scenario.get_phase(start)
        oracle, row_oracle = Oracle(world, scenario.expose_user_id), Oracle(world, is_per_row=True)
        best_slates = np.zeros((len(oracle.weights), slate_size), np.intp)
        has_arrived = count_values(record.rows[start:stop], len(row_sums)) > 0
        groups = np.unique(oracle.group_indices[has_arrived])
        for chunk, values, _ in oracle.iterate_chunks(groups):
            # Only the first `slate_size` positions are sorted.
            best_slates[chunk] = np.argpartition(-values, range(slate_size))[:, :slate_size]
        for offset in range(start, stop, block_size):
            rounds = slice(offset, min(offset + block_size, stop))
            rows = record.rows[rounds].astype(np.intp)
            optimal, played = (
                row_oracle.get_expected_rewards(rows.repeat(slate_size), arms.ravel())
                for arms in (best_slates[oracle.group_indices[rows]], record.actions[rounds])
            )
            regrets = scenario.protocol.compute_clicks((optimal - played).reshape(-1, slate_size))
            row_sums += np.bincount(rows, regrets, len(row_sums))
    return np.bincount(record.dataset.user_indices, row_sums)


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
    # With few rounds per user, accuracies lie on a coarse grid, whose step adds a rounding error.
    levels = np.unique(values)
    variance += (np.ptp(levels) / max(len(levels) - 1, 1)) ** 2 / 12
    # Many users can tie at the quantile; they count on the side that gives the more even split.
    quantile = np.quantile(values, level)
    splits = (has_arrived & (accuracies > quantile), has_arrived & (accuracies >= quantile))
    is_above = max(splits, key=lambda mask: mask[has_arrived].var())
    return is_above * np.sqrt(
        variance * len(values) / (is_above[has_arrived].var() or 1)
    ), has_arrived


def _sum_arm_values(result: Any, values: NDArray[Any]) -> UserTotals:
    return result.record.sum_by_user(result.actions, values), result.record.slot_counts
