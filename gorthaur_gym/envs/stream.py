"""The random inputs of an episode, sampled in blocks. They depend only on the seed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.matrices import get_dense_rows
from gorthaur_gym.envs.reward_table import as_table
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.source import CompiledBlock, SourceKernels
from gorthaur_gym.envs.world import World

_VECTOR_BLOCK_SAMPLES = 2**15  # over all sub-environments; fits in the CPU cache


def normalize_seed(seed: Any) -> Any:
    """Convert a NumPy integer to `int`, the only type of seed that Gymnasium accepts."""
    return seed.item() if isinstance(seed, np.integer | np.ndarray) else seed


def sample_stream_seed(rng: np.random.Generator) -> int:
    """Return the seed of an environment's next episode."""
    return int(rng.integers(2**63))


class Block(NamedTuple):
    """Consecutive rounds of one phase: each round's dataset row and uniform reward sample."""

    start: int
    world: World
    rows: NDArray[np.intp]
    reward_uniforms: NDArray[np.float64]

    def get_contexts(self) -> NDArray[Any]:
        return self.world.contexts.take(self.rows, axis=0)

    def get_masks(self) -> NDArray[np.int8] | None:
        mask_table = self.world.offered
        return None if mask_table is None else get_dense_rows(mask_table, self.rows)


class Stream:
    """A `RoundSource` whose rounds do not depend on the actions, and an iterator over its blocks.

    The samples do not depend on `block_size`.
    """

    def __init__(self, scenario: Scenario, seed: int, block_size: int | None = None) -> None:
        self.scenario = scenario
        self.seed = seed
        feature_count, arm_count = scenario.dataset.n_features, scenario.dataset.n_arms
        # Bounds a block's memory, and the latency of Ctrl-C in the compiled loop.
        round_cost = feature_count * arm_count + feature_count**2 + 32 * arm_count
        self._block_size = block_size or min(max(2**28 // round_cost, 64), 4096)
        self._rng = np.random.default_rng(seed)
        self._round_index = 0
        self._load_phase()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Block:
        if self._round_index >= self.scenario.round_count:
            raise StopIteration
        if self._round_index == self._phase_stop:
            self._load_phase()
        return self.sample_block(min(self._block_size, self._phase_stop - self._round_index))

    def sample_block(self, size: int) -> Block:
        """Return the next `size` rounds of the current phase, even beyond the horizon."""
        start = self._round_index
        row_uniforms, reward_uniforms = self._sample_uniforms(size)
        if self._row_sequence is not None:
            rows = self._row_sequence.take(np.arange(start, start + size), axis=0, mode="wrap")
        elif self._row_cdf is None:
            rows = self._active_rows[(row_uniforms * len(self._active_rows)).astype(np.intp)]
        else:
            rows = self._active_rows[self._row_cdf.searchsorted(row_uniforms, side="right")]
        self._round_index += size
        return Block(start, self._world, rows, reward_uniforms)

    def get_events(self, round_index: int) -> None:
        return None

    def get_kernels(self) -> SourceKernels:
        from gorthaur_gym.envs import source_kernels as kernels  # loads Numba

        return SourceKernels(kernels.prepare_stream_round, kernels.play_stream_slate)

    def iterate_compiled_blocks(self) -> Iterator[CompiledBlock]:
        from gorthaur_gym.envs.source_kernels import StreamState

        for block in Stream(self.scenario, self.seed):
            start, world, rows, uniforms = block
            masks = np.empty((len(rows), 0)) if world.offered is None else block.get_masks()
            tables = as_table(rows, np.int64), as_table(uniforms), as_table(masks, np.int8)
            state = StreamState(start, *tables, world.reward_table)
            yield CompiledBlock(world, start, start + len(rows), state)

    def iterate_played_rows(
        self, round_count: int, block_size: int
    ) -> Iterator[tuple[World, int, NDArray[Any]]]:
        # Sampling the rows again is cheaper than storing them during the run.
        for start, world, rows, _ in Stream(self.scenario, self.seed, block_size):
            yield world, start, rows[: round_count - start]
            if start + len(rows) >= round_count:
                break

    @cached_property
    def _row_sequence(self) -> NDArray[np.intp] | None:
        return build_row_sequence(self.scenario, self.seed)

    def _sample_uniforms(self, size: int) -> NDArray[np.float64]:
        return self._rng.random((size, 2)).T.copy()

    def _load_phase(self) -> None:
        self._world, self._phase_stop = self.scenario.get_phase(self._round_index)
        self._active_rows = np.flatnonzero(self._world.weights)
        weights = self._world.weights[self._active_rows]
        is_uniform = weights.min() == weights.max()
        self._row_cdf = None if is_uniform else weights.cumsum()[:-1] / weights.sum()


class VectorStream(Stream):
    """One stream per seed: a block's `rows` and `reward_uniforms` have a column for each."""

    def __init__(self, scenario: Scenario, seeds: Sequence[int]) -> None:
        super().__init__(scenario, seeds[0], max(_VECTOR_BLOCK_SAMPLES // len(seeds), 32))
        self._seeds = seeds
        self._rngs = [np.random.default_rng(seed) for seed in seeds]

    @cached_property
    def _row_sequence(self) -> NDArray[np.intp] | None:
        sequences: list[Any] = [build_row_sequence(self.scenario, seed) for seed in self._seeds]
        return None if sequences[0] is None else np.column_stack(sequences)

    def _sample_uniforms(self, size: int) -> NDArray[np.float64]:
        uniforms = np.empty((len(self._rngs), size, 2))
        for rng, output in zip(self._rngs, uniforms, strict=True):
            rng.random(out=output)
        return uniforms.T.copy()


def build_row_sequence(scenario: Scenario, seed: int) -> NDArray[np.intp] | None:
    """Return the row of each round, or None if rows are drawn with replacement."""
    if scenario.evaluation_rows is not None or (rows := scenario.arrival_rows) is None:
        return scenario.evaluation_rows
    if scenario.arrival_order == "shuffle":
        rows = np.random.default_rng([seed, 1]).permutation(rows)
    if scenario.is_interactive:  # rows with too few arms are skipped
        return rows
    return rows[: scenario.horizon + 1].copy()  # the extra row is the final observation
