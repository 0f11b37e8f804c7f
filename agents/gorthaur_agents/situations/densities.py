"""From a case's click rates to two piecewise linear densities, a threshold and ε.

These kernels also run uncompiled, which is how `Calibration` reads them.
"""

from typing import NamedTuple

import numpy as np

from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats

CLICKED, NOT_CLICKED = 0, 1
_TOLERANCE = 1e-9  # rates, positions and utilities this close are equal


class Calibrator(NamedTuple):
    by_impressions: bool
    tolerance: float
    gain: float  # a
    cost: float  # b
    # Scratch buffers, with a row for CLICKED and one for NOT_CLICKED.
    totals: Floats
    heights: Floats  # at the middle of each interval; not yet clipped at 0
    tails: Floats  # P(X > edge)

    @classmethod
    def create(
        cls, arm_count: int, by_impressions: bool, tolerance: float, gain: float, cost: float
    ) -> Calibrator:
        max_interval_count = max(arm_count // 2, 2)
        buffers = (
            np.zeros(2),
            np.zeros((2, max_interval_count)),
            np.zeros((2, max_interval_count + 1)),
        )
        return cls(by_impressions, float(tolerance), float(gain), float(cost), *buffers)


class Grid(NamedTuple):
    """Equal intervals over the range of the click rates."""

    low: float
    width: float
    interval_count: int


@kernel
def calibrate_case(
    calibrator: Calibrator, impression_counts: Floats, rates: Floats
) -> tuple[Grid, int, float]:
    """Fit both densities. Return their grid, the edge that is the threshold, and ε."""
    grid = build_grid(impression_counts, rates)
    n = grid.interval_count
    _write_histograms(calibrator, grid, impression_counts, rates)
    for row in range(2):
        heights = calibrator.heights[row, :n]
        linearize_heights(heights, grid.width, calibrator.tolerance)
        normalize_heights(heights, grid.width, calibrator.tails[row])
    edge = find_best_edge(calibrator, n) if n > 1 else n
    return grid, edge, calibrator.tails[CLICKED, edge]


@kernel
def build_grid(impression_counts: Floats, rates: Floats) -> Grid:
    """Return one interval per two shown documents, or a single one if their rates are equal."""
    shown_count, low, high = 0, 1.0, 0.0
    for arm in range(len(impression_counts)):
        if impression_counts[arm] > 0:
            shown_count, low, high = shown_count + 1, min(low, rates[arm]), max(high, rates[arm])
    if high - low < _TOLERANCE:
        return Grid(0.0, 1.0, 1)
    # With two or three documents in all, there would otherwise never be a second interval.
    interval_count = max(shown_count // 2, 2 if shown_count == len(impression_counts) else 1)
    return Grid(low, (high - low) / interval_count, interval_count)


@kernel
def _write_histograms(
    calibrator: Calibrator, grid: Grid, impression_counts: Floats, rates: Floats
) -> None:
    """Write both discrete distributions to `heights`. An empty one is uniform."""
    heights, n = calibrator.heights, grid.interval_count
    for interval in range(n):
        heights[CLICKED, interval] = heights[NOT_CLICKED, interval] = 0.0
    for arm in range(len(impression_counts)):
        if impression_counts[arm] > 0:
            rate = rates[arm]
            interval = min(int((rate - grid.low) / grid.width + _TOLERANCE), n - 1)
            if calibrator.by_impressions:
                heights[CLICKED, interval] += impression_counts[arm] * rate
                heights[NOT_CLICKED, interval] += impression_counts[arm] * (1 - rate)
            else:
                heights[CLICKED, interval] += rate > 0
                heights[NOT_CLICKED, interval] += rate < 1
    for row in range(2):
        total = 0.0
        for interval in range(n):
            total += heights[row, interval]
        calibrator.totals[row] = total
        for interval in range(n):
            heights[row, interval] = heights[row, interval] / total if total > 0 else 1 / n


@kernel
def linearize_heights(heights: Floats, width: float, tolerance: float) -> None:
    """Move points, `width` apart, onto the least-squares lines of greedily grown segments."""
    start = 0
    while start < len(heights):
        length, mean, slope = _fit_longest_segment(heights[start:], width, tolerance)
        for step in range(length):
            heights[start + step] = mean + slope * (step - (length - 1) / 2)
        start += length


@kernel
def _fit_longest_segment(
    heights: Floats, width: float, tolerance: float
) -> tuple[int, float, float]:
    """Return how many leading points fit one line, their mean, and the line's slope per point."""
    total, squares, moment = heights[0], heights[0] ** 2, 0.0
    mean, slope = total, 0.0
    for last in range(1, len(heights)):
        height, n = heights[last], last + 1
        total, squares, moment = total + height, squares + height**2, moment + last * height
        covariation = moment - total * last / 2
        new_slope = covariation / (n * (n * n - 1) / 12)
        vertical = squares - total**2 / n - new_slope * covariation
        if n > 2 and vertical / ((new_slope / width) ** 2 + 1) > tolerance:
            return last, mean, slope
        mean, slope = total / n, new_slope
    return len(heights), mean, slope


@kernel
def normalize_heights(heights: Floats, width: float, tails: Floats) -> None:
    """Scale the area above 0 to 1, and write how much of it lies past each edge.

    The curve joins the heights with straight lines, and is level outside the outer ones.
    """
    n = len(heights)
    tails[n] = 0.0
    for interval in range(n - 1, -1, -1):
        middle = heights[interval]
        left = (heights[max(interval - 1, 0)] + middle) / 2
        right = (heights[min(interval + 1, n - 1)] + middle) / 2
        mean_height = (
            _compute_clipped_mean(left, middle) + _compute_clipped_mean(middle, right)
        ) / 2
        tails[interval] = tails[interval + 1] + mean_height * width
    area = tails[0]
    for interval in range(n):
        heights[interval] /= area
        tails[interval] /= area


@kernel
def _compute_clipped_mean(start: float, end: float) -> float:
    """Return the mean height of a straight line that is clipped at 0."""
    low, high = min(start, end), max(start, end)
    if low >= 0:
        return (low + high) / 2
    return high**2 / (2 * (high - low)) if high > 0 else 0.0


@kernel
def find_best_edge(calibrator: Calibrator, interval_count: int) -> int:
    """Return the lowest edge with the highest utility."""
    best, max_utility = 0, -np.inf
    for edge in range(interval_count + 1):
        value = compute_utility(calibrator, edge)
        if value > max_utility + _TOLERANCE:
            best, max_utility = edge, value
    return best


@kernel
def compute_utility(calibrator: Calibrator, edge: int) -> float:
    """Return P(X > o)·(a·P(X > o | clicked) − b·P(X > o | not clicked))."""
    clicked, not_clicked = calibrator.tails[CLICKED, edge], calibrator.tails[NOT_CLICKED, edge]
    clicked_total, not_clicked_total = calibrator.totals[CLICKED], calibrator.totals[NOT_CLICKED]
    above = (clicked_total * clicked + not_clicked_total * not_clicked) / (
        clicked_total + not_clicked_total
    )
    return above * (calibrator.gain * clicked - calibrator.cost * not_clicked)
