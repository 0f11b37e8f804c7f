"""The protocols that a data file can be given by name: history, cold-start and paper."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.protocol import PROTOCOL_OPTIONS, Protocol

PROTOCOL_NAMES = ("auto", "history", "cold-start", "paper")
HISTORY = Protocol(allow_repeats=False, slate_size=10, warm_start_fraction=0.8)
COLD_START = Protocol(allow_repeats=False, episode_length=40, warm_start_fraction=0.8)
_VISIT_OPTIONS = {"visit_gap", "organic_feedback"}
# With any of these, the user has defined the protocol.
_DEFINING_OPTIONS = {
    *PROTOCOL_OPTIONS,
    "arrival_order",
    "expose_user_id",
    "drifts",
} - _VISIT_OPTIONS


def get_default_protocol(option_names: Collection[str], holdout: float | None) -> str:
    """Return the command line's protocol for a data file with the environment and data options."""
    return "paper" if holdout or (_DEFINING_OPTIONS | {"label"}) & {*option_names} else "auto"


def build_protocol_options(name: str, dataset: Dataset, has_labels: bool = False) -> dict[str, Any]:
    """Return the options of `Table-v0` for the protocol `name`, one of `PROTOCOL_NAMES`."""
    check_choice("protocol", name, PROTOCOL_NAMES)
    if name == "paper" or (name == "auto" and has_labels):
        return {}
    if has_labels:
        raise ValueError(f"protocol={name!r} applies to ratings and events, and not with label")
    masks = dataset.offered
    # If a user were shown most of the available items, all agents would be about equal.
    arm_count = dataset.n_arms if masks is None else int(np.median(masks.sum(axis=1)))
    limit = max(arm_count // 2, 1)
    options: dict[str, Any]
    if name == "history" or (name == "auto" and dataset.event_log is not None and masks is None):
        options = vars(HISTORY) | {"arrival_order": "visits"}
        options["slate_size"] = min(options["slate_size"], limit)
    else:
        options = vars(COLD_START) | {"arrival_order": "shuffle"}
        options["episode_length"] = min(options["episode_length"], limit)
    return options | {"expose_user_id": True}


def infer_protocol_name(settings: Mapping[str, Any]) -> str:
    """Return the name that fits an environment's options, or "custom". Defaults may be absent."""
    defaults = vars(Protocol()) | {"arrival_order": "sample"}
    changed = {name for name, value in defaults.items() if settings.get(name, value) != value}
    if settings.get("arrival_order") == "visits":
        return "history"
    if changed >= {"allow_repeats", "episode_length", "warm_start_fraction", "arrival_order"}:
        return "cold-start"
    return "custom" if changed else "paper"


def list_reference_agents(dataset: Dataset) -> list[str]:
    """Return the agents that any recommender must beat on `dataset`."""
    return ["most-popular", *["trending"] * (dataset.event_log is not None)]
