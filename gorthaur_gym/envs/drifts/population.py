"""Covariate shift: a change in the arrival distribution of the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.drifts.timing import TransitionDrift
from gorthaur_gym.envs.world import World


@dataclass(frozen=True)
class PopulationShift(TransitionDrift):
    """Shift arrivals from one group of rows to another, at `at` or gradually up to `until`.

    It requires `arrival_order="sample"`.

    Args:
        before: The rows that arrive first: the name of a binary feature or a segment, or a weight
            for each row. None means all rows.
        after: Likewise, the rows that arrive later. If both are None, they are the first and the
            second half of the rows.
    """

    before: str | ArrayLike | None = None
    after: str | ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("before", "after"):
            vars(self)[name] = _normalize_group(name, getattr(self, name))

    def apply(self, world: World, time: float) -> World:
        dataset = world.dataset
        groups: Any = self.before, self.after
        if groups == (None, None):
            in_second_half = np.arange(dataset.n_rows) >= dataset.n_rows // 2
            groups = ~in_second_half, in_second_half
        before, after = (_compute_arrival_probabilities(group, dataset) for group in groups)
        progress = self.get_progress(time)
        return world.but(weights=world.weights * ((1 - progress) * before + progress * after))


def _normalize_group(name: str, group: Any) -> str | tuple[float, ...] | None:
    if group is None or isinstance(group, str):
        return group
    weights = np.asarray(group)
    if weights.ndim != 1 or weights.dtype.kind not in "biuf" or not (weights >= 0).all():
        raise ValueError(
            f"{name} must be a feature name, a segment name or a non-negative weight for each row"
        )
    return tuple(weights.astype(float).tolist())


def _compute_arrival_probabilities(group: Any, dataset: Dataset) -> NDArray[np.float64]:
    if group is None:
        group = np.ones(dataset.n_rows)
    elif isinstance(group, str):
        columns = dict(zip(dataset.feature_names, dataset.contexts.T, strict=True))
        columns |= dataset.segments
        check_choice("feature or segment", group, columns)
        if not np.isin(columns[group], (0, 1)).all():
            raise ValueError(
                f"before and after require a binary feature, but {group!r} is real-valued; "
                "pass a weight for each row"
            )
        group = columns[group]
    weights = np.asarray(group, dtype=float)
    if len(weights) != dataset.n_rows:
        raise ValueError(
            f"before and after must have {dataset.n_rows:,} weights, not {len(weights):,}"
        )
    if not weights.any():
        raise ValueError("before and after must each select at least one row")
    return weights / weights.sum()
