"""Each user's contribution to the metrics of a run, in the compact form that is stored with it.

A user's residual is the first-order change of a metric that is due to that user's presence. The
residuals of a run sum to about 0, and those of different runs on one dataset can be paired.
"""

import base64
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.harness.simulation.metric_table import METRICS, REQUIREMENTS
from gorthaur_gym.harness.simulation.result import Result
from gorthaur_gym.harness.simulation.user_totals import sum_segment_rewards

# More users are pooled at random, which leaves a relative error of about 4% in a margin of error.
GROUP_COUNT = 256
_MAX_CODE = 2**15 - 1


def encode_user_residuals(result: Result) -> str | None:
    """Return JSON with 16-bit residuals by metric and user group; None without several users."""
    if not REQUIREMENTS["user_rewards"](result):
        return None
    totals = {
        name: metric.user_totals(result)
        for name, metric in METRICS.items()
        if metric.user_totals and (not metric.function or result.compute_metric(name) is not None)
    }
    totals |= {f"{s}_accuracy": sum_segment_rewards(result, s) for s in result.segment_accuracies}
    totals |= {name: result.user_totals.get(name) for name in result.custom_metrics}
    residuals = {
        name: _compute_group_residuals(*pair)
        for name, pair in totals.items()
        if pair and np.count_nonzero(pair[1]) > 1 and np.isfinite(pair[0]).all()
    }
    if not residuals:
        return None
    values = np.array(list(residuals.values()))
    scales = abs(values).max(axis=1, keepdims=True) / _MAX_CODE
    codes = np.rint(values / np.where(scales, scales, 1)).astype("<i2")
    return json.dumps(
        {
            "scales": dict(zip(residuals, scales.ravel().tolist(), strict=True)),
            "codes": base64.b64encode(codes.tobytes()).decode(),
        }
    )


def decode_user_residuals(texts: Sequence[Any], names: Sequence[str]) -> NDArray[np.float32]:
    """Return an array of shape (texts, names, groups), with NaN where a run has no residuals."""
    residuals = np.full((len(texts), len(names), GROUP_COUNT), np.nan, np.float32)
    for run_residuals, text in zip(residuals, texts, strict=True):
        if isinstance(text, str) and text:
            document = json.loads(text)
            scales, codes = document["scales"], base64.b64decode(document["codes"])
            rows = np.frombuffer(codes, "<i2").reshape(len(scales), -1)
            for (name, scale), row in zip(scales.items(), rows, strict=True):
                if name in names:
                    run_residuals[names.index(name)] = 0
                    run_residuals[names.index(name), : len(row)] = scale * row
    return residuals


def _compute_group_residuals(numerators: Any, denominators: Any) -> NDArray[Any]:
    total = denominators.sum()
    deviations = (numerators - denominators * (numerators.sum() / total)) / total
    # A user pulls the mean towards itself. The root undoes that bias (Bell and McCaffrey, 2002).
    residuals = deviations / np.sqrt(1 - denominators / total)
    return np.bincount(_assign_groups(len(residuals)), residuals)


@lru_cache(maxsize=4)
def _assign_groups(user_count: int) -> NDArray[np.intp]:
    """Return each user's group. It is random, because a file's order of users can be periodic."""
    return np.random.default_rng(0).permutation(user_count) % GROUP_COUNT
