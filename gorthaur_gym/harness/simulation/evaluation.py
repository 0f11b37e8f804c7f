"""The metrics that require the reward table, computed after a run from its source of rounds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.protocol import Protocol
from gorthaur_gym.envs.source import RoundSource
from gorthaur_gym.harness.simulation.oracle import Oracle, find_top_values
from gorthaur_gym.harness.simulation.recommendation_metrics import RunRecord, UserTotals

_BLOCK_SLOTS = 2**17
# Maps the masks of consecutive rounds, and the indices of those rounds, to narrower masks.
type MaskFunction = Callable[[NDArray[Any], NDArray[np.intp]], NDArray[Any]]


@dataclass(frozen=True)
class RunEvaluation:
    """The fields of `Result` that require a table environment.

    Attributes:
        regret: The cumulative expected regret.
        references: The expected accuracy of each reference policy.
        user_accuracies: The mean reward of each user with at least one round.
        segment_accuracies: The accuracy on each of the dataset's `segments`.
        mean_rating: The mean rating of the shown items, if every available item has one.
        ndcg: The mean NDCG of the slates; None without slates.
        record: What the table showed to whom, or None if that is unknown.
        user_totals: By metric, each user's sum of its values and each user's count of rounds.
    """

    regret: float = np.nan
    references: dict[str, float] = field(default_factory=dict)
    user_accuracies: NDArray[np.float64] = field(default_factory=lambda: np.empty(0), repr=False)
    segment_accuracies: dict[str, float] = field(default_factory=dict)
    mean_rating: float | None = None
    ndcg: float | None = None
    record: RunRecord | None = field(default=None, repr=False)
    user_totals: dict[str, UserTotals] = field(default_factory=dict, repr=False)


class _BlockValues(NamedTuple):
    """The expected rewards of consecutive rounds, under the masks that the agent had."""

    played: NDArray[np.float64]  # [round, slot]
    best: NDArray[np.float64]  # [distinct observation, slot], in descending order
    observations: NDArray[np.intp]  # indexes `best` by round
    uniform_clicks: float
    arm_totals: NDArray[np.float64]
    available_arms: NDArray[np.bool_]


def has_ratings(dataset: Dataset) -> bool:
    """Return whether every available arm has a rating, so that `mean_rating` applies."""
    return dataset.ratings is not None and dataset.offered is not None


def evaluate_run(
    source: RoundSource,
    actions: NDArray[Any],
    rewards: NDArray[Any],
    mask_functions: Sequence[MaskFunction] = (),
) -> RunEvaluation:
    """Evaluate the `actions` that the table received and the `rewards` that the agent did.

    Both have a row for each round and a column for each slot.
    """
    dataset, protocol = source.scenario.arrival_dataset, source.scenario.protocol
    round_count, slate_size = actions.shape
    if source.scenario.masks_shown_arms:
        mask_functions = [_make_repeat_filter(source, actions), *mask_functions]
    all_rows = np.empty(round_count, np.min_scalar_type(dataset.n_rows))
    row_totals: dict[str, Any] = defaultdict(float)
    uniform_total = optimal_total = 0.0
    arm_totals, available_arms = np.zeros(dataset.n_arms), np.zeros(dataset.n_arms, bool)
    discounts = 1 / np.log2(np.arange(slate_size) + 2)

    blocks = source.iterate_played_rows(round_count, _BLOCK_SLOTS // slate_size)
    for world, phase_blocks in groupby(blocks, itemgetter(0)):
        oracle = Oracle(world, source.scenario.expose_user_id, is_per_row=protocol.reveals_rows)
        for _, start, rows in phase_blocks:
            rounds = slice(start, start + len(rows))
            all_rows[rounds] = rows
            inputs = protocol, mask_functions, start, rows, actions[rounds]
            block = _evaluate_block(oracle, *inputs)
            optimal_clicks = protocol.compute_clicks(block.best)[block.observations]
            optimal_total += optimal_clicks.sum()
            uniform_total += block.uniform_clicks
            arm_totals += block.arm_totals
            available_arms |= block.available_arms
            regrets = optimal_clicks  # in place, since each allocation costs page faults
            regrets -= protocol.compute_clicks(block.played)
            values = {
                "rounds": None,
                "clicks": rewards[rounds].sum(axis=1) if slate_size > 1 else rewards[rounds, 0],
                "regret": np.maximum(regrets, 0, out=regrets),
            }
            if dataset.ratings is not None and has_ratings(dataset):
                ratings = dataset.ratings[rows.repeat(slate_size), actions[rounds].ravel()]
                values["mean_rating"] = ratings.reshape(-1, slate_size).mean(axis=1)
            if slate_size > 1:
                if not protocol.reveals_rows:  # NDCG uses the row's own rewards
                    block = _evaluate_block(Oracle(world, is_per_row=True), *inputs)
                ideal_gains = (block.best @ discounts)[block.observations]
                values["ndcg"] = block.played @ discounts / np.where(ideal_gains, ideal_gains, 1)
            for name, weights in values.items():
                row_totals[name] += np.bincount(rows, weights, dataset.n_rows)

    best_slate = np.sort(arm_totals)[::-1][:slate_size]
    totals = {
        "uniform": uniform_total,
        **({} if protocol.is_cascade else {"best_arm": protocol.compute_clicks(best_slate)}),
        "ceiling": optimal_total,
    }
    arrival_counts, reward_sums = row_totals.pop("rounds"), row_totals.pop("clicks") / slate_size
    user_round_counts = np.bincount(dataset.user_indices, arrival_counts)
    has_arrived = user_round_counts > 0
    user_reward_sums = np.bincount(dataset.user_indices, reward_sums)
    means = {name: float(total.sum() / round_count) for name, total in row_totals.items()}
    return RunEvaluation(
        regret=float(row_totals["regret"].sum()),
        references={name: float(total / actions.size) for name, total in totals.items()},
        user_accuracies=user_reward_sums[has_arrived] / user_round_counts[has_arrived],
        segment_accuracies={
            name: float(reward_sums[rows].sum() / arrival_counts[rows].sum())
            for name, rows in dataset.segments.items()
            if arrival_counts[rows].any()
        },
        mean_rating=means.get("mean_rating"),
        ndcg=means.get("ndcg"),
        record=RunRecord(dataset, all_rows, actions, rewards, available_arms, source.scenario),
        user_totals={
            name: (np.bincount(dataset.user_indices, total), user_round_counts)
            for name, total in row_totals.items()
        },
    )


def collect_played_rows(source: RoundSource, round_count: int) -> NDArray[np.intp]:
    """Return the dataset row of each of the first `round_count` rounds."""
    return np.concatenate([rows for *_, rows in source.iterate_played_rows(round_count, 2**20)])


def _make_repeat_filter(source: RoundSource, actions: NDArray[Any]) -> MaskFunction:
    """Return the function that masks what each round's user was shown in earlier rounds."""
    from scipy.sparse import csr_array

    dataset, (round_count, slate_size) = source.scenario.dataset, actions.shape
    users = dataset.user_indices[collect_played_rows(source, round_count)]
    round_numbers = np.arange(1, round_count + 1, dtype=np.int32).repeat(slate_size)
    pairs = users.repeat(slate_size), actions.ravel()
    history = csr_array((round_numbers, pairs), (dataset.n_rows, dataset.n_arms))

    def mask_repeats(masks: NDArray[Any], rounds: NDArray[np.intp]) -> NDArray[Any]:
        shown_in = history[users[rounds]].toarray()  # counted from 1; 0 means never
        return masks * ((shown_in == 0) | (shown_in > rounds[:, None]))

    return mask_repeats


