"""Importer of ratings: each user is a row, and each item is an arm."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice, check_number
from gorthaur_gym.datasets.interactions import Interactions
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.tabular.columns import format_row_location, parse_numbers, raise_for_rows
from gorthaur_gym.tabular.reading import Source


def import_ratings(
    source: Source,
    users: Source | None,
    items: Source | None,
    rating: str,
    threshold: float | None,
    repeats: str,
    options: InteractionOptions,
) -> dict[str, Any]:
    """Return the constructor arguments of `Dataset`. See `Dataset.from_ratings`."""
    check_choice("value of repeats", repeats, ("error", "first", "last", "mean", "max", "sum"))
    if threshold is not None or repeats == "sum":  # a sum is not a probability
        check_number("threshold", threshold, -math.inf)
    needs_order = repeats in ("first", "last")
    interactions = Interactions(
        source, users, items, "rating", rating, options, needs_order=needs_order
    )
    table, column = interactions.table, interactions.value_column
    values = parse_numbers(table, column) if column else np.ones(len(table))
    source_name, max_rating = table.attrs["source"], values.max()
    rating_range = f"the ratings range from {values.min():g} to {max_rating:g}"
    if threshold is None:
        reason = (
            f"is not a probability from 0 to 1; {rating_range}, "
            "so set threshold to the lowest rating with reward 1"
        )
        raise_for_rows(table, column, (values < 0) | (values > 1), reason)
    del table  # so that `extract_fields` frees the columns
    fields = interactions.extract_fields()
    fields["event_log"] = interactions.build_event_log(
        _compute_event_rewards(interactions, values, threshold, repeats)
    )
    order, starts = interactions.group_pairs()
    values = _merge_repeats(interactions, values[order], repeats, order, starts)
    if threshold is not None and threshold > max(max_rating, values.max()):
        cause = rating_range if column else "without a rating column, each row counts as 1"
        raise ValueError(f"{source_name}: {cause}; none reaches threshold {threshold:g}")
    entries = {"rewards": values if threshold is None else values >= threshold}
    entries |= {"ratings": values} if column else {}
    is_first = repeats == "first" or not (column or repeats == "sum")
    return fields | interactions.build_matrices(order, starts, is_first=is_first, **entries)


def _compute_event_rewards(
    interactions: Interactions, values: NDArray[np.float64], threshold: float | None, repeats: str
) -> NDArray[Any]:
    """Return the reward of each rating, which depends on no later rating."""
    if repeats == "sum" and interactions.times is not None:
        order = interactions.times.argsort(kind="stable")
        pairs = [interactions.row_codes[order], interactions.items.codes[order]]
        totals = pd.Series(values[order], order).groupby(pairs).cumsum()
        # A negative entry, such as a return, is no reward even if the total stays high.
        return (totals.sort_index().to_numpy().round(12) >= threshold) & (values > 0)
    return values if threshold is None else values >= threshold


def _merge_repeats(
    interactions: Interactions,
    values: NDArray[np.float64],
    repeats: str,
    order: NDArray[np.intp],
    starts: NDArray[np.intp],
) -> NDArray[np.float64]:
    """Return a rating for each pair. `order` and `starts` group the `values`, which are sorted."""
    if len(starts) == len(order):
        return values
    is_conflict = np.r_[False, values[1:] != values[:-1]]
    is_conflict[starts] = False
    if repeats == "error" and is_conflict.any():
        conflicts = np.flatnonzero(is_conflict)
        index = conflicts[order[conflicts].argmin()]  # the first conflict in file order
        earlier_row, later_row = order[index - 1 : index + 1]
        table, users, items = interactions.table, interactions.users, interactions.items
        user_id, item_id = users.ids[users.codes[later_row]], items.ids[items.codes[later_row]]
        raise ValueError(
            f"{format_row_location(table, later_row)}: {users.name} {user_id!r} rates "
            f"{items.name} {item_id!r} {values[index]:g}, but {values[index - 1]:g} in "
            f"{table.index.name} {table.index[earlier_row]}; "
            "set repeats to 'first', 'last', 'mean', 'max' or 'sum'"
        )
    counts = np.diff(starts, append=len(order))
    if repeats == "max":
        return np.maximum.reduceat(values, starts)
    if repeats in ("mean", "sum"):  # rounded, so that the mean of equal ratings equals them
        return (np.add.reduceat(values, starts) / (counts if repeats == "mean" else 1)).round(12)
    return values[starts + counts - 1 if repeats == "last" else starts]
