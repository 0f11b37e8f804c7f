"""The expected reward of each arm, conditional on the agent's observation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.matrices import get_dense_rows, is_sparse
from gorthaur_gym.envs.release_mask import ReleaseMask
from gorthaur_gym.envs.reward_table import get_reward_probabilities
from gorthaur_gym.envs.visits import VisitMask
from gorthaur_gym.envs.world import World

_MAX_CHUNK_ELEMENTS = 2**17  # fits in the CPU cache


class Oracle:
    """The rows of a `World`, grouped by context, action mask and, if it is exposed, user id.

    The groups do not depend on whether an agent reads the user id, so regrets are comparable.
    With `is_per_row`, or if the rows are visits, each row is its own group.

    Attributes:
        group_indices: The group of each row.
        weights: The total sampling weight of each group.
    """

    def __init__(
        self, world: World, expose_user_id: bool = False, *, is_per_row: bool = False
    ) -> None:
        self.world = world
        self.weights: NDArray[Any]
        row_hashes: Any = (
            np.arange(world.dataset.n_rows)
            if is_per_row or isinstance(world.offered, VisitMask)
            else _hash_observations(world, expose_user_id)
        )
        if np.diff(np.sort(row_hashes)).all():  # all rows are distinct
            self._representative_rows = self.group_indices = np.arange(len(row_hashes))
            self.weights, self._group_means = world.weights, world.rewards
            return
        _, self._representative_rows, self.group_indices = np.unique(
            row_hashes, return_index=True, return_inverse=True
        )
        self.weights = np.bincount(self.group_indices, world.weights)
        self._group_means = self._compute_group_means()

    def get_expected_rewards(
        self, groups: NDArray[np.intp], arms: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Return the expected reward of each pair of group and arm; 0 for a masked arm."""
        values = get_reward_probabilities(self._group_means, self.world.noise, groups, arms)
        masks = self.world.offered
        return values if masks is None else values * masks[self._representative_rows[groups], arms]

    def iterate_chunks(self, groups: NDArray[np.intp]) -> Iterator[tuple[Any, Any, Any]]:
        """Yield chunks of `groups`, each with its dense expected rewards and action masks."""
        world = self.world
        chunk_size = max(_MAX_CHUNK_ELEMENTS // world.dataset.n_arms, 1)
        for start in range(0, len(groups), chunk_size):
            chunk = groups[start : start + chunk_size]
            values = get_reward_probabilities(get_dense_rows(self._group_means, chunk), world.noise)
            if world.offered is None:
                yield chunk, values, np.ones((1, values.shape[1]), np.int8)
            else:
                masks = get_dense_rows(world.offered, self._representative_rows[chunk])
                yield chunk, values * masks, masks

    def _compute_group_means(self) -> Any:
        from scipy.sparse import csr_array

        groups = self.group_indices
        row_weights = self.world.weights / np.where(self.weights > 0, self.weights, 1)[groups]
        return csr_array((row_weights, (groups, np.arange(len(groups))))) @ self.world.rewards


def find_top_values(values: NDArray[Any], count: int) -> NDArray[Any]:
    """Return the `count` largest values of each row, in descending order."""
    if count == 1:
        return values.max(axis=1, keepdims=True)
    return np.sort(values, axis=1)[:, : -count - 1 : -1]


def _hash_observations(world: World, expose_user_id: bool) -> NDArray[np.uint64]:
    row_hashes, masks = _hash_rows(world.contexts, seed=0), world.offered
    if isinstance(masks, ReleaseMask):
        row_hashes += _hash_rows(masks.count_released_arms()[:, None], seed=2)
        masks = masks.base
    if masks is not None and (is_sparse(masks) or masks.strides[0]):  # not one broadcast row
        row_hashes += _hash_rows(masks, seed=1)
    if expose_user_id:
        row_hashes += _hash_rows(world.dataset.user_indices[:, None], seed=3)
    return row_hashes


def _hash_rows(matrix: Any, seed: int) -> NDArray[np.uint64]:
    """Hash each row of `matrix`. Two rows collide with a probability below 2⁻⁵⁶.

    A sparse or `int8` matrix must be binary.
    """
    if is_sparse(matrix):
        words = matrix.astype(np.uint64)
    elif matrix.dtype == np.int8:
        words = np.packbits(matrix.view(np.uint8), 1)
    else:
        words = np.add(matrix, 0, order="C").view(np.uint8)  # the sum converts -0.0 to 0.0
    multipliers = np.random.default_rng(seed).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return words @ multipliers if is_sparse(matrix) else np.einsum("rw,w->r", words, multipliers)
