"""One run under an interactive `Protocol`: the Python interface of `session_kernels`."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.compiled import PinnedStruct, compile_for_python, kernel, load_struct
from gorthaur_gym.core.events import Events
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.matrices import is_sparse
from gorthaur_gym.envs import session_kernels as kernels
from gorthaur_gym.envs.release_mask import ReleaseMask
from gorthaur_gym.envs.reward_table import as_table
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.session_kernels import Phase, SessionState
from gorthaur_gym.envs.snapshot import Snapshot
from gorthaur_gym.envs.source import CompiledBlock, SourceKernels
from gorthaur_gym.envs.source_kernels import Arrival
from gorthaur_gym.envs.stream import build_row_sequence
from gorthaur_gym.envs.world import World

type PhaseCache = dict[int, tuple[World, int]]  # `Scenario.get_phase` by the phase's first round
_BLOCK_SLOTS = 1024  # bounds the latency of Ctrl-C in the compiled loop


class Session:
    """A `RoundSource` whose rounds depend on the actions. Compiled code finds it at `address`."""

    def __init__(self, scenario: Scenario, seed: int, phases: PhaseCache | None = None) -> None:
        dataset, protocol = scenario.arrival_dataset, scenario.protocol
        fatigue = protocol.fatigue
        self.scenario, self.seed, self._phases = scenario, seed, phases
        self.slate_size = protocol.slate_size
        slot_count = scenario.round_count * self.slate_size if scenario.masks_shown_arms else 0
        categories = dataset.arm_categories if fatigue else np.empty((dataset.n_arms, 0))
        row_sequence = build_row_sequence(scenario, seed)
        self._arrays: dict[str, Any] = {
            "counters": np.zeros(kernels.COUNTER_COUNT, np.int64),
            "mask": np.zeros(dataset.n_arms, np.int8),
            "window": np.zeros(fatigue.window if fatigue else 1, np.int64),
            "category_counts": np.zeros(categories.shape[1], np.int64),
            "last_slots": np.zeros(dataset.n_rows, np.int64),
            "rows": np.zeros(scenario.round_count, np.int64),
            "shown_arms": np.zeros(slot_count, np.int32),
            "previous_slots": np.zeros(slot_count, np.int64),
            "slate": np.zeros(self.slate_size, np.int32),
            "slot_rewards": np.zeros(self.slate_size),
            "examined": np.zeros(self.slate_size, bool),
        }
        self._tables = {
            "examination_probabilities": (protocol.compute_examination_probabilities(), float),
            "categories": (categories, np.int8),
            "user_indices": (dataset.user_indices, np.int64),
            "row_sequence": (() if row_sequence is None else row_sequence, np.int64),
        }
        self.phase_stop = 0
        self.load_phase()

    @cached_property
    def state(self) -> SessionState:
        protocol = self.scenario.protocol
        return SessionState(
            seed=int(self.seed),
            horizon=self.scenario.round_count,
            allow_repeats=not self.scenario.masks_shown_arms,
            episode_length=int(protocol.episode_length or 1),
            is_cascade=protocol.is_cascade,
            max_repeats=int(protocol.fatigue.max_repeats) if protocol.fatigue else 0,
            phase=_build_phase(self.world, self._is_exhausted),
            **{name: as_table(*table) for name, table in self._tables.items()},
            # Process pools may deliver unpickled arrays read-only.
            **{name: np.require(array, requirements="W") for name, array in self._arrays.items()},
        )

    @cached_property
    def _pinned_state(self) -> PinnedStruct:
        self._arrays = {name: getattr(self.state, name) for name in self._arrays}
        self._is_exhausted = self.state.phase.is_exhausted
        pinned_state = PinnedStruct(self.state)
        assert pinned_state.type == SESSION_TYPE
        return pinned_state

    @property
    def address(self) -> int:
        return self._pinned_state.address

    @property
    def round_index(self) -> int:
        return self._arrays["counters"].item(kernels.ROUND)

    def get_counter(self, index: int) -> int:
        return self._arrays["counters"].item(index)

    def load_phase(self) -> None:
        """Switch to the `World` of the next round, if the current phase is over."""
        if self.phase_stop <= self.round_index < self.scenario.round_count:
            phases = {} if self._phases is None else self._phases
            if self.round_index not in phases:
                phases[self.round_index] = self.scenario.get_phase(self.round_index)
            self.world, self.phase_stop = phases[self.round_index]
            self._is_exhausted = np.zeros(self.world.dataset.n_rows, bool)
            self._arrays["counters"][kernels.EXHAUSTED_ROWS] = 0
            vars(self).pop("state", None)
            vars(self).pop("_pinned_state", None)

    def prepare_round(self) -> int:
        """Return the row of the next round, or -1 if the run is complete."""
        self.load_phase()
        return _get_entry_point(_prepare_round)(self.address)

    def prepare_first_round(self) -> int:
        if (row := self.prepare_round()) < 0:
            raise ValueError(f"no user has the slate_size={self.slate_size} available arms")
        return row

    def skip_user(self) -> int:
        """End the current episode, and return the next user's row, or -1."""
        return _get_entry_point(_skip_user)(self.address)

    def play_slate(self, arms: ArrayLike) -> float:
        """Complete the prepared round with valid arm indices, and return the click count."""
        address = self.address
        self._arrays["slate"][:] = arms
        return _get_entry_point(_play_stored_slate)(address)

    def get_kernels(self) -> SourceKernels:
        return SourceKernels(_prepare_arrival, _play_slate)

    def iterate_compiled_blocks(self) -> Iterator[CompiledBlock]:
        while True:  # the last block's `Arrival` reports that the run is complete
            self.load_phase()
            start = self.round_index
            stop = min(start + _BLOCK_SLOTS // self.slate_size, self.phase_stop)
            yield CompiledBlock(self.world, start, max(stop, start + 1), self.address)

    def iterate_played_rows(
        self, round_count: int, block_size: int
    ) -> Iterator[tuple[World, int, NDArray[Any]]]:
        phase_starts = [start for start in self.scenario.phase_starts if start < round_count]
        for phase_start, stop in pairwise([*phase_starts, round_count]):
            world, _ = self.scenario.get_phase(phase_start)
            for start in range(phase_start, stop, block_size):
                yield world, start, self._arrays["rows"][start : min(start + block_size, stop)]

    def get_events(self, round_index: int) -> Events | None:
        return None

    def get_context(self, row: int) -> NDArray[Any]:
        context = self.world.contexts[row]
        if self.scenario.protocol.fatigue:
            return np.concatenate([context, self._arrays["category_counts"]], dtype=np.float32)
        return context.copy()

    def get_last_slots(self, name: str) -> NDArray[Any]:
        """Return a copy of the last step's "slate", "slot_rewards" or "examined"."""
        return self._arrays[name].copy()

    def get_snapshot(self, row: int, mask: NDArray[np.int8], has_last_step: bool) -> Snapshot:
        arms, rewards = (self._arrays[name].tolist() for name in ("slate", "slot_rewards"))
        last_slate = tuple(zip(arms, rewards, strict=True)) if has_last_step else ()
        progress = self.world, self.round_index, self.scenario.round_count
        fatigue_observation = self.get_context(row) if self.scenario.protocol.fatigue else None
        return Snapshot(*progress, row, last_slate, mask, fatigue_observation)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("state", "_pinned_state")}


