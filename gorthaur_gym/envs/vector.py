"""The vector environment for rounds that do not depend on the actions."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.datasets.matrices import Matrix, get_dense_rows
from gorthaur_gym.envs.reward_table import BatchLookup
from gorthaur_gym.envs.snapshot import Snapshot, make_single_slate
from gorthaur_gym.envs.stream import Block, VectorStream, sample_stream_seed
from gorthaur_gym.envs.table import RESET_NEEDED_MESSAGE
from gorthaur_gym.envs.vector_base import BaseVectorEnv, StepResult, check_reset_options


class TableVectorEnv(BaseVectorEnv):
    """Sub-environments that run in lockstep.

    The `step` after the last round is an autoreset: it ignores `actions` and returns reward 0, so
    exclude it from metrics.
    """

    _block: Block | None = None
    _is_running = False

    # The current block, unpacked to minimize the cost of `step`.
    _block_offset: int
    _rows: NDArray[np.intp]
    _reward_uniforms: NDArray[np.float64]
    _lookup: BatchLookup
    _contexts: NDArray[Any]
    _mask_table: Matrix | None

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        """Start an episode. Sub-environment i uses the seed `seed + i`, or `seed[i]`."""
        check_reset_options(options)
        stream_seeds = [sample_stream_seed(generator) for generator, _ in self._seed_envs(seed)]
        self._stream = VectorStream(self.scenario, stream_seeds)
        self._load_block(next(self._stream))
        self._is_running = True
        self._last_steps: list[Any] = [(None, 0.0)] * self.num_envs
        self._record_frames(is_reset=self._all_true)
        rows = self._rows[0]
        return self._contexts.take(rows, 0), self._build_round_info(rows)

    def step(self, actions: ArrayLike) -> StepResult:
        if not self._is_running:
            self._get_block()  # raises before the first `reset`
            contexts, info = self.reset()
            terminated, truncated = self._all_false.copy(), self._all_false.copy()
            return contexts, np.zeros(self.num_envs), terminated, truncated, info
        arms, index = self._validate_actions(actions), self._block_offset
        probabilities = self._lookup.get_probabilities(index, arms)
        rewards = (self._reward_uniforms[index] < probabilities).astype(float)
        info = {}
        if self._mask_table is not None:
            is_masked = self._mask_table[self._rows[index], arms] == 0
            rewards[is_masked] = 0.0
            info = {"masked_action": is_masked, "_masked_action": self._all_true.copy()}

        self._block_offset = index + 1
        if self._block_offset == self._block_size:
            self._is_running = False
            block = next(self._stream, None)
            self._is_running = block is not None
            self._load_block(block or self._stream.sample_block(1))
        if self.render_mode:
            self._last_steps = list(zip(arms.tolist(), rewards.tolist(), strict=True))
            self._record_frames(is_reset=self._all_false)
        rows = self._rows[self._block_offset]
        truncated = self._all_false if self._is_running else self._all_true
        if self._mask_table is not None or self._user_ids is not None:
            info |= self._build_round_info(rows)
        return self._contexts.take(rows, 0), rewards, self._all_false.copy(), truncated.copy(), info

    def action_masks(self) -> NDArray[np.int8]:
        """Return the current action mask of each sub-environment."""
        self._get_block()
        if self._mask_table is None:
            return np.ones((self.num_envs, self._arm_count), np.int8)
        return get_dense_rows(self._mask_table, self._rows[self._block_offset])

    def _get_snapshots(self) -> Iterator[Snapshot]:
        block = self._get_block()
        progress = block.world, block.start + self._block_offset, self.horizon
        for row, step in zip(block.rows[self._block_offset], self._last_steps, strict=True):
            yield Snapshot(*progress, row, make_single_slate(*step))

    def _build_round_info(self, rows: NDArray[np.intp]) -> dict[str, Any]:
        info = {}
        if self._mask_table is not None:
            masks = get_dense_rows(self._mask_table, rows)
            info = {"action_mask": masks, "_action_mask": self._all_true.copy()}
        if self._user_ids is not None:
            info |= {"user_id": self._user_ids[rows], "_user_id": self._all_true.copy()}
        return info

    def _get_block(self) -> Block:
        if self._block is None:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)
        return self._block

    def _load_block(self, block: Block) -> None:
        world = block.world
        self._block, self._block_size, self._block_offset = block, len(block.rows), 0
        self._rows, self._reward_uniforms = block.rows, block.reward_uniforms
        self._contexts, self._mask_table = world.contexts, world.offered
        self._lookup = BatchLookup(world.rewards, world.noise, block.rows)
