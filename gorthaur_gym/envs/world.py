"""The state of an environment between two change points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.validation import as_binary, as_real, check_number
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.matrices import (
    Matrix,
    as_binary_matrix,
    as_probability_matrix,
    make_read_only,
)
from gorthaur_gym.envs.release_mask import ReleaseMask
from gorthaur_gym.envs.reward_table import RewardTable


@dataclass(frozen=True, eq=False)
class World:
    """A dataset's tables with the drifts applied. The arrays are read-only; `but` makes a copy.

    Attributes:
        dataset: The original dataset, for its names and users.
        contexts: The observed context of each row, with the dataset's context type.
        rewards: The reward probabilities of each row, before noise.
        weights: The relative sampling weight of each row.
        offered: The action mask of each row, or None if all arms are available.
        noise: The probability that a reward is flipped.
    """

    dataset: Dataset
    contexts: NDArray[Any]
    rewards: Matrix
    weights: NDArray[np.float64]
    offered: Matrix | None
    noise: float

    @classmethod
    def from_dataset(cls, dataset: Dataset, noise: float = 0.0) -> Self:
        """Return the state without drifts. @private"""
        weights = make_read_only(np.ones(dataset.n_rows))
        return cls(dataset, dataset.contexts, dataset.rewards, weights, dataset.offered, noise)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # immutable, and as large as the dataset

    @cached_property
    def reward_table(self) -> RewardTable:
        """The rewards in the layout of compiled code. @private"""
        return RewardTable.from_matrix(self.rewards, self.noise)

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled arrays would be writable, which is another type for compiled code.
        return {name: value for name, value in vars(self).items() if name != "reward_table"}

    @property
    def shared_action_mask(self) -> NDArray[np.int8] | None:
        """The action mask of all rows if `offered` is one broadcast row, otherwise None."""
        if not isinstance(self.offered, np.ndarray) or self.offered.strides[0]:
            return None
        return self.offered[0]

    def find_nonempty_rows(self) -> NDArray[np.bool_]:
        """Return a mask of the rows that have an available arm. @private"""
        if isinstance(self.offered, ReleaseMask):
            return self.offered.find_nonempty_rows()
        if self.offered is None or self.offered is self.dataset.offered:  # validated by `Dataset`
            return np.ones(self.dataset.n_rows, bool)
        masks = self.offered if self.shared_action_mask is None else self.offered[:1]
        return np.broadcast_to(masks.sum(axis=1) > 0, self.dataset.n_rows)

    def but(self, **changes: Matrix | ArrayLike | None) -> Self:
        """Copy this state with some fields replaced.

        Args:
            **changes: New values of `contexts`, `rewards`, `weights`, `offered` or `noise`.

        Returns:
            The copy.

        Raises:
            ValueError: If a value has another shape than the field, or is outside its range.
        """
        shape, fields = self.rewards.shape, dict[str, Any](changes)
        if "contexts" in fields:
            convert = as_real if self.dataset.context_type == "real" else as_binary
            contexts = convert("contexts", fields["contexts"], self.contexts.shape)
            fields["contexts"] = make_read_only(contexts)
        if "rewards" in fields:
            fields["rewards"] = as_probability_matrix("rewards", fields["rewards"], shape)
        if fields.get("offered") is not None:
            fields["offered"] = as_binary_matrix("offered", fields["offered"], shape)
        if "noise" in fields:
            check_number("noise", fields["noise"], 0, 1)
        if "weights" in fields:
            weights = fields["weights"] = make_read_only(np.array(fields["weights"], dtype=float))
            if weights.shape != shape[:1] or not (np.isfinite(weights) & (weights >= 0)).all():
                raise ValueError(f"weights must be {shape[0]:,} finite, non-negative numbers")
        return replace(self, **fields)

    def offering(self, arms: ArrayLike) -> Self:
        """Copy this state with fewer available arms.

        Args:
            arms: 1 for each arm that may stay available, and 0 for the others.

        Returns:
            A copy in which each row's action mask is intersected with `arms`.

        Raises:
            ValueError: If `arms` is not a binary vector with an entry for each arm.
        """
        mask = as_binary("arms", arms, self.rewards.shape[1:])
        if self.offered is None:  # broadcasting stores only one row
            return replace(self, offered=np.broadcast_to(mask, self.rewards.shape))
        if self.shared_action_mask is not None:
            return replace(self, offered=None).offering(self.shared_action_mask & mask)
        return self.but(offered=self.offered * mask)
