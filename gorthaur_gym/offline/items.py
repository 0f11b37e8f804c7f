"""The features and titles of a log's items, from a table with one row per item."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gorthaur_gym.datasets.features import FeatureEncoding
from gorthaur_gym.datasets.joins import IdColumn, SideTable, join_rows, read_side_table
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.offline.log import ARM_FIELDS, Log
from gorthaur_gym.tabular.reading import Source, read_table

# The options of `read_log` that also apply to an items table beside a `Log`.
ITEM_OPTIONS = (
    *("items_key", "items_column_names", "unlisted", "ignore", "categorical", "tags"),
    *("bins", "numeric_encoding", "decimal", "encoding"),
)


def encode_items(
    items: SideTable, item_ids: Sequence[str], options: InteractionOptions, log_columns: list[str]
) -> dict[str, Any]:
    """Return the `Dataset` arguments that describe `item_ids`, as an imported dataset has them.

    Options such as `ignore` may also name `log_columns`.
    """
    ids = read_table(pd.DataFrame({"item": item_ids}), role="logged items")
    id_column = IdColumn("item", np.arange(len(ids), dtype=np.int32), list(item_ids))
    rows = join_rows(id_column, items, ids, options.unlisted).drop(columns=items.key)
    return FeatureEncoding([*items.table, *log_columns], options).encode([], rows, id_column.ids)


def attach_items(
    log: Log, source: Source, options: InteractionOptions
) -> tuple[Log, tuple[str, ...]]:
    """Return `log` with the features of the items table `source`, and the items' titles."""
    items = read_side_table(source, "item", "item", options)
    assert items is not None
    names = log.arm_names or [""] * log.n_arms
    fields = encode_items(items, [name or str(arm) for arm, name in enumerate(names)], options, [])
    matrices: dict[str, Any] = {name: fields.get(name) for name in ARM_FIELDS}
    return replace(log, **matrices), tuple(fields.get("arm_names", ()))
