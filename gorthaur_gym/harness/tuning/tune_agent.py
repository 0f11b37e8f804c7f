"""Tuning one agent in one environment."""

import copy
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import pandas as pd

from gorthaur_gym.core.agent import Agent
from gorthaur_gym.core.search_space import SearchSpace
from gorthaur_gym.core.validation import check_count
from gorthaur_gym.harness.executors.cluster import Scheduler
from gorthaur_gym.harness.executors.dispatch import open_executor
from gorthaur_gym.harness.grid.specs import EnvSpec
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.simulation.custom_metrics import MetricFunctions
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.tuning.runner import create_studies, run_studies


@dataclass(frozen=True, eq=False)
class TuningResult:
    """The outcome of `tune_agent`.

    Attributes:
        agent: A new agent with the selected settings, untrained.
        settings: Its values of the tuned settings.
        value: Its metric in the search. It is optimistic, so report one from `evaluation_env`.
        trials: A row per trial, with `trial`, `settings`, `value`, `target_shortfall`, `is_best`,
            `seconds`, `error` and a column per setting. Trial 0 is the agent as given. It and the
            finalist have a `confirmed_value` from fresh seeds, and the finalist its `p`-value.
        evaluation_env: The environment in which no test user is one that tuning saw. Run it with
            the same `horizon` and `holdout`.
    """

    agent: Agent
    settings: dict[str, Any]
    value: float
    trials: pd.DataFrame
    evaluation_env: gym.Env[Any, Any]

    def __repr__(self) -> str:
        return f"TuningResult({self.settings}: {self.value:.3f}, of {len(self.trials):,} trials)"


def tune_agent(
    env: EnvSpec,
    agent: Agent | str,
    search_space: SearchSpace | None = None,
    metric: str | Metric | None = None,
    trial_count: int = 50,
    *,
    seed: int = 0,
    runs_per_trial: int = 1,
    horizon: int | None = None,
    holdout: float = 0.0,
    delay: int = 0,
    drop: float = 0.0,
    metrics: MetricFunctions | None = None,
    jobs: int | None = 1,
    out: str | os.PathLike[str] | None = None,
    scheduler: Scheduler | None = None,
) -> TuningResult:
    """Search for the agent's best settings, with Optuna's TPE sampler.

    The best trials then run on fresh seeds, and the agent keeps its settings unless one of them
    is significantly better. All runs use seeds from 10⁹ up, and no test or held-out users. A trial
    that misses the agent's diversity targets is a finalist only if all do. A failed trial is
    recorded and skipped.

    Args:
        env: An id, an environment, a dataset or a table, as for `benchmark`.
        agent: A name or an agent, which is not modified.
        search_space: For each setting a `Range`, a list of choices or an Optuna distribution. A
            member's setting is named like "linucb.alpha", and in a second member of that kind
            "linucb-2.alpha". Default: the `search_space` of the agent and of its members, without
            the settings that are in the agent's name or differ from their defaults.
        metric: A metric's name, "NAME:minimize", "NAME:maximize" or a `Metric`. Default: the
            environment's primary metric.
        trial_count: The number of trials, including the first, which is the agent as given.
        seed: Determines all trials, with any `jobs` and `scheduler`.
        runs_per_trial: The number of runs over which a trial's metric is averaged.
        horizon: The rounds of the intended evaluation. Default: the environment's.
        holdout: The fraction of the users whom that evaluation holds out.
        delay: The rounds by which its feedback is delayed.
        drop: The fraction of its feedback that is never delivered.
        metrics: Custom metrics, as for `run`.
        jobs: The number of processes, or None for one per core. Up to four trials run at a time.
        out: A directory that stores each trial's runs, from which the same call resumes.
        scheduler: The address of a Dask scheduler, or a client.

    Returns:
        The tuned agent, the trials, and the environment in which to evaluate it.

    Raises:
        ValueError: An argument is invalid, or `metric` has no direction.
        RuntimeError: All trials failed.

    >>> space = {"alpha": [0.5, 50]}
    >>> tune_agent("Control-v0", "linucb:alpha=5", space, trial_count=9, horizon=500).settings
    {'alpha': 0.5}
    """
    check_count("trial_count", trial_count, 1, 10_000)
    grid = Grid(
        [env],
        [{"kind": agent, "search_space": search_space}],
        seeds=1,
        metrics=metrics,
        horizon=horizon,
        holdout=holdout,
        delay=delay,
        drop=drop,
        tuning_trials=trial_count,
        tuning_metric=metric,
        tuning_seed=seed,
        tuning_runs=runs_per_trial,
    )
    if len(grid.envs) * len(grid.agents) > 1:
        raise ValueError("tune_agent takes one env and one agent; for several, use benchmark")
    (study,) = create_studies(grid)
    if not study.space.distributions:
        message = f"{study.agent.label} has no setting to tune; pass search_space"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        study.trial_count = 1
    with open_executor(grid, jobs, scheduler) as executor:
        run_studies([study], grid, executor, None if out is None else Path(out).expanduser())
    if (best := study.best) is None or best.value is None:
        raise RuntimeError(f"no trial of {study.agent.label} succeeded: {study.trials[0].error}")
    trials = pd.DataFrame(study.list_trial_rows())
    settings = pd.DataFrame([trial.settings for trial in study.trials], index=trials.index)
    return TuningResult(
        study.build_agent(best),
        copy.deepcopy(best.settings),
        best.value,
        trials.merge(settings, left_index=True, right_index=True, suffixes=("", "_setting")),
        study.env.instance,
    )
