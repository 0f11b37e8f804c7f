"""Reading and validation of a table of logged rounds."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice, check_count, check_flag
from gorthaur_gym.datasets.arguments import as_ontology
from gorthaur_gym.datasets.matrices import make_read_only
from gorthaur_gym.encoding import NUMERIC_ENCODINGS
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.offline.availability import read_catalog
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.layout import find_slate_differences, group_slates, read_positions
from gorthaur_gym.offline.log import MAX_ARMS, NO_ACTION
from gorthaur_gym.offline.masks import ActionMasks
from gorthaur_gym.offline.roles import (
    OUTCOME_ROLES,
    TIME_ROLES,
    build_uniform_propensities,
    find_roles,
    read_actions,
    read_propensities,
    read_rewards,
    read_user_ids,
)
from gorthaur_gym.offline.screening import detect_leakage, is_grouped_by_outcome
from gorthaur_gym.offline.timestamps import sort_by_time
from gorthaur_gym.tabular.columns import (
    as_name_list,
    check_no_totals,
    factorize_column,
    find_column,
    get_concept_columns,
    raise_for_rows,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_text


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """A validated log in replay order, as returned by `read_log`.

    The table and the arrays are copies of the arguments, and the arrays are read-only.

    Attributes:
        table: The first row of each round.
        actions: Indices into `labels`, the logged or available items. For slates, it has a column
            per position, as `rewards` and `propensities` do, and −1 after a short slate.
        roles: The column name of the action, of the reward, and of each other role that has one.
        user_ids: Each round's user id, or None without a user column.
        masks: The available items of each round, by their index in `labels`.
        marginal, positions: See `Log`.
        context: The context columns, for agents that were not trained on other columns.
        is_context_explicit: Whether the caller listed the context columns.
        left_out: For each column that was excluded from the context, the reason.
        order: A description of the row order.
    """

    table: pd.DataFrame
    actions: NDArray[np.int32]
    labels: list[str]
    rewards: Floats
    propensities: Floats
    roles: dict[str, str]
    context: list[str]
    is_context_explicit: bool
    left_out: dict[str, str]
    order: str
    arms: list[str] | None
    encoder: Encoder | None
    bins: int
    categorical: list[str]
    ontology: Any
    masks: ActionMasks
    numeric_encoding: str = "bins"
    user_ids: NDArray[np.object_] | None = None
    marginal: bool = False
    positions: NDArray[np.intp] | None = None

    def __post_init__(self) -> None:
        vars(self)["table"] = self.table.copy()
        for name in ("actions", "rewards", "propensities", "user_ids", "positions"):
            if (values := getattr(self, name)) is not None:
                vars(self)[name] = make_read_only(np.array(values))

    @property
    def source(self) -> str:
        return self.table.attrs["source"]

    def __repr__(self) -> str:
        return f"Events({self.source}: {len(self.table):,} rounds, {len(self.labels):,} actions)"


def read_log(
    source: Source,
    *,
    column_names: Sequence[str] | None = None,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    uniform: bool = False,
    time: str | None = None,
    user: str | None = None,
    slate: str | None = None,
    position: str | None = None,
    marginal: bool = False,
    available: str | None = None,
    unavailable: str | None = None,
    lifetimes: Source | None = None,
    shuffle: bool = False,
    context: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    bins: int = 4,
    numeric_encoding: str = "bins",
    decimal: str | None = None,
    arms: Iterable[Any] | None = None,
    encoder: Encoder | str | os.PathLike[str] | None = None,
    ontology: Any = None,
) -> Events:
    """Read a CSV, Parquet or Excel file, or a DataFrame, with one row per logged action.

    Args:
        column_names: The names of all columns, in order, for a file without a header.
        action, reward, propensity, time: Column names. Default: detected from the header.
        user: The column of user ids, for agents with `uses_user_id`. Default: none.
        slate: The column of slate ids. Each slate has one row for each of its positions, and its
            propensities are conditional on the earlier slots.
        position: The column of positions, from 0 or from 1. Default: with `slate`, detected from
            the header. Without `slate`, rows are separate rounds with marginal propensities.
        marginal: Declare that a propensity is the probability of the item in its position.
        available, unavailable: A column that lists the only items that a round allows, or those
            that it excludes, such as `a|b` or `["a", "b"]`. A slate's first position has its mask.
        lifetimes: A table with the columns `item`, `available_from` and `available_until`, in the
            format of the time column. The end is exclusive, and an empty bound is open. An item
            may have several rows, and without any it is never available.
        uniform: Declare the logging policy uniformly random, for a log without propensities.
        shuffle: Replay the rows in a fixed random order.
        context: The columns that were observed before the action was selected. Default: all
            other columns, except those that leak the action or the reward.
        ignore, categorical, bins, numeric_encoding, decimal: See `Encoder.fit`.
        arms: The action label of each arm, in arm order.
        encoder: An `Encoder` for the context columns, or the path of a saved one.
        ontology: An `Ontology` or its path. Columns named after its trees contain its concepts.
    """
    for name, flag in ("uniform", uniform), ("shuffle", shuffle), ("marginal", marginal):
        check_flag(name, flag)
    if shuffle and lifetimes is not None:
        raise ValueError("shuffle cannot be combined with lifetimes, which need the order of time")
    check_choice("numeric_encoding", numeric_encoding, NUMERIC_ENCODINGS)
    arguments = {
        "action": action,
        "reward": reward,
        "propensity": propensity,
        "time": time,
        "user": user,
        "slate": slate,
        "position": position,
        "available": available,
        "unavailable": unavailable,
    }
    explicit_roles = {role: name for role, name in arguments.items() if name is not None}
    table = read_table(
        source, list(explicit_roles.values()), names=column_names, decimal=decimal, role="log"
    )
    check_no_totals(table, *table.columns)
    roles = find_roles(table, explicit_roles, uniform)

    arm_labels = None if arms is None else _validate_arm_labels(arms)
    actions, labels = read_actions(table, roles["action"], arm_labels)
    rewards = read_rewards(table, roles["reward"])
    has_masks = (available, unavailable) != (None, None) or lifetimes is not None
    propensities = np.full(len(table), 1 / len(labels))
    if "propensity" in roles:
        is_constant = uniform and not has_masks and (slate is None or marginal)
        propensities = read_propensities(table, roles["propensity"], is_constant)
    order, rows = _order_rows(table, roles, shuffle, actions, rewards, propensities)
    if slate is not None:
        rows = group_slates(table, roles, rows, actions)
    slots = rows.reshape(len(rows), -1)
    has_positions = slate is None and position is not None

    catalog = read_catalog(table, roles, slots, labels, lifetimes)
    actions = pd.Index(catalog.labels).get_indexer(labels).astype(np.int32)[actions]
    is_masked = np.empty(len(table), bool)
    is_masked[slots] = ~catalog.masks.find_available_actions(actions[slots])
    raise_for_rows(table, roles["action"], is_masked, "is not available in its round")
    round_actions, propensities = actions[rows], propensities[rows]
    round_actions.reshape(slots.shape)[:, 1:][slots[:, 1:] == slots[:, :1]] = NO_ACTION
    if "propensity" not in roles:
        source_name = table.attrs["source"]
        propensities = build_uniform_propensities(
            round_actions, catalog.masks, marginal, source_name
        )

    context_columns, excluded_columns = _select_context(
        table, roles, context, ignore, actions, rewards, slots
    )
    ontology = as_ontology(ontology)
    categorical_columns = _resolve_columns(table, categorical) + get_concept_columns(
        table, ontology
    )
    if not isinstance(encoder, Encoder | None):
        encoder = Encoder.load(encoder)
    return Events(
        table=table.iloc[slots[:, 0]],
        actions=round_actions,
        labels=catalog.labels,
        rewards=rewards[rows],
        propensities=propensities,
        roles=roles,
        context=context_columns,
        is_context_explicit=context is not None,
        left_out=excluded_columns,
        order=order,
        arms=arm_labels,
        encoder=encoder,
        bins=bins,
        categorical=categorical_columns,
        ontology=ontology,
        numeric_encoding=numeric_encoding,
        user_ids=None if user is None else read_user_ids(table, roles["user"])[slots[:, 0]],
        masks=catalog.masks,
        marginal=marginal or has_positions,
        positions=read_positions(table, roles["position"])[rows] if has_positions else None,
    )


def _order_rows(
    table: pd.DataFrame, roles: dict[str, str], shuffle: bool, *outcomes: NDArray[Any]
) -> tuple[str, NDArray[np.intp]]:
    """Return a description of the replay order, and the row indices in that order."""
    rows = np.arange(len(table))
    if shuffle or ("time" not in roles and is_grouped_by_outcome(*outcomes)):
        order = "shuffled" if shuffle else "shuffled, since they were sorted by action or reward"
        return order, np.random.default_rng(0).permutation(rows)
    if "time" not in roles:
        return "in input order", rows
    order = f"in order of {' and '.join(roles[role] for role in TIME_ROLES if role in roles)}"
    return order, rows[sort_by_time(table, roles["time"], roles.get("time of day"))]


def _resolve_columns(table: pd.DataFrame, names: str | Iterable[str]) -> list[str]:
    return [find_column(table, name) for name in as_name_list(names)]


def _select_context(
    table: pd.DataFrame,
    roles: dict[str, str],
    context: str | Iterable[str] | None,
    ignore: str | Iterable[str],
    actions: NDArray[np.int32],
    rewards: Floats,
    slots: NDArray[np.intp],
) -> tuple[list[str], dict[str, str]]:
    """Return the context columns, and the reason for each automatically excluded column."""
    ignored = _resolve_columns(table, ignore)
    columns = _resolve_columns(table, () if context is None else context)
    for column in (*columns, *([roles["user"]] if "user" in roles else ())):
        if column not in (*ignored, *(roles.get(role) for role in OUTCOME_ROLES)):
            differs = find_slate_differences(table, column, slots)
            raise_for_rows(table, column, differs, "differs from the first row of its slate")
    if context is not None:
        for role, column in roles.items():
            if column in columns and role in OUTCOME_ROLES:
                raise ValueError(f"{column} is the {role}, so it cannot be part of the context")
        return [column for column in dict.fromkeys(columns) if column not in ignored], {}
    candidates = [column for column in table if column not in [*roles.values(), *ignored]]
    excluded = {
        column: reason
        for column in candidates
        if (reason := detect_leakage(factorize_column(table, column)[0], actions, rewards))
    }
    for column in candidates if "slate" in roles else ():
        if find_slate_differences(table, column, slots).any():
            excluded.setdefault(column, "varies within a slate")
    return [column for column in candidates if column not in excluded], excluded


def _validate_arm_labels(arms: Iterable[Any]) -> list[str]:
    if isinstance(arms, str) or not isinstance(arms, Iterable):
        raise ValueError(f"arms must list the action label of each arm, not {arms!r}")
    labels = [normalize_text(str(arm)) for arm in arms]
    check_count("the number of arms", len(labels), 1, MAX_ARMS)
    if len(set(labels)) < len(labels):
        raise ValueError(f"arms lists {pd.Series(labels).mode()[0]!r} more than once")
    return labels
