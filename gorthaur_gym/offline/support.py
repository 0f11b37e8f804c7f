"""Detection of support violations: rounds in which the logging policy never selects an arm."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_size
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.masks import ActionMasks, iterate_blocks

Indices = NDArray[np.intp]

_FALSE_POSITIVE_RATE = 0.001


class _FeatureLimits(NamedTuple):
    """Each of `arms` is absent from the rounds in which `compare(feature, its limit)` holds."""

    feature: int
    compare: Any
    arms: Indices
    limits: NDArray[Any]

    def compute_block(self, contexts: NDArray[Any]) -> NDArray[np.bool_]:
        return self.compare(contexts[:, self.feature, None], self.limits)


class SupportViolations:
    """Sets of rounds from which an available arm is absent, although its propensity predicts it.

    A set is a range of consecutive rounds, or all rounds in which one feature is below, or is
    above, all its values in the arm's rounds.

    Args:
        contexts: The context of each round.
        rounds_by_arm: For each arm, the ascending indices of the rounds in which it is logged.
        min_propensities: For each arm, the lowest positive propensity that it is assumed to have.
            An arm that is never logged, and has infinity here, is unsupported in all rounds.
        masks: Only the rounds in which an arm is available count as evidence.
    """

    def __init__(
        self,
        contexts: NDArray[Any],
        rounds_by_arm: Sequence[Indices],
        min_propensities: Floats,
        masks: ActionMasks,
    ) -> None:
        (round_count, feature_count), arm_count = contexts.shape, len(rounds_by_arm)
        check_size("the feature ranges of the arms", 2 * arm_count * contexts[0].nbytes)
        self._contexts = contexts
        # Bonferroni correction: the absence of an arm is significant in sets of at least this size.
        set_count = sum(map(len, rounds_by_arm)) + 2 * arm_count * feature_count
        min_sizes = math.log(set_count / _FALSE_POSITIVE_RATE) / min_propensities

        self._limits = list(_find_feature_limits(contexts, rounds_by_arm, min_sizes))
        if masks and self._limits:
            self._limits = list(_confirm_feature_limits(self._limits, contexts, masks, min_sizes))
        round_ranges = []
        for arm, gaps in enumerate(_measure_gaps(rounds_by_arm, masks)):
            bounds = np.r_[-1, rounds_by_arm[arm], round_count]
            significant = np.flatnonzero(gaps > min_sizes[arm])
            round_ranges += [(arm, bounds[index] + 1, bounds[index + 1]) for index in significant]
        ranges = np.array(round_ranges, np.int64).reshape(-1, 3)
        self._ranges = ActionMasks(
            round_count, arm_count, lifetimes=ranges if len(ranges) else None
        )

    def __bool__(self) -> bool:
        return bool(self._ranges or self._limits)

    def compute_mask(self, rounds: slice) -> NDArray[np.bool_]:
        """Return the mask of unsupported arms for each of the consecutive `rounds`."""
        contexts = self._contexts[rounds]
        mask = np.zeros((len(contexts), self._ranges.arm_count), bool)
        if self._ranges:
            mask |= self._ranges.compute_block(rounds).view(bool)
        for limits in self._limits:
            mask[:, limits.arms] |= limits.compute_block(contexts)
        return mask


def _measure_gaps(rounds_by_arm: Sequence[Indices], masks: ActionMasks) -> Iterator[Indices]:
    """Yield each arm's counts of available rounds before, between and after its logged rounds."""
    totals, ranks_by_arm = np.full(masks.arm_count, masks.round_count), rounds_by_arm
    if masks:
        lengths = list(map(len, rounds_by_arm))
        rounds, arms = np.concatenate(rounds_by_arm), np.repeat(np.arange(len(lengths)), lengths)
        order, ranks = rounds.argsort(), np.empty_like(rounds)
        sorted_rounds, totals[:] = rounds[order], 0
        for block in iterate_blocks(masks.round_count, masks.arm_count):
            counts = masks.compute_block(block).cumsum(axis=0, dtype=np.int32)
            slots = order[slice(*sorted_rounds.searchsorted([block.start, block.stop]))]
            ranks[slots] = (
                totals[arms[slots]] + counts[rounds[slots] - block.start, arms[slots]] - 1
            )
            totals += counts[-1]
        ranks_by_arm = np.split(ranks, np.cumsum(lengths)[:-1])
    for ranks, total in zip(ranks_by_arm, totals, strict=True):
        yield np.diff(ranks, prepend=-1, append=total) - 1


def _find_feature_limits(
    contexts: NDArray[Any], rounds_by_arm: Sequence[Indices], min_sizes: Floats
) -> Iterator[_FeatureLimits]:
    minima, maxima = np.zeros((2, len(rounds_by_arm), contexts.shape[1]), contexts.dtype)
    min_sizes = np.where(list(map(len, rounds_by_arm)), min_sizes, math.inf)  # no range if unlogged
    for arm, rounds in enumerate(rounds_by_arm):
        if len(rounds):
            logged_contexts = contexts[rounds]
            minima[arm], maxima[arm] = logged_contexts.min(axis=0), logged_contexts.max(axis=0)
    is_narrower = (minima > contexts.min(axis=0)) | (maxima < contexts.max(axis=0))
    for feature in np.flatnonzero(is_narrower[np.isfinite(min_sizes)].any(axis=0)).tolist():
        values = np.sort(contexts[:, feature], kind="stable")  # a radix sort for `int8`
        lows, highs = minima[:, feature], maxima[:, feature]
        for compare, limits, counts in (
            (np.less, lows, values.searchsorted(lows)),
            (np.greater, highs, len(values) - values.searchsorted(highs, side="right")),
        ):
            if len(arms := np.flatnonzero(counts >= min_sizes)):
                yield _FeatureLimits(feature, compare, arms, limits[arms])


def _confirm_feature_limits(
    candidates: list[_FeatureLimits], contexts: NDArray[Any], masks: ActionMasks, min_sizes: Floats
) -> Iterator[_FeatureLimits]:
    """Yield the limits that remain significant among the rounds in which the arm is available."""
    counts = [np.zeros(len(each.arms), np.int64) for each in candidates]
    for rounds in iterate_blocks(masks.round_count, masks.arm_count):
        block = masks.compute_block(rounds).view(bool)
        for each, count in zip(candidates, counts, strict=True):
            count += (each.compute_block(contexts[rounds]) & block[:, each.arms]).sum(axis=0)
    for each, count in zip(candidates, counts, strict=True):
        if (is_significant := count >= min_sizes[each.arms]).any():
            yield each._replace(arms=each.arms[is_significant], limits=each.limits[is_significant])
