"""Identification and parsing of a log's columns, by their role."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from gorthaur_gym.core.validation import check_count
from gorthaur_gym.datasets.names import format_names
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.log import MAX_ARMS, MIN_PROPENSITY, NO_ACTION
from gorthaur_gym.offline.masks import ActionMasks, iterate_blocks
from gorthaur_gym.tabular.columns import (
    check_similar_ids,
    factorize_column,
    factorize_ids,
    parse_distinct_numbers,
    parse_numbers,
    raise_for_rows,
)
from gorthaur_gym.tabular.text import is_missing_marker, normalize_name
from gorthaur_gym.tabular.time_columns import find_clock_column, find_time_column

OUTCOME_ROLES = ("action", "reward", "propensity")
TIME_ROLES = ("time", "time of day")

_DEFAULT_COLUMN_NAMES = {
    "action": ("action", "arm", "item", "item_id"),
    "reward": ("reward", "click", "clicked"),
    "propensity": ("propensity", "propensity_score", "pscore", "probability", "prob"),
    "position": ("position", "rank", "slot"),  # only in a log with a slate column
}
_BOOLEAN_REWARDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SIGNIFICANCE_LEVEL, _MIN_EXPECTED_COUNT = 1e-6, 5


def find_roles(
    table: pd.DataFrame, explicit_roles: dict[str, str], uniform: bool
) -> dict[str, str]:
    """Return the column of each role, searching by name for those not in `explicit_roles`."""
    roles, source = dict(explicit_roles), table.attrs["source"]
    if len(set(map(normalize_name, roles.values()))) < len(roles):
        raise ValueError(f"{', '.join(roles)} must be different columns")
    for role, names in _DEFAULT_COLUMN_NAMES.items():
        if role in roles or (role == "position" and "slate" not in roles):
            continue
        matches = [column for column in find_columns(table, names) if column not in roles.values()]
        if len(matches) == 1:
            roles[role] = matches[0]
        elif matches:
            raise ValueError(
                f"{source}: the {role} column is ambiguous; set {role} to {' or '.join(matches)}"
            )
        elif role != "propensity":
            raise ValueError(
                f"{source} has no column named {' or '.join(names)}; "
                f"set {role} to one of: {format_names(list(table), 12)} "
                "(if the header is missing, name all columns with column_names=)"
            )
        elif not uniform:
            raise ValueError(
                f"{source} has no propensities, so estimates may be biased; set propensity to "
                "their column, or set uniform if the logging policy was uniformly random"
            )
    if "time" not in roles and (column := find_time_column(table, list(roles.values()))):
        roles["time"] = column
    if "time" in roles and (column := find_clock_column(table, list(roles.values()))):
        roles["time of day"] = column
    return roles


def find_columns(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return the columns that match `names`, ignoring case, spaces, hyphens and underscores."""
    keys = {column: re.sub("[-_]", "", normalize_name(column)) for column in table}
    return [column for name in names for column in table if keys[column] == name.replace("_", "")]


def read_actions(
    table: pd.DataFrame, column: str, arms: list[str] | None
) -> tuple[NDArray[np.int32], list[str]]:
    """Return each row's index into the sorted action labels, and those labels."""
    actions, labels = factorize_ids(table, column)
    check_count(f"the number of actions in {table.attrs['source']}", len(labels), 1, MAX_ARMS)
    check_similar_ids(table, column, arms or (), "list both in arms")
    return actions, labels


def read_user_ids(table: pd.DataFrame, column: str) -> NDArray[np.object_]:
    """Return each row's user id, or None for a guest."""
    codes, texts = factorize_column(table, column)
    return np.array([None if not x or is_missing_marker(x) else x for x in texts], object)[codes]


def read_rewards(table: pd.DataFrame, column: str) -> Floats:
    """Parse a column of Booleans or of numbers in [0, 1]."""
    codes, texts = factorize_column(table, column)
    booleans = np.array([_BOOLEAN_REWARDS.get(text.casefold(), np.nan) for text in texts])
    rewards = np.where(np.isnan(booleans), parse_distinct_numbers(table, column), booleans)[codes]
    raise_for_rows(table, column, ~((rewards >= 0) & (rewards <= 1)), "is not a reward from 0 to 1")
    return rewards


def read_propensities(table: pd.DataFrame, column: str, uniform: bool) -> Floats:
    """Parse a column of propensities, which must be constant if `uniform` is true."""
    propensities = parse_numbers(table, column)
    is_invalid = (propensities < MIN_PROPENSITY) | (propensities > 1)
    raise_for_rows(table, column, is_invalid, f"is not a probability from {MIN_PROPENSITY:g} to 1")
    if uniform:
        differs = ~np.isclose(propensities, propensities[0])
        raise_for_rows(table, column, differs, "differs from the first, so the log is not uniform")
    return propensities


def build_uniform_propensities(
    actions: NDArray[np.int32], masks: ActionMasks, is_marginal: bool, source: str
) -> Floats:
    """Return the propensities of uniform sampling, unless a χ² test of the counts rejects it."""
    slots = actions.reshape(len(actions), -1)
    available_counts = masks.available_counts
    is_logged = slots != NO_ACTION
    sizes = is_logged.sum(axis=1)
    expected = np.full(masks.arm_count, 0 if masks else sizes.sum() / masks.arm_count, float)
    for rounds in iterate_blocks(len(slots), masks.arm_count) if masks else ():
        expected += sizes[rounds] / available_counts[rounds] @ masks.compute_block(rounds)
    # The χ² approximation fails for arms that are rarely available.
    is_tested = expected >= min(_MIN_EXPECTED_COUNT, expected.max())
    counts = np.bincount(slots[is_logged], minlength=masks.arm_count)[is_tested]
    statistic = ((counts - expected[is_tested]) ** 2 / expected[is_tested]).sum()
    if special.chdtrc(max(len(counts) - 1, 1), statistic) < _SIGNIFICANCE_LEVEL:
        raise ValueError(
            f"{source} is not uniform: its action counts range from {counts.min():,} to "
            f"{counts.max():,}, a significant difference; it needs a propensity column"
        )
    earlier_counts = np.arange(slots.shape[1]) * is_logged * (not is_marginal)
    return (1 / (available_counts[:, None] - earlier_counts)).reshape(actions.shape)
