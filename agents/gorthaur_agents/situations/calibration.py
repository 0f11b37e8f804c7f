"""One case's calibration, for inspection and plots."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_agents.situations.densities import CLICKED, NOT_CLICKED, Calibrator, calibrate_case
from gorthaur_gym.compiled.round import Floats


@dataclass(frozen=True, eq=False)
class Density:
    """A continuous density of click rates, which is 0 outside the outer `edges`."""

    edges: Floats
    heights: Floats  # at the middle of each interval, before clipping at 0

    def __call__(self, rates: ArrayLike) -> Floats:
        rates, middles = np.asarray(rates, float), (self.edges[1:] + self.edges[:-1]) / 2
        is_inside = (rates >= self.edges[0]) & (rates <= self.edges[-1])
        return np.interp(rates, middles, self.heights).clip(min=0) * is_inside


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result of calibrating one case.

    Attributes:
        clicked: The density of the clicked documents' click rates, as a function of the rate.
        not_clicked: That of the documents that were not clicked.
        threshold: The click rate with the highest utility.
        epsilon: The probability of exploiting.
    """

    clicked: Density
    not_clicked: Density
    threshold: float
    epsilon: float

    @classmethod
    def from_counts(cls, calibrator: Calibrator, impression_counts: Floats, rates: Floats) -> Self:
        """@private Calibrate a case from each arm's `impression_counts` and click `rates`."""
        (low, width, n), edge, epsilon = calibrate_case(calibrator, impression_counts, rates)
        edges, heights = low + width * np.arange(n + 1), calibrator.heights[:, :n].copy()
        densities = Density(edges, heights[CLICKED]), Density(edges, heights[NOT_CLICKED])
        return cls(*densities, float(edges[edge]), float(epsilon))
