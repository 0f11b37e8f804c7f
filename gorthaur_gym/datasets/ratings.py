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
    check_choice("value of repeats", repeats, ("error", "first", "last", "mean"))
    if threshold is not None:
        check_number("threshold", threshold, -math.inf)
    interactions = Interactions(source, users, items, "rating", rating, options)
    values = parse_numbers(interactions.table, interactions.value_column)
    _check_rating_range(interactions.table, interactions.value_column, values, threshold)
    fields = interactions.extract_fields(strict_timestamps=options.timestamp is not None)
    order, starts = interactions.group_pairs()
    times = interactions.reduce_times(order, starts)
    indices, values = _deduplicate_ratings(interactions, values, repeats, order, starts)
    rewards = values if threshold is None else values >= threshold
    return fields | interactions.build_matrices(indices, times, rewards=rewards, ratings=values)


def _check_rating_range(
    table: pd.DataFrame, column: str, values: NDArray[np.float64], threshold: float | None
) -> None:
    rating_range = f"the ratings range from {values.min():g} to {values.max():g}"
    if threshold is None:
        problem = (
            f"is not a probability from 0 to 1; {rating_range}, "
            "so set threshold to the lowest rating with reward 1"
        )
        raise_for_rows(table, column, (values < 0) | (values > 1), problem)
    elif threshold > values.max():
        raise ValueError(
            f"{table.attrs['source']}: {rating_range}; none reaches threshold {threshold:g}"
        )


def _deduplicate_ratings(
    interactions: Interactions,
    values: NDArray[np.float64],
    repeats: str,
    order: NDArray[np.intp],
    starts: NDArray[np.intp],
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return an index into the table and a rating for each distinct pair, sorted by pair."""
    values = values[order]
    if len(starts) == len(order):
        return order, values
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
            "set repeats to 'first', 'last' or 'mean'"
        )
    counts = np.diff(starts, append=len(order))
    if repeats == "mean":  # rounded, so that the mean of equal ratings reaches their threshold
        return order[starts], (np.add.reduceat(values, starts) / counts).round(12)
    return order[starts], values[starts + counts - 1 if repeats == "last" else starts]
