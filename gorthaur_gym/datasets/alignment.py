"""Alignment of a dataset with the features and arms of a trained agent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.matrices import scatter_columns
from gorthaur_gym.datasets.names import format_names, match_names
from gorthaur_gym.encoding import CONSTANT_FEATURE

if TYPE_CHECKING:
    import pandas as pd

    from gorthaur_gym.encoding.encoder import Encoder

_MIN_KNOWN_FRACTION = 0.5  # below this, a column is assumed to use another coding


def align_dataset(dataset: Dataset, problem: Problem) -> Dataset:
    """Return `dataset` with the features and the arm order of a trained agent's `problem`.

    Contexts are encoded again with `problem.encoder`, or else selected by name. Arms are matched
    by name. An arm missing from `dataset` is masked if `dataset` has masks, and otherwise has
    reward 0. Unnamed features and arms are matched by index. If nothing changes, the result is
    `dataset` itself. Columns that the agent was not trained on are excluded.

    Args:
        dataset: The data to evaluate the agent on.
        problem: The `Problem` that the agent was trained on.

    Returns:
        The aligned dataset.

    Raises:
        ValueError: If a feature of `problem` or an arm of `dataset` has no match, or if most
            values of a column are unknown to the encoder.
    """
    try:
        changes = _align_features(dataset, problem) | _align_arms(dataset, problem)
        if dataset.context_type != problem.context_type:
            changes["context_type"] = problem.context_type
        return replace(dataset, **changes) if changes else dataset
    except ValueError as error:
        raise ValueError(
            f"the agent was trained with {problem.n_features:,} features and {problem.n_arms:,} "
            f"arms, and does not match the dataset {dataset.name!r}: {error}"
        ) from None


def get_explicit_names(noun: str, names: Sequence[str]) -> tuple[str, ...]:
    """Return `names`, or () if all are empty or defaults such as `arm 0`."""
    is_default = all(name in ("", f"{noun} {index}") for index, name in enumerate(names))
    return () if is_default else tuple(names)


def apply_trained_encoder(encoder: "Encoder", table: "pd.DataFrame") -> NDArray[Any]:
    """Encode `table`, and raise ValueError if most values of a column are unknown to `encoder`."""
    contexts, start = encoder.apply(table), 0
    for variable in encoder.encodings:
        stop = start + len(variable.feature_names)
        is_known = contexts[:, start:stop].any(axis=1)
        if variable.standardization and is_known.mean() < _MIN_KNOWN_FRACTION:  # 0 is a valid score
            is_known = variable.get_feature_indices(table) >= 0
        if is_known.mean() < _MIN_KNOWN_FRACTION:
            raise ValueError(
                f"most values of {variable.column} are unknown to the encoder "
                f"({format_names(variable.bin_labels + variable.categories)})"
            )
        start = stop
    return contexts


def _align_features(dataset: Dataset, problem: Problem) -> dict[str, Any]:
    """Return the fields of `dataset` that must change for the agent's features."""
    encoder = problem.encoder
    if encoder is not None and encoder == dataset.encoder:
        return {}
    known_names = get_explicit_names("feature", problem.feature_names)
    names = get_explicit_names("feature", dataset.feature_names)
    if encoder is not None and dataset.source_columns is not None:
        contexts = apply_trained_encoder(encoder, dataset.source_columns.to_frame())
        return {"contexts": contexts, "feature_names": encoder.feature_names, "encoder": encoder}
    if not (known_names and names):
        _check_equal_count("feature", dataset.n_features, problem.n_features)
        return {}
    if known_names == names:
        if encoder is None or dataset.encoder is None:
            return {}
        # Names contain rounded bin edges, so equal names do not imply equal edges.
        if _get_numeric_parameters(encoder) != _get_numeric_parameters(dataset.encoder):
            raise ValueError(
                "the dataset was encoded with other bins or means, and has no source_columns"
            )
        return {"encoder": encoder}
    if known_names == (CONSTANT_FEATURE,):
        return {"contexts": None, "feature_names": known_names, "encoder": encoder}
    indices = match_names(known_names, names)
    if missing := [known_names[index] for index in np.flatnonzero(indices < 0)]:
        raise ValueError(
            f"the dataset lacks the features {format_names(missing)}; it has {format_names(names)}"
        )
    contexts = dataset.contexts[:, indices]
    return {"contexts": contexts, "feature_names": known_names, "encoder": encoder}


def _align_arms(dataset: Dataset, problem: Problem) -> dict[str, Any]:
    """Return the fields of `dataset` that must change for the agent's arms."""
    known_names = get_explicit_names("arm", problem.arm_names)
    names = get_explicit_names("arm", dataset.arm_names)
    if not (known_names and names):
        _check_equal_count("arm", dataset.n_arms, problem.n_arms)
        return {}
    # `add_arms` without names appends empty ones.
    if len(names) == len(known_names) and all(
        known_name in ("", name) for name, known_name in zip(names, known_names, strict=True)
    ):
        return {}
    indices = match_names(names, known_names)
    if dataset.arm_ids:  # a title has its id appended only in a file where it is not unique
        qualified_names = [
            f"{name} ({id_})" for name, id_ in zip(names, dataset.arm_ids, strict=True)
        ]
        indices = np.where(indices < 0, match_names(qualified_names, known_names), indices)
    is_unmatched = (indices < 0) | (np.bincount(indices + 1)[indices + 1] > 1)
    if unmatched := [names[index] for index in np.flatnonzero(is_unmatched)]:
        raise ValueError(
            f"the arms {format_names(unmatched)} have no unique match among the agent's "
            f"({format_names(known_names)}); remove their rows, or add them with add_arms"
        )
    if isinstance(dataset.rewards, np.ndarray):
        check_size("the aligned rewards", 8 * dataset.n_rows * problem.n_arms)
    changes: dict[str, Any] = {"arm_names": known_names, "arm_ids": ()}
    for field in ("rewards", "offered", "ratings", "reward_timestamps"):
        if (matrix := getattr(dataset, field)) is not None:
            changes[field] = scatter_columns(matrix, indices, problem.n_arms)
    for field in ("arm_features", "arm_categories"):
        if (matrix := getattr(dataset, field)) is not None:
            changes[field] = scatter_columns(matrix.T, indices, problem.n_arms).T
    if dataset.arm_timestamps is not None:
        changes["arm_timestamps"] = np.full(problem.n_arms, dataset.arm_timestamps.min())
        changes["arm_timestamps"][indices] = dataset.arm_timestamps
    if (log := dataset.event_log) is not None:
        changes["event_log"] = replace(log, arms=indices[log.arms])
    if (split := dataset.fixed_split) is not None:
        log = replace(split.warm_start, arms=indices[split.warm_start.arms])
        changes["fixed_split"] = replace(split, warm_start=log)
    return changes


def _get_numeric_parameters(encoder: "Encoder") -> list[Any]:
    return [variable.standardization or variable.bin_edges for variable in encoder.encodings]


def _check_equal_count(noun: str, count: int, expected_count: int) -> None:
    if count != expected_count:
        raise ValueError(
            f"the dataset has {count:,} {noun}s, and unnamed {noun}s can be matched only by index"
        )