def _evaluate_block(
    oracle: Oracle,
    protocol: Protocol,
    mask_functions: Sequence[MaskFunction],
    start: int,
    rows: NDArray[Any],
    actions: NDArray[Any],
) -> _BlockValues:
    arm_count, slate_size = oracle.world.dataset.n_arms, actions.shape[1]
    groups = oracle.group_indices[rows]
    slot_groups = groups if slate_size == 1 else groups.repeat(slate_size)
    played = oracle.get_expected_rewards(slot_groups, actions.ravel()).reshape(actions.shape)
    if mask_functions:
        observations, counts = np.arange(len(groups)), np.ones(len(groups))
    else:  # the rounds of a group share one mask, so each group is evaluated once
        group_sizes = np.bincount(groups)
        observations, groups = (np.cumsum(group_sizes > 0) - 1)[groups], np.flatnonzero(group_sizes)
        counts = group_sizes[groups].astype(float)
    best, uniform_clicks, offset = np.empty((len(groups), slate_size)), 0.0, 0
    arm_totals, available_arms = np.zeros(arm_count), np.zeros(arm_count, bool)
    for _, values, masks in oracle.iterate_chunks(groups):
        chunk = slice(offset, offset := offset + len(values))
        for narrow_masks in mask_functions:
            masks = narrow_masks(masks, np.arange(start + chunk.start, start + chunk.stop))
            values = values * masks
        best[chunk] = find_top_values(values, slate_size)
        uniform_clicks += float(counts[chunk] @ _compute_uniform_clicks(protocol, values, masks))
        arm_totals += counts[chunk] @ values
        available_arms |= masks.any(axis=0)
    return _BlockValues(played, best, observations, uniform_clicks, arm_totals, available_arms)


def _compute_uniform_clicks(protocol: Protocol, values: Any, masks: Any) -> NDArray[np.float64]:
    """Return each row's expected click count for a uniformly random slate of its available arms."""
    arm_counts = masks.sum(axis=1, keepdims=True)
    if not protocol.is_cascade:
        means = values.sum(axis=1) / arm_counts[:, 0]
        return means * protocol.compute_examination_probabilities().sum()
    # P(no click) is the elementary symmetric polynomial of 1 − p, divided by C(arms, slots).
    misses, prefix_sums = masks - values, np.ones_like(values)
    for size in range(1, protocol.slate_size + 1):
        terms = misses[:, size - 1 :] * prefix_sums[:, : values.shape[1] - size + 1]
        prefix_sums = terms.cumsum(axis=1) * (size / (arm_counts - size + 1))
    return 1 - prefix_sums[:, -1]
