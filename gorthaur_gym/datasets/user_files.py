"""Detection and loading of data files given in place of an environment id."""

import os
import re
from dataclasses import fields
from itertools import chain
from typing import Any

import gymnasium as gym

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.options import ImportOptions, InteractionOptions
from gorthaur_gym.tabular.paths import (
    COMPRESSED_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    WORKBOOK_SUFFIXES,
    split_fragment,
    split_names,
)

PATH_OPTIONS = ("users", "items", "ontology")
_INTERACTION_OPTIONS = ("users", "items", *(field.name for field in fields(InteractionOptions)))
_OPTIONS_BY_KIND = {
    "labels": ("label", "user", *(field.name for field in fields(ImportOptions))),
    "ratings": ("threshold", "repeats", "rating", *_INTERACTION_OPTIONS),
    "events": ("event_rewards", "event", *_INTERACTION_OPTIONS),
}


def is_data_file(name: Any) -> bool:
    """Return whether `name` is the path of a data file, which need not exist, and not an id.

    >>> [is_data_file(name) for name in ("shop.inter", "sim/RSASM-v0", "my.envs:Shop")]
    [True, False, False]
    """
    if not isinstance(name, str | os.PathLike) or name in gym.registry:
        return False
    path = split_fragment(name)[0]
    if (
        path.suffix.lower()
        in PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + TEXT_SUFFIXES + COMPRESSED_SUFFIXES
        or os.path.isfile(path)  # noqa: PTH113
    ):
        return True
    # Ids and agent specifications contain a period only together with a version, ":" or "{".
    return bool(re.fullmatch(r"[^:{]*\.\w+", path.name))


def load_user_dataset(path: str | os.PathLike[str], **options: Any) -> Dataset:
    """Import labels if `options` has `label`, events if it has `event_rewards`, or else ratings."""
    from gorthaur_gym.tabular.columns import MissingColumnError  # imports pandas

    options = {
        key: _parse_option(key, value) for key, value in options.items() if value is not None
    }
    selector = next((key for key in ("label", "event_rewards", "event") if key in options), None)
    kind = "ratings" if selector is None else "labels" if selector == "label" else "events"
    for key in options:
        check_choice("data option", key, chain(*_OPTIONS_BY_KIND.values()))
        if key not in _OPTIONS_BY_KIND[kind]:
            kinds = " and ".join(name for name, keys in _OPTIONS_BY_KIND.items() if key in keys)
            raise ValueError(
                f"{key} applies only to {kinds}, and cannot be combined with {selector}"
            )
    if selector is not None:
        return (Dataset.from_labels if kind == "labels" else Dataset.from_events)(path, **options)
    try:
        return Dataset.from_ratings(path, **options)
    except MissingColumnError as error:
        if "rating" in options or error.column_keys & {"event", "rating"} != {"event"}:
            raise
    # An event log without `event_rewards`: this raises the error that lists its event types.
    return Dataset.from_events(
        path, **{k: v for k, v in options.items() if k in _INTERACTION_OPTIONS}
    )


def _parse_option(key: str, value: Any) -> Any:
    """Convert the text form of a list of names, or of `event_rewards`."""
    if not isinstance(value, str):
        return value
    if key.endswith(("column_names", "context_columns")):
        return split_names(value)
    return _parse_event_rewards(value) if key == "event_rewards" else value


def _parse_event_rewards(text: str) -> dict[str, float]:
    event_rewards = {}
    for entry in split_names(text):
        event_type, _, reward = map(str.strip, entry.rpartition("="))
        if not (event_type and re.fullmatch(r"-?(\d+\.?|\.\d)\d*(e-?\d+)?", reward)):
            raise ValueError(f"event_rewards must have the form view=0,click=1, not {text!r}")
        if event_type in event_rewards:
            raise ValueError(f"event_rewards lists {event_type!r} twice")
        event_rewards[event_type] = float(reward)
    return event_rewards
