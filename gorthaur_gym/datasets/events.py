"""Importer of event logs: the reward of a (user, item) pair is the maximum over its events."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_number
from gorthaur_gym.datasets.interactions import Interactions
from gorthaur_gym.datasets.names import format_names, match_names
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.tabular.cells import format_cell
from gorthaur_gym.tabular.columns import factorize_column, raise_for_rows
from gorthaur_gym.tabular.reading import Source

_MAX_LISTED_TYPES = 30
_EXAMPLE = "event_rewards={'view': 0, 'click': 1} or --event-rewards view=0,click=1"


def import_events(
    source: Source,
    event_rewards: Mapping[Any, float] | None,
    users: Source | None,
    items: Source | None,
    event: str,
    options: InteractionOptions,
) -> dict[str, Any]:
    """Return the constructor arguments of `Dataset`. See `Dataset.from_events`."""
    if not isinstance(event_rewards, Mapping | None):
        raise TypeError(f"event_rewards must be a mapping, as in {_EXAMPLE}, not {event_rewards!r}")
    for event_type, reward in (event_rewards or {}).items():
        check_number(f"the reward of the event type {event_type!r}", reward, 0, 1)
    interactions = Interactions(source, users, items, "event", event, options)
    rewards = _get_rewards(interactions.table, interactions.value_column, event_rewards or {})
    fields = interactions.extract_fields() | {"event_log": interactions.build_event_log(rewards)}
    order, starts = interactions.group_pairs()
    rewards = np.maximum.reduceat(rewards[order], starts)
    return fields | interactions.build_matrices(order, starts, rewards=rewards)


def _get_rewards(
    table: pd.DataFrame, column: str, event_rewards: Mapping[Any, float]
) -> NDArray[np.float64]:
    """Return the reward of each row's event type. Types match like categories."""
    if not column:
        if event_rewards:
            raise ValueError(f"{table.attrs['source']} has no event column; omit event_rewards")
        return np.ones(len(table))
    codes, event_types = factorize_column(table, column)
    indices = match_names(event_types, list(map(format_cell, event_rewards)))
    found_types = format_names(sorted(filter(None, event_types)), _MAX_LISTED_TYPES)
    hint = f"the event types found are {found_types}; give each a reward, as in {_EXAMPLE}"
    if not event_rewards:
        raise ValueError(f"{table.attrs['source']} is an event log, and {hint}")
    raise_for_rows(table, column, (indices < 0)[codes], f"is not in event_rewards; {hint}")
    return np.array(list(event_rewards.values()), float)[indices][codes]
