"""Concept drift: abrupt, gradual or periodic permutations of the arms' rewards."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.fields import IntegerRange
from gorthaur_gym.core.validation import check_number
from gorthaur_gym.datasets.matrices import Matrix, is_sparse
from gorthaur_gym.envs.drifts.base import ValidatedDrift
from gorthaur_gym.envs.drifts.selection import Selection, build_arm_mask, normalize_selection
from gorthaur_gym.envs.drifts.timing import MAX_STEPS, TransitionDrift
from gorthaur_gym.envs.world import World


@dataclass(frozen=True, kw_only=True)
class _RewardPermutation(ValidatedDrift):
    """A random cyclic permutation of `arms`, in which each takes its successor's rewards."""

    arms: Selection | None = None
    seed: Annotated[int, IntegerRange(0)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arms is not None:
            vars(self)["arms"] = normalize_selection("arms", self.arms)

    def _interpolate_rewards(self, world: World, progress: float) -> World:
        """Interpolate from the original rewards (`progress` 0) to the permuted ones (1)."""
        dataset = world.dataset
        cycle = np.random.default_rng(self.seed).permutation(dataset.n_arms)
        if self.arms is not None:
            cycle = cycle[build_arm_mask(self.arms, dataset)[cycle]]
        if len(cycle) < 2:
            raise ValueError(f"{type(self).__name__} requires at least two arms, not {len(cycle)}")
        if progress == 0:
            return world
        if dataset.offered is None:
            source_arms = np.arange(dataset.n_arms)
            source_arms[cycle] = np.roll(cycle, -1)
            permuted = world.rewards[:, source_arms]
        else:
            permuted = _permute_available_rewards(world.rewards, dataset.offered, cycle)
        return world.but(rewards=(1 - progress) * world.rewards + progress * permuted)


@dataclass(frozen=True)
class RewardShift(_RewardPermutation, TransitionDrift):
    """Permute the arms' rewards permanently, at `at` or gradually up to `until`.

    Each row keeps its set of reward probabilities, so the problem is equally hard, but an agent's
    estimates become invalid. Each arm takes the rewards of the next in a random cycle. With action
    masks, only a row's available arms are permuted.

    Args:
        arms: The indices or names of the permuted arms. Default: all.
        seed: The seed of the permutation, independent of the run's seed.
    """

    def apply(self, world: World, time: float) -> World:
        return self._interpolate_rewards(world, self.get_progress(time))


@dataclass(frozen=True)
class RewardCycle(_RewardPermutation):
    """Alternate between the original rewards and the permutation of `RewardShift`.

    Args:
        period: The length of a full cycle, as a fraction of the horizon.
        steps: The steps per half cycle: 1 gives a square wave, more approach a triangle wave.
        arms: The indices or names of the permuted arms. Default: all.
        seed: The seed of the permutation, independent of the run's seed.
    """

    period: float = 0.5
    steps: Annotated[int, IntegerRange(1, MAX_STEPS // 2)] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("period", self.period, 2 * self.steps / MAX_STEPS, 2)

    def changes(self) -> Sequence[float]:
        stride = self.period / (2 * self.steps)
        return [step * stride for step in range(1, math.ceil(1 / stride - 1e-9))]

    def marks(self) -> Sequence[float]:
        return self.changes()[self.steps - 1 :: self.steps]

    def apply(self, world: World, time: float) -> World:
        step = bisect_right(self.changes(), time) % (2 * self.steps)
        return self._interpolate_rewards(world, 1 - abs(step - self.steps) / self.steps)


def _permute_available_rewards(
    rewards: Matrix, action_masks: Matrix, cycle: NDArray[Any]
) -> Matrix:
    """Apply `cycle` in each row to the available arms only; the others' rewards are unknown."""
    from scipy.sparse import csr_array

    masks = csr_array(action_masks[:, cycle]).sorted_indices()
    if not masks.nnz:
        return rewards
    entry_counts = np.diff(masks.indptr)
    entries = np.arange(len(entry_counts)).repeat(entry_counts), cycle[masks.indices]
    # Each entry takes the next one's value, and the last of a row takes the first's.
    source_indices = np.arange(1, masks.nnz + 1)
    source_indices[masks.indptr[1:][entry_counts > 0] - 1] = masks.indptr[:-1][entry_counts > 0]
    old_values = rewards[entries]
    new_values = old_values[source_indices]
    if is_sparse(rewards):
        old, new = (csr_array((v, entries), rewards.shape) for v in (old_values, new_values))
        return rewards - old + new
    permuted = rewards.copy()
    permuted[entries] = new_values
    return permuted
