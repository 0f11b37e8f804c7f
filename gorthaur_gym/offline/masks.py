"""The action masks of a log, stored compactly and expanded for one block of rounds at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.matrices import (
    Matrix,
    as_binary_matrix,
    build_matrix,
    get_dense_rows,
    is_sparse,
    make_read_only,
    scatter_columns,
)

MAX_BLOCK_ELEMENTS = 2**20


def iterate_blocks(round_count: int, elements_per_round: int) -> Iterator[slice]:
    """Yield ranges of rounds whose working arrays have about MAX_BLOCK_ELEMENTS elements."""
    size = max(MAX_BLOCK_ELEMENTS // elements_per_round, 1)
    return (slice(start, min(start + size, round_count)) for start in range(0, round_count, size))


class ArmSets(NamedTuple):
    """A set of arms for each round: the row `set_indices[round]` of the binary `matrix`."""

    matrix: Matrix
    set_indices: NDArray[np.integer]

    @classmethod
    def create(cls, sets: Sequence[Any], set_indices: NDArray[np.integer], arm_count: int) -> Self:
        """Build the sparse matrix from the arm indices of each set."""
        rows, arms = np.repeat(np.arange(len(sets)), list(map(len, sets))), np.concatenate(sets)
        shape = len(sets), arm_count
        matrix = build_matrix(np.ones(len(rows), bool), (rows, arms), shape, dense=False)
        return cls(matrix.astype(np.int8), set_indices)

    def compute_block(self, rounds: slice) -> NDArray[np.int8]:
        return get_dense_rows(self.matrix, self.set_indices[rounds])


@dataclass(frozen=True, eq=False)
class ActionMasks:
    """The intersection of three optional constraints, which are described in `Log`."""

    round_count: int
    arm_count: int
    available: ArmSets | None = None
    unavailable: ArmSets | None = None
    lifetimes: NDArray[np.int64] | None = None

    @classmethod
    def create(
        cls, round_count: int, arm_count: int, available: Any, unavailable: Any, lifetimes: Any
    ) -> Self:
        """Validate and copy the constraints."""
        shape = round_count, arm_count
        return cls(
            *shape,
            _as_arm_sets("available", available, shape),
            _as_arm_sets("unavailable", unavailable, shape),
            None if lifetimes is None else _as_lifetimes(lifetimes, *shape),
        )

    def __bool__(self) -> bool:
        return any(constraint is not None for constraint in self.get_constraints().values())

    def get_constraints(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("available", "unavailable", "lifetimes")}

    def compute_block(self, rounds: slice) -> NDArray[np.int8]:
        """Return a new matrix with the mask of each of the consecutive `rounds`."""
        start, stop, _ = rounds.indices(self.round_count)
        masks = np.ones((stop - start, self.arm_count), np.int8)
        if self.lifetimes is not None:
            masks &= self._count_open_lifetimes(start, stop) > 0
        if self.available is not None:
            masks &= self.available.compute_block(rounds)
        if self.unavailable is not None:
            masks &= 1 - self.unavailable.compute_block(rounds)
        return masks

    def find_available_actions(self, actions: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return whether each of `actions`, a matrix with a row per round, is available."""
        is_available = np.ones(actions.shape, bool)
        for rounds in iterate_blocks(self.round_count, self.arm_count) if self else ():
            masks = self.compute_block(rounds)
            is_available[rounds] = np.take_along_axis(masks, actions[rounds], axis=1)
        return is_available

    @cached_property
    def available_counts(self) -> NDArray[np.intp]:
        """For each round, its number of available arms."""
        counts = np.full(self.round_count, self.arm_count)
        for rounds in iterate_blocks(self.round_count, self.arm_count) if self else ():
            counts[rounds] = self.compute_block(rounds).sum(axis=1)
        return counts

    @cached_property
    def is_ever_available(self) -> NDArray[np.bool_]:
        """For each arm, whether it is available in some round."""
        is_available = np.full(self.arm_count, not self)
        for rounds in iterate_blocks(self.round_count, self.arm_count) if self else ():
            is_available |= self.compute_block(rounds).any(axis=0)
        return is_available

    def slice_rounds(self, start: int, stop: int) -> Self:
        available, unavailable = (
            sets and ArmSets(sets.matrix, sets.set_indices[start:stop])
            for sets in (self.available, self.unavailable)
        )
        lifetimes = self.lifetimes
        if lifetimes is not None:
            lifetimes = np.c_[lifetimes[:, 0], lifetimes[:, 1:].clip(start, stop) - start]
        return type(self)(stop - start, self.arm_count, available, unavailable, lifetimes)

    def renumber_arms(self, new_indices: NDArray[np.intp], arm_count: int) -> Self:
        """Return the masks for `arm_count` arms, of which arm i becomes `new_indices[i]`."""
        available, unavailable = (
            sets and ArmSets(scatter_columns(sets.matrix, new_indices, arm_count), sets.set_indices)
            for sets in (self.available, self.unavailable)
        )
        lifetimes = self.lifetimes
        if lifetimes is not None:
            lifetimes = np.c_[new_indices[lifetimes[:, 0]], lifetimes[:, 1:]]
        return type(self)(self.round_count, arm_count, available, unavailable, lifetimes)

    @cached_property
    def _lifetime_events(self) -> list[tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]]]:
        """For the starts and the stops: a sign, sorted (arm, round) keys, and events by round."""
        assert self.lifetimes is not None
        arms, events = self.lifetimes[:, 0], []
        for sign, rounds in (1, self.lifetimes[:, 1]), (-1, self.lifetimes[:, 2]):
            keys, order = np.sort(arms * (self.round_count + 1) + rounds), rounds.argsort()
            events.append((sign, keys, rounds[order], arms[order]))
        return events

    def _count_open_lifetimes(self, start: int, stop: int) -> NDArray[np.int32]:
        changes = np.zeros((stop - start, self.arm_count), np.int32)
        start_keys = np.arange(self.arm_count) * (self.round_count + 1) + start
        for sign, keys, rounds, arms in self._lifetime_events:
            # The starts and stops of all lower arms cancel out.
            changes[0] += sign * keys.searchsorted(start_keys, side="right")
            in_block = slice(*rounds.searchsorted([start + 1, stop]))
            np.add.at(changes, (rounds[in_block] - start, arms[in_block]), sign)
        return changes.cumsum(axis=0, out=changes) if changes[1:].any() else changes[:1]


