"""Conversion of a run's `Result` or exception to the columns of its row."""

import hashlib
import json
import traceback
from itertools import pairwise
from typing import Any

import numpy as np

from gorthaur_gym.core.metrics import compute_diversity_from_sums
from gorthaur_gym.harness.results.schema import RunRow
from gorthaur_gym.harness.results.user_residuals import encode_user_residuals
from gorthaur_gym.harness.simulation.metric_table import METRICS
from gorthaur_gym.harness.simulation.result import IDENTITY_FIELDS, Result
from gorthaur_gym.harness.simulation.trial_metrics import compute_target_shortfall, get_metric_value

_MAX_CURVE_POINTS = 100
_MIN_ROUNDS_PER_POINT = 10
_MAX_EPISODE_POINTS = 1000


def make_result_row(result: Result) -> RunRow:
    summary = {key: value for key, value in result.summary().items() if key not in IDENTITY_FIELDS}
    text_fields = {key: value for key, value in summary.items() if isinstance(value, str)}
    return {
        "engine": result.engine,
        "rounds": len(result.actions),
        "figures": {name: value for name, value in summary.items() if name not in text_fields},
        "words": text_fields,
        "marks": list(result.marks),
        "pulls": result.pulls,
        "members": result.get_member_rows(),
        "phases": result.get_phase_rows() if result.marks else [],
        "episode_hits": result.hits_by_round[:_MAX_EPISODE_POINTS],
        "primary_metric": result.primary_metric,
        "metric_definitions": _encode_metric_definitions(result),
        "user_residuals": encode_user_residuals(result),
        "unavailable_arms": np.flatnonzero(~result._counted_arms),
        **_compute_curves(result),
    }


def _encode_metric_definitions(result: Result) -> str | None:
    """Return the fields of `MetricSpec` that the metric table lacks for this run, as JSON."""
    definitions: dict[str, Any] = {
        name: {"direction": "maximize", "in_terminal": False}
        for segment in result.segment_accuracies
        if (name := f"{segment}_accuracy") not in METRICS
    }
    definitions |= {
        name: {"direction": m.direction, "heading": m.heading or name, "decimals": int(m.decimals)}
        for name, m in result.metric_definitions.items()
    }
    return json.dumps(definitions) if definitions else None


def make_trial_row(result: Result, metric: str) -> RunRow:
    return {
        "value": get_metric_value(result, metric),
        "target_shortfall": compute_target_shortfall(result),
    }


def make_failure_row(error: BaseException) -> RunRow:
    row = {
        "error": " ".join(f"{type(error).__name__}: {error}".split()),
        "traceback": "".join(traceback.format_exception(error)),
    }
    # Parquet strings are UTF-8, which cannot encode lone surrogates.
    return {name: text.encode(errors="replace").decode() for name, text in row.items()}


def make_crash_row(error: BaseException) -> RunRow:
    message = "the run terminated its worker process (crash, exit or out of memory)"
    return make_failure_row(error) | {"error": message}


def hash_outcome(result: Result) -> str:
    """Return a digest of the metrics, actions, rewards and selected members of a run."""
    digest = hashlib.sha256(repr(result.summary()).encode())
    for values in (result.actions, result.rewards, result.member_by_round):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]


def _compute_curves(result: Result) -> RunRow:
    """Downsample the per-round arrays to cumulative and per-window metrics."""
    round_count, member_count = len(result.actions), len(result.member_names)
    point_count = min(_MAX_CURVE_POINTS, max(round_count // _MIN_ROUNDS_PER_POINT, 1))
    edges = np.arange(point_count + 1) * round_count // point_count
    windows = [slice(*pair) for pair in pairwise(edges * result.slate_size)]
    window_sizes, actions = np.diff(edges) * result.slate_size, result.actions.ravel()
    reward_sums = np.add.reduceat(result.rewards, edges[:-1])
    pulls = np.array([np.bincount(actions[w], minlength=result.n_arms) for w in windows])
    pulls = pulls[:, result._counted_arms]
    member_shares = np.empty(0)
    if member_count:
        bins = result.member_by_round.ravel() + 1  # -1 means that no member was selected
        selection_counts = [np.bincount(bins[w], minlength=member_count + 1)[1:] for w in windows]
        member_shares = (np.transpose(selection_counts) / window_sizes).ravel()
    member_weights = np.empty(0)
    if (samples := result.member_weights) is not None and len(samples) > 1:
        member_weights = samples[edges[1:] * (len(samples) - 1) // round_count].T.ravel()
    return {
        "curve_round": edges[1:],
        "curve_timestamp": [] if result.timestamps is None else result.timestamps[edges[1:] - 1],
        "curve_accuracy": reward_sums.cumsum() / window_sizes.cumsum(),
        "curve_diversity": _compute_diversities(pulls.cumsum(axis=0)),
        "curve_window_accuracy": reward_sums / window_sizes,
        "curve_window_diversity": _compute_diversities(pulls),
        "member_shares": member_shares,
        "member_weights": member_weights,
    }


def _compute_diversities(pulls: Any) -> Any:
    """Return the diversity of each row of a (points, arms) array of pull counts."""
    return compute_diversity_from_sums(pulls.sum(axis=1), (pulls**2).sum(axis=1), pulls.shape[1])
