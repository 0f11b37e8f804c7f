"""Drift metrics: accuracy, diversity and recovery time between marked change points."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.metrics import compute_diversity

_RECOVERY_THRESHOLD = 0.95  # as a fraction of the baseline accuracy
_MIN_RECOVERED_FRACTION = 0.1  # of the phase, which must remain after the recovery
_FALSE_POSITIVE_RATE = 0.01
_CHUNK_SIZE = 2**20


def compute_phase_metrics(
    actions: NDArray[Any], rewards: NDArray[np.float64], marks: Sequence[int], arms: NDArray[Any]
) -> list[dict[str, Any]]:
    """Return a record per phase. The baseline for recovery is the second half of phase 1.

    With slates, `actions` has a column per slot, and `rewards` is the mean over a round's slots.
    `arms` is a mask of the arms that count in diversity.
    """
    boundaries = [0, *(mark for mark in marks if mark < len(rewards)), len(rewards)]
    baseline_rewards = rewards[boundaries[1] // 2 : boundaries[1]]
    mean, variance = float(baseline_rewards.mean()), float(baseline_rewards.var())
    return [
        {
            "phase": phase,
            "start": start,
            "rounds": stop - start,
            "accuracy": float(rewards[start:stop].mean()),
            "diversity": compute_diversity(
                np.bincount(actions[start:stop].ravel(), minlength=len(arms))[arms]
            ),
            "rounds_to_recover": (
                compute_recovery_time(rewards[start:stop], mean, variance) if start else None
            ),
        }
        for phase, (start, stop) in enumerate(pairwise(boundaries), start=1)
    ]


def compute_recovery_time(rewards: NDArray[np.float64], mean: float, variance: float) -> int | None:
    """Return the number of rounds until accuracy stays at 95% of `mean`, or None if it never does.

    This is the argmax of the cumulative deficit (CUSUM): the mean reward from there to any later
    round is at least the target. Unlike a moving average, it has no window parameter and is
    insensitive to short streaks of high rewards.

    >>> compute_recovery_time(np.array([0, 0, 1, 0, 0, 1, 1, 1, 1, 1]), mean=1.0, variance=0.0)
    5
    """
    target = _RECOVERY_THRESHOLD * mean
    recovery_time, max_deficit, total_deficit = 0, 0.0, 0.0
    for start in range(0, len(rewards), _CHUNK_SIZE):
        deficits = total_deficit + np.cumsum(target - rewards[start : start + _CHUNK_SIZE])
        total_deficit, peak_index = deficits[-1], int(deficits.argmax())
        if deficits[peak_index] > max_deficit:
            recovery_time, max_deficit = start + peak_index + 1, deficits[peak_index]
    if recovery_time > (1 - _MIN_RECOVERED_FRACTION) * len(rewards):
        return None
    # If the mean is unchanged, the p-value is exp(−2 · (mean − target) · max_deficit / variance).
    is_noise = 2 * (mean - target) * max_deficit < -math.log(_FALSE_POSITIVE_RATE) * variance
    return 0 if is_noise else recovery_time


def summarize_recovery(phases: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Average over the change points. A phase without recovery contributes its full length."""
    pairs = [(phase["rounds_to_recover"], phase["rounds"]) for phase in phases[1:]]
    censored_times = [length if time is None else time for time, length in pairs]
    return {
        "rounds_to_recover": float(np.mean(censored_times)),
        "recovered": float(np.mean([time is not None for time, _ in pairs])),
    }
