"""The metrics that require the reward table, computed after a run by regenerating its stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.stream import Stream
from gorthaur_gym.harness.simulation.oracle import Oracle
from gorthaur_gym.harness.simulation.recommendation_metrics import RunRecord

_BLOCK_SIZE = 2**17
# Maps the table's masks, the first round's index and the round count to the agent's masks.
type MaskFunction = Callable[[NDArray[Any], int, int], NDArray[np.int8]]


@dataclass(frozen=True)
class RunEvaluation:
    """The fields of `Result` that require a table environment."""

    regret: float = np.nan
    references: dict[str, float] = field(default_factory=dict)
    user_accuracies: NDArray[np.float64] = field(default_factory=lambda: np.empty(0), repr=False)
    segment_accuracies: dict[str, float] = field(default_factory=dict)
    mean_rating: float | None = None
    ndcg: float | None = None
    record: RunRecord | None = field(default=None, repr=False)


def has_ratings(dataset: Dataset) -> bool:
    """Return whether every available arm has a rating, so that `mean_rating` applies."""
    return dataset.ratings is not None and dataset.offered is not None


def evaluate_run(
    scenario: Scenario,
    seed: int,
    actions: NDArray[Any],
    rewards: NDArray[Any],
    apply_masks: MaskFunction | None = None,
) -> RunEvaluation:
    """Evaluate the `actions` that the environment received and the `rewards` that it returned."""
    dataset, round_count = scenario.dataset, len(actions)
    regret = uniform_total = optimal_total = rating_total = 0.0
    arm_totals, available_arms = np.zeros(dataset.n_arms), np.zeros(dataset.n_arms, bool)
    all_rows = np.empty(round_count, np.min_scalar_type(dataset.n_rows))
    arrival_counts, reward_sums = np.zeros(dataset.n_rows), np.zeros(dataset.n_rows)
    is_rated = has_ratings(dataset)

    for world, blocks in groupby(Stream(scenario, seed, _BLOCK_SIZE), lambda block: block.world):
        oracle = Oracle(world, scenario.expose_user_id)
        for block in blocks:
            arms = actions[block.round_slice]
            if not len(arms):
                break
            rows = all_rows[block.round_slice] = block.rows[: len(arms)]
            groups = oracle.group_indices[rows]
            if apply_masks is None:  # the rounds of a group share one row of the tables
                keys, counts = groups, np.bincount(groups)
                chunks = oracle.iterate_chunks(np.flatnonzero(counts))
            else:
                keys, counts = np.arange(len(groups)), np.ones(len(groups), np.intp)
                chunks = _iterate_round_chunks(oracle, groups, block.start, apply_masks)
            optimal_values = np.zeros(len(counts))
            for chunk, values, masks in chunks:
                optimal_values[chunk] = values.max(axis=1)
                available_arms |= masks.any(axis=0)
                arm_totals += np.einsum("g,ga->a", counts[chunk], values)
                uniform_total += (counts[chunk] * values.sum(axis=1) / masks.sum(axis=1)).sum()
            optimal_total += (counts * optimal_values).sum()
            regret += (optimal_values[keys] - oracle.get_expected_rewards(groups, arms)).sum()
            arrival_counts += np.bincount(rows, minlength=dataset.n_rows)
            reward_sums += np.bincount(rows, rewards[block.round_slice], minlength=dataset.n_rows)
            if dataset.ratings is not None and is_rated:
                rating_total += dataset.ratings[rows, arms].sum()

    totals = {"uniform": uniform_total, "best_arm": arm_totals.max(), "ceiling": optimal_total}
    return RunEvaluation(
        regret=float(regret),
        references={name: float(total / round_count) for name, total in totals.items()},
        **summarize_users(dataset, arrival_counts, reward_sums),
        mean_rating=float(rating_total / round_count) if is_rated else None,
        record=RunRecord(dataset, all_rows, actions[:, None], rewards[:, None], available_arms),
    )


def summarize_users(dataset: Dataset, arrival_counts: Any, reward_sums: Any) -> dict[str, Any]:
    """Return the accuracies by user and by segment, from totals by dataset row."""
    user_arrival_counts = np.bincount(dataset.user_indices, arrival_counts)
    user_reward_sums = np.bincount(dataset.user_indices, reward_sums)
    has_arrived = user_arrival_counts > 0
    return {
        "user_accuracies": user_reward_sums[has_arrived] / user_arrival_counts[has_arrived],
        "segment_accuracies": {
            name: float(reward_sums[rows].sum() / arrival_counts[rows].sum())
            for name, rows in dataset.segments.items()
            if arrival_counts[rows].any()
        },
    }


def _iterate_round_chunks(
    oracle: Oracle, groups: NDArray[np.intp], start: int, apply_masks: MaskFunction
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield like `Oracle.iterate_chunks`, with one row per round and the agent's mask in it."""
    offset = 0
    for chunk, values, table_masks in oracle.iterate_chunks(groups):
        masks = apply_masks(table_masks, start + offset, len(chunk))
        yield slice(offset, offset + len(chunk)), values * masks, masks
        offset += len(chunk)
