"""Reading and validation of a table of logged rounds."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_count, check_flag
from gorthaur_gym.datasets.joins import read_side_table
from gorthaur_gym.datasets.matrices import make_read_only
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.offline.availability import read_catalog
from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.items import encode_items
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
from gorthaur_gym.situations import Ontology
from gorthaur_gym.tabular.columns import (
    as_name_list,
    check_no_totals,
    factorize_column,
    find_column,
    get_concept_columns,
    match_columns,
    raise_for_rows,
)
from gorthaur_gym.tabular.reading import Source, read_table
from gorthaur_gym.tabular.text import normalize_text
from gorthaur_gym.tabular.timestamps import sort_by_time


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
        options: The options for encoding the context.
        item_fields: The `arm_features`, `arm_categories` and `arm_names` that the items table has,
            for `arms` or else for `labels`.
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
    options: InteractionOptions
    item_fields: dict[str, Any]
    masks: ActionMasks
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
    items: Source | None = None,
    items_key: str | None = None,
    items_column_names: Sequence[str] | None = None,
    unlisted: str = "error",
    shuffle: bool = False,
    context: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    tags: str | Iterable[str] = (),
    bins: int = 4,
    numeric_encoding: str = "bins",
    decimal: str | None = None,
    encoding: str | None = None,
    arms: Iterable[str | int] | None = None,
    encoder: Encoder | str | os.PathLike[str] | None = None,
    ontology: Ontology | Source | None = None,
) -> Events:
    """Read a CSV, Parquet or Excel file, or a DataFrame, with one row per logged action.

    Args:
        source: The path or the DataFrame.
        column_names: The names of all columns, in order, for a file without a header.
        action: The column of items. Default: detected from the header.
        reward: The column of rewards, from 0 to 1 or Boolean. Default: detected likewise.
        propensity: The column of each action's probability. Default: detected likewise.
        time: The column that orders the rows. Default: detected likewise.
        user: The column of user ids, for the intervals and for agents with `uses_user_id`. An
            empty cell is a guest. Default: none.
        slate: The column of slate ids. Each slate has one row for each of its positions, and its
            propensities are conditional on the earlier slots.
        position: The column of positions, from 0 or from 1. Default: with `slate`, detected from
            the header. Without `slate`, rows are separate rounds with marginal propensities.
        marginal: Declare that a propensity is the probability of the item in its position.
        available: A column that lists the only items that a round allows, such as `a|b` or
            `["a", "b"]`. A slate's first position has its mask.
        unavailable: A column that lists the items that a round excludes, in the same format.
        lifetimes: A table with the columns `item`, `available_from` and `available_until`, in the
            format of the time column. The end is exclusive, and an empty bound is open. An item
            may have several rows, and without any it is never available.
        items: A table with one row per item. Its columns become the arms' features. Its `title` or
            `name` column instead matches the arms of an agent that was trained with those names.
        items_key: The id column of `items`. Default: the one named like `action`, or else a name
            such as `item_id` or `id`.
        items_column_names: `column_names` for `items`.
        unlisted: For an item that is not in `items`: "error", or "missing" values.
        uniform: Declare the logging policy uniformly random, for a log without propensities.
        shuffle: Replay the rows in a fixed random order.
        context: The columns that were observed before the action was selected. Default: all
            other columns, except those that leak the action or the reward.
        ignore: Columns of the log or of `items` to exclude from the features.
        categorical: Columns in which each value is a category. See `gorthaur_gym.Encoder.fit`.
        tags: Columns of tag lists, such as `11,24`.
        bins: The maximum number of bins for a column of numbers or dates.
        numeric_encoding: For numbers and dates: one-hot quantile "bins", or "standardize".
        decimal: The decimal mark, "." or ",", for ambiguous numbers such as 1,234.
        encoding: The codec of the text files, if it is neither Unicode nor Windows-1252.
        arms: The action label of each arm, in arm order.
        encoder: An `Encoder` for the context columns, or the path of a saved one.
        ontology: An `Ontology` or its path. Columns named after its trees contain its concepts.

    Returns:
        The validated rounds in replay order, to pass to `gorthaur_gym.replay`.

    Raises:
        ValueError: If a column is missing or ambiguous, a cell is invalid, or the options conflict.
            The message names the row and the column.
        FileNotFoundError: If a file does not exist.
    """
    for name, flag in ("uniform", uniform), ("shuffle", shuffle), ("marginal", marginal):
        check_flag(name, flag)
    if shuffle and lifetimes is not None:
        raise ValueError("shuffle cannot be combined with lifetimes, which need the order of time")
    options = InteractionOptions(
        items_key=items_key,
        items_column_names=items_column_names,
        unlisted=unlisted,
        ignore=as_name_list(ignore),
        categorical=as_name_list(categorical),
        tags=as_name_list(tags),
        bins=bins,
        numeric_encoding=numeric_encoding,
        decimal=decimal,
        encoding=encoding,
        ontology=ontology,
    )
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
        source, list(explicit_roles.values()), names=column_names, role="log", **options.text_format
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

    item_labels, masks = read_catalog(table, roles, slots, labels, lifetimes, encoding)
    actions = pd.Index(item_labels).get_indexer(labels).astype(np.int32)[actions]
    is_masked = np.empty(len(table), bool)
    is_masked[slots] = ~masks.find_available_actions(actions[slots])
    raise_for_rows(table, roles["action"], is_masked, "is not available in its round")
    round_actions, propensities = actions[rows], propensities[rows]
    round_actions.reshape(slots.shape)[:, 1:][slots[:, 1:] == slots[:, :1]] = NO_ACTION
    if "propensity" not in roles:
        propensities = build_uniform_propensities(
            round_actions, masks, marginal, table.attrs["source"]
        )

    item_table, item_fields = read_side_table(items, "item", roles["action"], options), {}
    if item_table:
        item_fields = encode_items(item_table, arm_labels or item_labels, options, list(table))
    columns = [*table, *(item_table.table if item_table else ())]
    ignored, categorical, tags = (
        match_columns(names, columns, table.attrs["source"])
        for names in (options.ignore, options.categorical, options.tags)
    )
    categorical = [*categorical, *get_concept_columns(table, options.ontology)]
    context_columns, excluded_columns = _select_context(
        table, roles, context, ignored, actions, rewards, slots
    )
    if not isinstance(encoder, Encoder | None):
        encoder = Encoder.load(encoder)
    return Events(
        table=table.iloc[slots[:, 0]],
        actions=round_actions,
        labels=item_labels,
        rewards=rewards[rows],
        propensities=propensities,
        roles=roles,
        context=context_columns,
        is_context_explicit=context is not None,
        left_out=excluded_columns,
        order=order,
        arms=arm_labels,
        encoder=encoder,
        options=replace(options, categorical=categorical, tags=tags),
        item_fields=item_fields,
        user_ids=None if user is None else read_user_ids(table, roles["user"])[slots[:, 0]],
        masks=masks,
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
    hint = "correct it, or set shuffle"
    return order, sort_by_time(table, roles["time"], roles.get("time of day"), hint)


def _select_context(
    table: pd.DataFrame,
    roles: dict[str, str],
    context: str | Iterable[str] | None,
    ignored: Collection[str],
    actions: NDArray[np.int32],
    rewards: Floats,
    slots: NDArray[np.intp],
) -> tuple[list[str], dict[str, str]]:
    """Return the context columns, and the reason for each automatically excluded column."""
    columns = [
        find_column(table, name) for name in as_name_list(() if context is None else context)
    ]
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
