"""The vectors z through which arms share the coefficients of a hybrid model."""

from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.row_scaling import fit_columns
from gorthaur_agents.core.scaling import is_shifted
from gorthaur_agents.core.state import Parameters, import_parameters
from gorthaur_gym.compiled import allocate_padded
from gorthaur_gym.compiled.round import Bits, Floats, Ints
from gorthaur_gym.core.agent import Problem

_MAX_STANDARD_SCORE = 5.0  # keeps an outlier from dominating the model
_SHIFT_CHECKS_PER_TURNOVER = 4
_POWER_ITERATION_COUNT = 4
_MIN_SHIFT_ARM_COUNT = 8  # fewer arms can have a narrow range by chance


def get_arm_matrix(problem: Problem, arms: Any = slice(None)) -> Floats:
    """Return `arm_features`, or else `arm_categories`, or else a matrix without columns."""
    for matrix in problem.arm_features, problem.arm_categories:
        if matrix is not None and matrix.size:
            return np.ascontiguousarray(matrix[arms], float)
    return np.zeros((problem.n_arms, 0))[arms]


class ArmVectors(NamedTuple):
    """A transform that is fitted to the initial arms, and its result for all current arms."""

    source: Floats  # [arm, column]
    offsets: Floats
    factors: Floats
    projection: Floats  # [column, component]
    vectors: Floats  # [arm, component], then a constant 1 and padding
    squared_norms: Floats

    @classmethod
    def create(cls, source: Floats, component_count: int) -> ArmVectors:
        """Standardize the non-binary columns, and scale the components to a mean ‖z‖² of 1."""
        arm_count, column_count = source.shape
        offsets, scales = fit_columns(source)
        # A constant column has no deviation, so later arms are measured against its magnitude.
        factors = 1 / np.where(scales > 0, scales, np.where(offsets == 0, 1.0, np.abs(offsets)))
        standardized = _standardize_columns(source, offsets, factors)
        if component_count < column_count:
            projection = _find_principal_subspace(standardized, component_count)
        else:
            projection = np.eye(column_count)
        norm = np.linalg.norm(standardized @ projection) / np.sqrt(arm_count)
        arm_vectors = cls(
            source,
            offsets,
            factors,
            projection=np.ascontiguousarray(projection / max(norm, 1.0)),
            vectors=allocate_padded(arm_count, component_count + 1),
            squared_norms=np.zeros(arm_count),
        )
        arm_vectors.apply_transform()
        return arm_vectors

    def apply_transform(self, arms: Any = slice(None)) -> None:
        component_count = self.projection.shape[1]
        standardized = _standardize_columns(self.source[arms], self.offsets, self.factors)
        # Unlike a matrix product, this rounds a row equally in batches of any size.
        self.vectors[arms, :component_count] = np.vecmat(standardized, self.projection)
        self.vectors[arms, component_count] = 1.0
        self.squared_norms[arms] = (self.vectors[arms] ** 2).sum(axis=1)

    def update_arms(
        self, problem: Problem, active_mask: Bits, added_arms: Ints, retired_arms: Ints
    ) -> None:
        """Transform the added arms, and check at intervals whether the features have shifted."""
        self.source[added_arms] = get_arm_matrix(problem, added_arms)
        self.apply_transform(added_arms)
        active_count = int(np.count_nonzero(active_mask))
        period = max(active_count // _SHIFT_CHECKS_PER_TURNOVER, 1)
        # Retired arms count too, since the remaining ones may all have new units.
        change_count = 2 * problem.n_arms - active_count
        if change_count % period < len(added_arms) + len(retired_arms):
            self.follow_shifts(np.flatnonzero(active_mask))

    def follow_shifts(self, arms: Ints) -> None:
        """Refit each column whose values for `arms` the transform would saturate or flatten."""
        if len(arms) < _MIN_SHIFT_ARM_COUNT:
            return
        offsets, scales = fit_columns(self.source[arms])
        previous = self.offsets, 1 / self.factors
        shifts = list(map(is_shifted, offsets, scales, *previous, strict=True))
        if len(columns := np.flatnonzero((scales > 0) & np.array(shifts, bool))):
            self.offsets[columns], self.factors[columns] = offsets[columns], 1 / scales[columns]
            self.apply_transform()

    def get_parameters(self) -> Parameters:
        return {"offsets": self.offsets, "factors": self.factors, "projection": self.projection}

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        self.apply_transform()


def _standardize_columns(source: Floats, offsets: Floats, factors: Floats) -> Floats:
    return ((source - offsets) * factors).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


def _find_principal_subspace(matrix: Floats, rank: int) -> Floats:
    """Approximate the span of the top right singular vectors, in time linear in `matrix.size`."""
    basis = np.random.default_rng(0).normal(size=(matrix.shape[1], rank))
    for _ in range(_POWER_ITERATION_COUNT):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis)).Q
    return basis
