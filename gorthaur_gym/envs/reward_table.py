"""Lookup of reward probabilities after noise, in dense and sparse tables.

A round's reward is 1 if its uniform sample is below the probability of the chosen arm.
`get_reward_probability` holds the formula; the other lookups call it unless the noise is 0.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.matrices import Matrix, is_sparse


def get_reward_probability(
    values: Any, row_starts: Any, arms: Any, noise: float, row: int, arm: int
) -> float:
    """Return the probability that `arm` yields reward 1 for `row`. Numba also compiles this."""
    if len(row_starts) == 0:
        probability = values[row, arm]
    else:
        low, high = row_starts[row], row_starts[row + 1]
        while low < high:
            middle = (low + high) // 2
            if arms[middle] < arm:
                low = middle + 1
            else:
                high = middle
        probability = values[0, low] if low < row_starts[row + 1] and arms[low] == arm else 0.0
    return probability * (1 - 2 * noise) + noise


def get_reward_probabilities(
    rewards: Matrix, noise: float, rows: Any = slice(None), arms: Any = slice(None)
) -> Any:
    """Return `rewards[rows, arms]` after noise, for index arrays or slices of a dense table."""
    if not noise:
        return rewards[rows, arms]
    return get_reward_probability(rewards, (), (), noise, rows, arms)


def as_table(values: Any, dtype: Any = None) -> NDArray[Any]:
    """Return a contiguous, read-only view, so that every run has the same Numba types."""
    table = np.ascontiguousarray(values, dtype).view()
    table.flags.writeable = False
    return table


class RewardTable(NamedTuple):
    """The leading arguments of `get_reward_probability`: a dense table, or a CSR table's arrays."""

    values: NDArray[np.float64]  # the dense table, or the CSR entries as a single row
    row_starts: NDArray[np.intp]  # the CSR `indptr`; empty for a dense table
    arms: NDArray[np.int32]  # the CSR `indices`, ascending within a row
    noise: float

    @classmethod
    def from_matrix(cls, rewards: Any, noise: float) -> Self:
        is_csr = is_sparse(rewards)
        return cls(
            as_table(rewards.data[None] if is_csr else rewards, float),
            as_table(rewards.indptr if is_csr else (), np.intp),
            as_table(rewards.indices if is_csr else (), np.int32),
            float(noise),
        )

    def make_lookup(self) -> Callable[[int, int], float]:
        """Return a function from a row and an arm to the reward probability."""
        if not (len(self.row_starts) or self.noise):
            return self.values.item
        # Python indexes a memoryview much faster than an array.
        buffers = self.values.data, self.row_starts.data, self.arms.data
        return partial(get_reward_probability, *buffers, self.noise)


class BatchLookup:
    """The reward probabilities for `rows`, an array with shape (rounds, sub-environments)."""

    def __init__(self, rewards: Matrix, noise: float, rows: NDArray[np.intp]) -> None:
        self._rewards, self._noise, self._rows = rewards, noise, rows
        # `take` on a flat array is faster than indexing with two arrays.
        self._flat_rewards = None if is_sparse(rewards) or noise else rewards.ravel()
        self._row_offsets = rows * rewards.shape[1]

    def get_probabilities(self, index: int, arms: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the probability of each sub-environment's arm in the round at `index`."""
        if self._flat_rewards is None:
            return get_reward_probabilities(self._rewards, self._noise, self._rows[index], arms)
        return self._flat_rewards.take(self._row_offsets[index] + arms)
