import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gorthaur_agents.situations.calibration import Calibration
from gorthaur_agents.situations.densities import (
    Calibrator,
    compute_utility,
    linearize_heights,
    normalize_heights,
)

# Each document's impressions and clicks.
DOCUMENT_COUNTS = st.lists(
    st.integers(0, 40).flatmap(
        lambda impressions: st.tuples(st.just(impressions), st.integers(0, impressions))
    ),
    min_size=1,
    max_size=40,
)
SIX_DOCUMENTS = [(10, 0), (10, 0), (10, 0), (10, 3), (10, 5), (10, 6)]


def calibrate(counts, by_impressions=False, tolerance=1e-4, b=1.0):
    impressions, clicks = np.array(counts, float).T
    calibrator = Calibrator.create(len(counts), by_impressions, tolerance, 1.0, b)
    return Calibration.from_counts(
        calibrator, impressions, clicks / impressions.clip(min=1)
    ), calibrator


def integrate_density(density, start=None):
    rates = np.linspace(density.edges[0] if start is None else start, density.edges[-1], 20_001)
    return np.trapezoid(density(rates), rates)


@pytest.mark.parametrize(
    ("points", "width", "fitted"),
    [
        # The residuals are 0.01·(−1, 2, −1)/3, whose squares sum to 6.7e-5: one line.
        ([0.1, 0.21, 0.3], 1, [0.31 / 3, 0.61 / 3, 0.91 / 3]),
        # Three times those residuals give 6e-4, so the third point starts a segment ...
        ([0.1, 0.23, 0.3], 1, [0.1, 0.23, 0.3]),
        # ... unless the line is steep: at slope 10 the perpendicular sum is 6e-4 / 101.
        ([0.1, 0.23, 0.3], 0.01, [0.11, 0.21, 0.31]),
        (
            [0.1, 0.21, 0.3, 0.1, 0.11, 0.1],
            1,
            [0.31 / 3, 0.61 / 3, 0.91 / 3, 0.31 / 3, 0.31 / 3, 0.31 / 3],
        ),
        ([1.0], 1, [1.0]),
    ],
)
def test_linearize_matches_expected_segments(points, width, fitted):
    heights = np.array(points)
    linearize_heights(heights, width, 1e-4)
    assert heights == pytest.approx(fitted)


@pytest.mark.parametrize("seed", range(10))
def test_linearize_matches_numpy_polyfit(seed):
    points = np.random.default_rng(seed).dirichlet(np.full(40, 8))
    xs, expected, start = 0.02 * np.arange(40), points.copy(), 0
    for stop in range(2, 41):
        if stop - start >= 2:
            x, y = xs[start:stop], points[start:stop]
            line = np.polyfit(x, y, 1)
            if ((np.polyval(line, x) - y) ** 2).sum() / (line[0] ** 2 + 1) <= 1e-4:
                expected[start:stop] = np.polyval(line, x)
            else:
                start = stop - 1
    linearize_heights(points, 0.02, 1e-4)
    assert points == pytest.approx(expected)


def test_normalize_counts_only_positive_area():
    # The line from (0.5, −1) to (1.5, 3) crosses 0 at 0.75: areas 1/8 before 1, and 5/2 after.
    heights, tails = np.array([-1.0, 3.0]), np.zeros(3)
    normalize_heights(heights, 1.0, tails)
    assert tails == pytest.approx([1, 20 / 21, 0])
    assert heights == pytest.approx([-8 / 21, 24 / 21])


def test_calibration_matches_expected_threshold():
    # Over the edges 0, 0.2, 0.4 and 0.6, the clicked documents have counts (0, 1, 2), the others
    # (3, 1, 2). Interpolated, their tails are (24, 23, 15, 0)/24 and (24, 13, 7.5, 0)/24.
    calibration, calibrator = calibrate(SIX_DOCUMENTS)
    assert calibration.clicked([0, 0.1, 0.2, 0.3, 0.6]) == pytest.approx(
        np.array([0, 0, 5, 10, 20]) / 6
    )
    assert calibration.not_clicked([0.1, 0.3, 0.5]) == pytest.approx([15 / 6, 5 / 6, 10 / 6])
    utilities = [0, 147 / 216 * 10 / 24, 90 / 216 * 7.5 / 24, 0]
    assert [compute_utility(calibrator, edge) for edge in range(4)] == pytest.approx(utilities)
    assert (calibration.threshold, calibration.epsilon) == pytest.approx((0.2, 23 / 24))


def test_higher_cost_raises_threshold():
    calibration, _ = calibrate(SIX_DOCUMENTS, b=1.7)  # utilities 0.026 at 0.2, and 0.039 at 0.4
    assert (calibration.threshold, calibration.epsilon) == pytest.approx((0.4, 15 / 24))


def test_impression_weighting_matches_expected_values():
    # The click counts are (1, 9) over two intervals, so their tail is (1/10 + 7·9/10)/8.
    counts = [(10, 0), (10, 1), (10, 4), (10, 5)]
    calibration, _ = calibrate(counts, by_impressions=True)
    assert (calibration.threshold, calibration.epsilon) == pytest.approx((0.25, 0.8))
    assert calibration.not_clicked([0, 0.5]) == pytest.approx([4 * 19 / 30, 4 * 11 / 30])


@pytest.mark.parametrize(
    ("counts", "epsilon"),
    [
        ([(5, 0), (5, 1), (5, 5), (0, 0)], 0),  # too few documents for two intervals
        ([(5, 0)] * 6, 0),
        ([(5, 5)] * 6, 0),
        ([(3, 1), (6, 2), (9, 3), (12, 4)], 0),
        ([(5, 0), (5, 5)], 7 / 8),  # every document has impressions
        ([(9, 1), (9, 2), (9, 7), (9, 8)], 1),  # equal densities, so every edge ties
    ],
)
def test_epsilon_handles_edge_cases(counts, epsilon):
    assert calibrate(counts)[0].epsilon == pytest.approx(epsilon)


@pytest.mark.parametrize("by_impressions", [False, True])
@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(counts=DOCUMENT_COUNTS, tolerance=st.sampled_from([0, 1e-4, 1.0]))
@example(counts=[(0, 0)] * 4, tolerance=1e-4)
@example(counts=[(3, 0)] * 8, tolerance=1e-4)
@example(counts=[(3, 3)] * 8, tolerance=1e-4)
@example(counts=[(7, 2)], tolerance=1e-4)
@example(counts=[(4, 1), (8, 2), (12, 3), (16, 4)], tolerance=1e-4)
def test_densities_are_continuous_non_negative_and_normalized(by_impressions, counts, tolerance):
    calibration, _ = calibrate(counts, by_impressions, tolerance)
    for density in (calibration.clicked, calibration.not_clicked):
        rates = np.linspace(density.edges[0], density.edges[-1], 20_001)
        values = density(rates)
        assert values.min() >= 0
        assert np.abs(np.diff(values)).max() <= values.max() / 100
        assert integrate_density(density) == pytest.approx(1, abs=1e-4)
    assert 0 <= calibration.epsilon <= 1
    assert integrate_density(calibration.clicked, calibration.threshold) == pytest.approx(
        calibration.epsilon, abs=1e-4
    )
