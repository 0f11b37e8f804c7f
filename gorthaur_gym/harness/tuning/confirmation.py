"""The comparison of a study's best trials with the agent's defaults, on fresh seeds.

The best of many noisy trials is often merely lucky. One finalist is therefore selected on more
seeds, and replaces the defaults only if a paired test on yet other seeds shows that it is better.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from gorthaur_gym.harness.grid.tuning_options import FINALIST_COUNT, TuningOptions
from gorthaur_gym.harness.results.user_residuals import decode_user_residuals
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.trial_metrics import TARGET_TOLERANCE
from gorthaur_gym.harness.tuning.journal import Record
from gorthaur_gym.harness.tuning.search import Trial, rank_trials

# Yields the tasks that run trials on seeds, and returns each trial's records.
type TrialRunner = Callable[[list[Trial], Sequence[int]], Generator[Any, None, list[list[Record]]]]

# One-sided levels after the first test seeds and after all. Their sum bounds the type I error.
_SIGNIFICANCE_LEVELS = 0.01, 0.04


def select_trial(
    trials: list[Trial], metric: Metric, options: TuningOptions, run_trials: TrialRunner
) -> Generator[Any, None, Trial | None]:
    """Yield the tasks of `run_trials`, and return the trial to use, or None if all failed."""
    default = trials[0]
    finalists: list[Trial] = []
    for trial in rank_trials(trials, metric.sign):
        if all(trial.parameters != other.parameters for other in [default, *finalists]):
            finalists.append(trial)
    finalists = finalists[:FINALIST_COUNT]
    if len(finalists) > 1:
        seeds: Sequence[int] = [*options.run_seeds, *options.selection_seeds]
        records = yield from run_trials(finalists, seeds)
        finalists = rank_trials(
            [replace(t).set_outcome(r) for t, r in zip(finalists, records, strict=True)],
            metric.sign,
        )
    if not finalists:
        return None if default.error else default
    finalist = trials[finalists[0].number]
    for seeds, level in zip(options.test_seeds, _SIGNIFICANCE_LEVELS, strict=True):
        if default.error or finalist.error:
            break
        records = yield from run_trials([default, finalist], seeds)
        if not (default.error or finalist.error):
            means = [fmean(record["value"] for record in runs) for runs in records]
            default.confirmed_value, finalist.confirmed_value = means
            finalist.p = _test_improvement(records, metric)
            if not level <= finalist.p < 0.5:  # it is significantly better, or no better at all
                return finalist if finalist.p < level else default
    return finalist if default.error and not finalist.error else default


def _test_improvement(records: list[list[Record]], metric: Metric) -> float:
    """Return the one-sided p-value for the second trial being better than the first.

    If they miss the agent's targets by different amounts, the smaller shortfall is better.
    """
    from gorthaur_gym.harness.statistics import run_t_tests  # SciPy takes 0.5 s to import

    def compute_differences(name: str) -> Any:
        return np.diff([[record[name] for record in runs] for runs in records], axis=0).T

    gains, residuals = -compute_differences("target_shortfall"), None
    if abs(gains.mean()) <= TARGET_TOLERANCE:
        gains = metric.sign * compute_differences("value")
        first, second = (
            decode_user_residuals([record.get("user_residuals") for record in runs], [metric.name])
            for runs in records
        )
        residuals = second - first
    p = float(run_t_tests(gains, residuals)["p"][0]) / 2
    return p if gains.mean() > 0 else 1 - p
