"""The action masks of `arrival_order="time"`, computed on demand from the timestamps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.matrices import Matrix, get_dense_rows, is_sparse


@dataclass(frozen=True, eq=False)
class ReleaseMask:
    """The mask table `base`, without the arms whose timestamp is later than the row's.

    It supports `mask[rows]` and `mask[rows, arms]` for index arrays, and stores no table itself.
    """

    base: Matrix | None
    row_timestamps: NDArray[np.float64]
    arm_timestamps: NDArray[np.float64]

    def __getitem__(self, key: Any) -> NDArray[np.int8]:
        if isinstance(key, tuple):
            rows, arms = key
            masks = (self.arm_timestamps[arms] <= self.row_timestamps[rows]).view(np.int8)
            return masks if self.base is None else masks * self.base[rows, arms]
        masks = (self.arm_timestamps <= self.row_timestamps[key, None]).view(np.int8)
        return masks if self.base is None else masks * get_dense_rows(self.base, key)

    def count_released_arms(self) -> NDArray[np.intp]:
        """Return the number of arms that each row's timestamp allows, regardless of `base`."""
        return np.sort(self.arm_timestamps).searchsorted(self.row_timestamps, side="right")

    def find_nonempty_rows(self) -> NDArray[np.bool_]:
        """Return a mask of the rows that have an available arm."""
        base = self.base
        first_release: Any
        if base is None:
            first_release = self.arm_timestamps.min()
        elif is_sparse(base):
            entries, first_release = base.tocoo(), np.full(base.shape[0], np.inf)
            np.minimum.at(first_release, entries.row, self.arm_timestamps[entries.col])
        else:
            masks = base if base.strides[0] else base[:1]  # a broadcast table has one distinct row
            timestamps = np.broadcast_to(self.arm_timestamps, masks.shape)
            first_release = timestamps.min(axis=1, where=masks.view(bool), initial=np.inf)
        return first_release <= self.row_timestamps