def _as_arm_sets(name: str, values: Any, shape: tuple[int, int]) -> ArmSets | None:
    if values is None:
        return None
    matrix, set_indices = values if isinstance(values, ArmSets) else (values, np.arange(shape[0]))
    if len(set_indices) != shape[0]:
        raise ValueError(f"{name} must have {shape[0]:,} rounds, not {len(set_indices):,}")
    set_count = matrix.shape[0] if isinstance(values, ArmSets) else shape[0]
    matrix = as_binary_matrix(name, matrix, (set_count, shape[1]))
    matrix = matrix.astype(np.int8) if is_sparse(matrix) else matrix
    return ArmSets(matrix, make_read_only(np.array(set_indices)))


def _as_lifetimes(values: Any, round_count: int, arm_count: int) -> NDArray[np.int64]:
    table = np.asarray(values)
    if table.ndim != 2 or table.shape[1] != 3 or table.dtype.kind not in "iu":
        raise ValueError(
            "lifetimes must have integer rows (arm, start round, stop round), "
            f"not {table.dtype} values of shape {table.shape}"
        )
    arms, starts, stops = table.astype(np.int64).T
    if (is_invalid := (arms < 0) | (arms >= arm_count) | (starts < 0) | (stops < starts)).any():
        raise ValueError(
            f"lifetimes needs 0 <= arm < {arm_count} and 0 <= start <= stop, "
            f"but has the row {table[is_invalid.argmax()].tolist()}"
        )
    return make_read_only(np.c_[arms, starts.clip(max=round_count), stops.clip(max=round_count)])
