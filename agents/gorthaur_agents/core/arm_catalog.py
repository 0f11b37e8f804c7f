"""The growth of a problem's arms, with spare capacity that amortizes its cost."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gorthaur_gym.core.agent import Problem, as_arm_matrix

_MATRIX_NAMES = "arm_features", "arm_categories"
_GROWTH_DIVISOR = 8  # spare arms cost time in every round, so the capacity grows by only 1/8


def grow_capacity(capacity: int, arm_count: int) -> int:
    """Return the capacity that replaces `capacity`, which `arm_count` exceeds."""
    return max(arm_count, capacity + capacity // _GROWTH_DIVISOR)


def make_new_arms(
    problem: Problem, count: int, names: Sequence[str] | None, matrices: dict[str, Any]
) -> Problem:
    """Validate the arguments of `add_arms`, and return a problem that has only the new arms."""
    if names is not None and (isinstance(names, str) or len(names) != count):
        raise ValueError(f"names must list one name for each of the {count} new arms")
    arm_names = () if names is None else tuple(names)
    name_counts = Counter(filter(None, map(str, arm_names)))
    name_counts.update(name_counts.keys() & map(str, problem.arm_names) if name_counts else ())
    if duplicates := [name for name, occurrences in name_counts.items() if occurrences > 1]:
        raise ValueError(f"names would give two arms the name {duplicates[0]!r}")
    new_rows: dict[str, Any] = {}
    for name, values in matrices.items():
        if (old_rows := getattr(problem, name)) is None:
            if values is not None:
                raise ValueError(f"{name} was given, but the agent's problem has none")
            continue
        shape = count, old_rows.shape[1]
        new_rows[name] = np.zeros(shape) if values is None else as_arm_matrix(name, values, count)
        if new_rows[name].shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {new_rows[name].shape}")
    return Problem(problem.n_features, count, arm_names=arm_names, **new_rows)


def pad_arms(problem: Problem, capacity: int) -> Problem:
    """Return `problem` with `capacity` arms. The matrices are copies with rows of zeros added."""
    padding = (0, capacity - problem.n_arms), (0, 0)
    matrices = {name: np.pad(rows, padding) for name, rows in get_arm_matrices(problem).items()}
    return _replace_fields(problem, n_arms=capacity, **matrices)


def append_arms(problem: Problem, new_arms: Problem, padded_problem: Problem) -> Problem:
    """Write `new_arms` into the spare rows of `padded_problem`, and return `problem` with them."""
    arm_count, matrices = problem.n_arms + new_arms.n_arms, {}
    for name, rows in get_arm_matrices(padded_problem).items():
        rows[problem.n_arms : arm_count] = getattr(new_arms, name)
        matrices[name] = rows[:arm_count]
    names: tuple[str, ...] = ()
    if problem.arm_names or any(new_arms.arm_names):
        names = tuple(problem.arm_names or [""] * problem.n_arms)
        names += tuple(new_arms.arm_names or [""] * new_arms.n_arms)
    return _replace_fields(problem, n_arms=arm_count, arm_names=names, **matrices)


def get_arm_matrices(problem: Problem) -> dict[str, Any]:
    """Return those of `arm_features` and `arm_categories` that `problem` has, by name."""
    return {name: rows for name in _MATRIX_NAMES if (rows := getattr(problem, name)) is not None}


def _replace_fields(problem: Problem, **changes: Any) -> Problem:
    """Like `dataclasses.replace`, without its validation, which copies the matrices."""
    result = copy.copy(problem)
    vars(result).update(changes)
    return result
