"""Logged bandit feedback as validated, read-only arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.agent import Problem, as_arm_matrix
from gorthaur_gym.core.fields import IntegerRange, validate_fields
from gorthaur_gym.core.user_ids import NO_USER, hash_user_id
from gorthaur_gym.core.validation import check_count, check_flag
from gorthaur_gym.datasets.matrices import (
    Array,
    as_context_matrix,
    get_context_type,
    make_read_only,
)
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.masks import ActionMasks, iterate_blocks
from gorthaur_gym.offline.support import SupportViolations
from gorthaur_gym.situations import Ontology

MAX_ARMS = 100_000
MAX_SLATE_SIZE = 100
MIN_PROPENSITY = 1e-12  # keeps the squared weight, 1 / propensity², far from overflow
_MAX_RANDOMIZED_PROPENSITY = 1 - 1e-9  # above this, the remainder is a rounding error
_ROUNDING_TOLERANCE = 0.01  # of propensities that were exported with few digits
NO_ACTION = -1  # pads a slate that is shorter than the longest
_ARRAY_FIELDS = ("contexts", "actions", "rewards", "propensities", "user_hashes")
ARM_FIELDS = ("arm_features", "arm_categories")
_PROBLEM_FIELDS = (
    *("n_arms", "ontology", "context_type", "slate_size", "arm_names", "feature_names"),
    *ARM_FIELDS,
)


@dataclass(frozen=True, eq=False)
class Log:
    """Rounds of a logging policy in chronological order, with the agents' arm and feature indices.

    The arrays are read-only copies of the arguments. For slates, `actions`, `rewards` and
    `propensities` are matrices with a column per position. The actions of a short slate are
    padded with −1, and the rewards and propensities of those slots are ignored.

    Args:
        contexts: An n×d matrix of finite numbers, or None for one constant feature.
        actions: The arm selected in each round, from 0 to `n_arms` − 1.
        rewards: The reward of each action, in [0, 1]; 0 for a slot that was not examined.
        propensities: The logging policy's probability of each action, given the earlier slots.
        n_arms: The number of arms, k.
        marginal: Whether a propensity is instead the probability of the arm in its position.
        positions: For a log of single slots from larger slates, the position of each, from 0.
            Its propensities are marginal.
        available: A dense or sparse n×k binary matrix of the only arms that each round allows.
        unavailable: Likewise, the arms that each round excludes.
        lifetimes: Rows (arm, start, stop). An arm is available only in the rounds from `start` to
            `stop` − 1 of any of its rows.
        ontology: The ontology of the features, for agents that compare situations.
        context_type: "binary" or "real". Default: "binary" if `contexts` has only 0 and 1.
        user_ids: An integer or a string for each round, or None for a guest. Intervals allow for
            the correlation of a user's rounds, and agents with `uses_user_id` receive the ids.
        arm_features: A real matrix with a row for each arm.
        arm_categories: A binary matrix with a row for each arm.
        arm_names: The name of each arm, by which a trained agent's arms are matched.
        feature_names: The name of each feature, by which a trained agent's features are matched.

    Raises:
        ValueError: If an array has another shape or a value out of range, or if an action is
            unavailable or occurs twice in its slate.

    >>> len(Log([[0], [1]], actions=[2, 0], rewards=[1, 0], propensities=[0.5, 0.2], n_arms=3))
    2
    """

    contexts: Array
    actions: Array
    rewards: Array
    propensities: Array
    _: KW_ONLY
    n_arms: Annotated[int, IntegerRange(1, MAX_ARMS)]
    marginal: bool = False
    positions: Array = None
    available: ArrayLike | None = None
    unavailable: ArrayLike | None = None
    lifetimes: ArrayLike | None = None
    ontology: Ontology | None = None
    context_type: str | None = None
    user_ids: Array = None
    arm_features: ArrayLike | None = None
    arm_categories: ArrayLike | None = None
    arm_names: Sequence[str] = ()
    feature_names: Sequence[str] = ()
    slate_size: int = field(init=False)
    masks: ActionMasks = field(init=False, repr=False)
    user_hashes: NDArray[np.int64] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        validate_fields(self)
        check_flag("marginal", self.marginal)
        shape = np.shape(self.actions)
        if len(shape) not in (1, 2):
            raise ValueError(f"actions must be a vector or a matrix, not of shape {shape}")
        check_count("the number of logged rounds", round_count := shape[0])
        user_ids = None if self.user_ids is None else _copy_user_ids(self.user_ids, round_count)
        min_action = NO_ACTION if len(shape) == 2 else 0
        actions = _copy_indices("actions", self.actions, shape, min_action, self.n_arms)
        is_padding = actions == NO_ACTION
        arrays: tuple[NDArray[Any], ...] = (
            _copy_contexts(self.contexts, round_count, self.context_type),
            actions,
            _copy_numbers("rewards", self.rewards, shape, 0, 1, is_padding, 0),
            _copy_numbers("propensities", self.propensities, shape, MIN_PROPENSITY, 1, is_padding),
            _hash_user_ids(user_ids, round_count),
        )
        vars(self).update(zip(_ARRAY_FIELDS, map(make_read_only, arrays), strict=True))
        vars(self).update(user_ids=user_ids, context_type=get_context_type(self.contexts))
        for name in ARM_FIELDS:
            if (values := getattr(self, name)) is not None:
                vars(self)[name] = make_read_only(as_arm_matrix(name, values, self.n_arms))
        self._initialize_slates()
        self._initialize_masks()

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def n_features(self) -> int:
        """The number of features of a context."""
        return self.contexts.shape[1]

    def get_slots(self, name: str) -> NDArray[Any]:
        """Return "actions", "rewards" or "propensities" with a column for each logged slot.

        @private
        """
        return getattr(self, name).reshape(len(self), -1)

    def locate_position(self, position: int, rounds: slice = slice(None)) -> tuple[Any, int]:
        """Return the index of the slots at `position`, for an array [round in `rounds`, slot].

        @private
        """
        if self.positions is not None:
            return self.positions[rounds] == position, 0
        return self.slate_sizes[rounds] > position if self.has_short_slates else slice(
            None
        ), position

    @cached_property
    def is_logged(self) -> NDArray[np.bool_]:
        """For each round and slot, whether it is not padding.

        @private
        """
        return self.get_slots("actions") != NO_ACTION

    @cached_property
    def has_short_slates(self) -> bool:
        """Whether the slates differ in size."""
        return not self.is_logged.all()

    @cached_property
    def slate_sizes(self) -> NDArray[np.int64]:
        """The size of each round's slate."""
        if self.has_short_slates:
            return self.is_logged.sum(axis=1)
        return np.full(len(self), self.slate_size)

    @cached_property
    def user_codes(self) -> NDArray[np.intp]:
        """An index for each round's user. A round without a user id has its own. @private"""
        codes = np.unique_inverse(self.user_hashes).inverse_indices
        return np.where(self.user_hashes == NO_USER, len(self) + np.arange(len(self)), codes)

    @cached_property
    def propensity_floor(self) -> float:
        """The lowest positive propensity that the log shows, or implies for the other arms.

        @private
        """
        # The arms that were not selected share the remaining probability.
        first = self.get_slots("propensities")[:, 0]
        has_remainder = (first < _MAX_RANDOMIZED_PROPENSITY) & (self.masks.available_counts > 1)
        shares = (1 - first[has_remainder]) / (self.masks.available_counts[has_remainder] - 1)
        return float(shares.min(initial=self.propensities.min()))

    @cached_property
    def min_propensities(self) -> Floats:
        """Each arm's lowest logged propensity, or infinity if nothing is known about it.

        @private
        """
        minima, is_logged = np.full(self.n_arms, np.inf), self.is_logged.ravel()
        np.minimum.at(minima, self.actions.ravel()[is_logged], self.propensities.ravel()[is_logged])
        # If no action had more than an equal share, the arms that were never logged had theirs.
        shares = self.get_slots("propensities")[:, 0] * self.masks.available_counts
        if shares.max() <= 1 + _ROUNDING_TOLERANCE:
            minima[np.isinf(minima)] = self.propensities.min()
        return make_read_only(minima)

    @cached_property
    def support_violations(self) -> list[SupportViolations]:
        """The unobserved actions, and those among them that are unsupported; each if there are any.

        An arm's propensity may be lower where it is absent than where it was logged. Its absence
        shows a propensity of 0 only if `propensity_floor` cannot explain it.

        @private
        """
        width = self.actions.size // len(self)
        rounds_by_arm = [slots // width for slots in self.group_slots_by_arm()]
        candidates = (
            SupportViolations(self.contexts, rounds_by_arm, minima, self.masks)
            for minima in (self.min_propensities, np.full(self.n_arms, self.propensity_floor))
        )
        return list(takewhile(bool, candidates))

    def group_slots_by_arm(self) -> list[NDArray[np.intp]]:
        """Return, for each arm, its ascending indices in the flattened `actions`. @private"""
        ends = np.bincount(self.actions.ravel() - NO_ACTION, minlength=self.n_arms + 1).cumsum()
        return np.split(np.argsort(self.actions, axis=None, kind="stable"), ends[:-1])[1:]

    def iterate_blocks(self) -> Iterator[slice]:
        """Yield ranges of rounds that bound the size of a per-arm and per-feature working array.

        @private
        """
        return iterate_blocks(len(self), self.slate_size * self.n_arms + self.n_features)

    def build_problem(self, horizon: int) -> Problem:
        """Return the problem with which to reset an agent for this log.

        Args:
            horizon: The number of rounds that the agent should expect.

        Returns:
            The problem, with the log's arms, features and slate size.
        """
        options = {name: getattr(self, name) for name in _PROBLEM_FIELDS}
        return Problem(self.n_features, horizon=horizon, **options)

    def slice_rows(self, start: int, stop: int | None = None) -> Self:
        """Return the log of the non-empty range of rounds from `start` to `stop`.

        Args:
            start: The index of the first round.
            stop: The index after the last round. Default: the end of the log.

        Returns:
            A log with the same arms and features.
        """
        # The constructor would copy the arrays, which are read-only and can be shared.
        subset = object.__new__(type(self))
        vars(subset).update({each.name: getattr(self, each.name) for each in fields(self)})
        for name in (*_ARRAY_FIELDS, "user_ids", "positions"):
            if (values := getattr(self, name)) is not None:
                vars(subset)[name] = values[start:stop]
        if self.has_short_slates:  # the subset may lack the last positions
            vars(subset)["slate_size"] = size = int(self.slate_sizes[start:stop].max())
            for name in ("actions", "rewards", "propensities"):
                vars(subset)[name] = make_read_only(getattr(subset, name)[:, :size].copy())
        masks = self.masks.slice_rounds(start, start + len(subset))
        vars(subset).update(masks.get_constraints(), masks=masks)
        return subset

    def _initialize_slates(self) -> None:
        slate_size = self.actions.size // len(self)
        if self.positions is not None:
            if slate_size > 1:
                raise ValueError("positions is for a log with one action per round")
            positions = _copy_indices("positions", self.positions, (len(self),), 0, MAX_SLATE_SIZE)
            vars(self).update(positions=make_read_only(positions), marginal=True)
            slate_size = int(positions.max()) + 1
        check_count("the slate size", slate_size, 1, min(self.n_arms, MAX_SLATE_SIZE))
        vars(self)["slate_size"] = slate_size
        has_gap = ~self.is_logged[:, 0] | (self.is_logged[:, 1:] > self.is_logged[:, :-1]).any(
            axis=1
        )
        if has_gap.any():
            raise ValueError(f"the slate in row {has_gap.argmax()} has −1 before its end")
        if not self.is_logged[:, -1].any():
            raise ValueError("the last column of actions is −1 in every row; remove it")
        actions = np.sort(self.get_slots("actions"))
        if (is_repeated := (np.diff(actions) == 0) & (actions[:, 1:] != NO_ACTION)).any():
            raise ValueError(f"the slate in row {is_repeated.any(axis=1).argmax()} repeats an arm")

    def _initialize_masks(self) -> None:
        constraints = self.available, self.unavailable, self.lifetimes
        masks = ActionMasks.create(len(self), self.n_arms, *constraints)
        vars(self).update(masks.get_constraints(), masks=masks)
        is_available = masks.find_available_actions(self.get_slots("actions"))
        is_valid = is_available.all(axis=1, where=self.is_logged)
        if not is_valid.all():
            raise ValueError(f"row {is_valid.argmin()} has an action that is not available in it")
        if (
            self.positions is not None
            and (counts := masks.available_counts).min() < self.slate_size
        ):
            raise ValueError(
                f"row {counts.argmin()} has {counts.min()} available arms, "
                f"fewer than the slate size of {self.slate_size}"
            )


def _copy_numbers(
    name: str,
    values: Any,
    shape: tuple[int, ...],
    low: float,
    high: float,
    is_padding: NDArray[np.bool_] | bool = False,
    padding: float = 1,
) -> Floats:
    array = np.array(values, dtype=float, order="C")
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    np.copyto(array, padding, where=is_padding)
    if len(invalid_indices := np.argwhere(~((array >= low) & (array <= high)))):
        index = tuple(invalid_indices[0])
        raise ValueError(
            f"{name} must be in [{low:g}, {high:g}], but row {index[0]} has {array[index]:g}"
        )
    return array


def _copy_indices(
    name: str, values: Any, shape: tuple[int, ...], start: int, stop: int
) -> NDArray[np.intp]:
    array = _copy_numbers(name, values, shape, start, stop - 1)
    if (array % 1).any():
        raise ValueError(f"{name} must be integers, not {array[array % 1 > 0][0]:g}")
    return array.astype(np.intp)


def _copy_user_ids(values: Any, row_count: int) -> NDArray[np.object_]:
    user_ids = np.array(values, dtype=object)
    if user_ids.shape != (row_count,):
        raise ValueError(f"user_ids must have shape ({row_count},), not {user_ids.shape}")
    return make_read_only(user_ids)


def _hash_user_ids(user_ids: NDArray[np.object_] | None, row_count: int) -> NDArray[np.int64]:
    if user_ids is None:
        return np.full(row_count, NO_USER, np.int64)
    return np.fromiter(map(hash_user_id, user_ids), np.int64, row_count)


def _copy_contexts(contexts: Any, row_count: int, context_type: str | None) -> NDArray[Any]:
    # For an `int8` array, this is faster than `copy=True`, which builds temporary masks.
    matrix = as_context_matrix(contexts, row_count, context_type, copy=False)
    is_shared = isinstance(contexts, np.ndarray) and np.may_share_memory(matrix, contexts)
    return matrix.copy() if is_shared else matrix