def _build_phase(world: World, is_exhausted: NDArray[np.bool_]) -> Phase:
    masks: Any = world.offered
    timestamps: Any = (), ()
    if isinstance(masks, ReleaseMask):
        masks, timestamps = masks.base, (masks.row_timestamps, masks.arm_timestamps)
    dense_masks, mask_starts, mask_arms = np.ones((1, world.dataset.n_arms)), (), ()
    if is_sparse(masks):
        masks = masks.tocsr()
        dense_masks, mask_starts, mask_arms = dense_masks[:0], masks.indptr, masks.indices
    elif masks is not None:
        dense_masks = masks if masks.strides[0] else masks[:1]
    active_rows = np.flatnonzero(world.weights)
    weights = world.weights[active_rows]
    return Phase(
        as_table(active_rows, np.int64),
        as_table(weights.cumsum()[:-1] / weights.sum(), float),
        world.reward_table,
        as_table(dense_masks, np.int8),
        as_table(mask_starts, np.int64),
        as_table(mask_arms, np.int32),
        as_table(timestamps[0], float),
        as_table(timestamps[1], float),
        np.require(is_exhausted, requirements="W"),
    )


# The type does not depend on the dataset or the protocol, so any session serves as an example.
SESSION_TYPE = numba.typeof(Session(Scenario(Dataset(None, [[1.0]]), 1), 0).state)


@kernel
def _prepare_arrival(address: int, round_index: int) -> Arrival:
    session = load_struct(address, SESSION_TYPE)
    row, counters = kernels.prepare_round(session), session.counters
    is_first, was_terminated = counters[kernels.STEP] == 0, counters[kernels.IS_TERMINATED] != 0
    return Arrival(row, session.mask, session.category_counts, is_first, was_terminated)


@kernel
def _play_slate(address: int, round_index: int, arms: Any, rewards: Any, examined: Any) -> None:
    kernels.play_slate(load_struct(address, SESSION_TYPE), arms, rewards, examined)


def _prepare_round(address: int) -> int:
    return kernels.prepare_round(load_struct(address, SESSION_TYPE))


def _skip_user(address: int) -> int:
    session = load_struct(address, SESSION_TYPE)
    kernels.start_episode(session)
    return session.counters[kernels.ROW]


def _play_stored_slate(address: int) -> float:
    return kernels.play_stored_slate(load_struct(address, SESSION_TYPE))


@cache
def _get_entry_point(function: Any) -> Any:
    return compile_for_python(function, (numba.int64,)).overloads[numba.int64,].entry_point
