"""Running a benchmark: every agent in every environment for every seed."""

import logging
import os
import warnings
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gorthaur_gym.harness.executors.cluster import Scheduler
from gorthaur_gym.harness.executors.dispatch import Executor, create_progress_bar, open_executor
from gorthaur_gym.harness.grid.reuse import ReusePlan, add_outcomes_to_env_keys
from gorthaur_gym.harness.grid.specs import AgentSpecs, EnvSpecs
from gorthaur_gym.harness.grid.stored_grids import store_grid
from gorthaur_gym.harness.grid.tasks import Grid, Task
from gorthaur_gym.harness.results.directory import ResultStore
from gorthaur_gym.harness.results.schema import SCHEMA, RunKey, RunRow, build_table
from gorthaur_gym.harness.results.tables import Results
from gorthaur_gym.harness.simulation.custom_metrics import MetricFunctions
from gorthaur_gym.harness.simulation.metric import Metric


def benchmark(
    envs: EnvSpecs,
    agents: AgentSpecs,
    *,
    seeds: int | str | Iterable[int] = 10,
    horizon: int | None = None,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: Scheduler | None = None,
    holdout: float = 0.0,
    delay: int = 0,
    drop: float = 0.0,
    metrics: MetricFunctions | None = None,
    tuning_trials: int = 0,
    tuning_metric: str | Metric | None = None,
    tuning_runs: int = 1,
    tuning_seed: int = 0,
) -> pd.DataFrame:
    """Run every agent in every environment for every seed.

    A failed run has an `error` and no metrics, and causes a `RuntimeWarning`.

    Args:
        envs: Ids, environments, datasets or tables as in a TOML grid; a list of them, or a
            mapping from their labels.
        agents: Names, agents or tables, likewise. `linucb:alpha={0.1,1}` stands for two agents.
            Each run uses a deep copy, so the agents are not modified.
        seeds: A count, or the seeds themselves.
        horizon: The rounds of a run. Default: each environment's.
        jobs: The number of processes. Default: one per core.
        out: A directory that stores each run when it finishes. Its valid runs are reused.
        scheduler: The address of a Dask scheduler, or a client, to run on a cluster.
        holdout: The fraction of the users who are held out, for `new_user_accuracy`.
        delay: The rounds by which feedback is delayed.
        drop: The fraction of the feedback that is never delivered.
        metrics: Custom metrics, as for `run`.
        tuning_trials: If positive, each agent is first tuned in each environment with this many
            trials, and the column `tuned_settings` has the result. An agent's table may have a
            `search_space`. An agent without one runs as it is. One that needs binary contexts is
            skipped in an environment with real-valued ones.
        tuning_metric: The `metric` of `tune_agent`. Default: each environment's primary metric.
        tuning_runs: The `runs_per_trial` of `tune_agent`.
        tuning_seed: The `seed` of `tune_agent`.

    Returns:
        A row per run, with its labels, seed, metrics and settings.

    Raises:
        ValueError: An argument is invalid. No run has started then.
        OSError: `out` cannot be written, or the scheduler cannot be reached.

    >>> table = benchmark(["Control-v0"], ["linucb", "random"], seeds=2, horizon=500, jobs=1)
    >>> table.groupby("agent")["accuracy"].mean().idxmax()
    'linucb'
    """
    results = run_grid(
        envs,
        agents,
        seeds=seeds,
        horizon=horizon,
        jobs=jobs,
        out=out,
        scheduler=scheduler,
        holdout=holdout,
        delay=delay,
        drop=drop,
        metrics=metrics,
        tuning_trials=tuning_trials,
        tuning_metric=tuning_metric,
        tuning_runs=tuning_runs,
        tuning_seed=tuning_seed,
    )
    if len(results.failures):
        warnings.warn(describe_failures(results), RuntimeWarning, stacklevel=2)
    for line in describe_untuned_agents(results) if tuning_trials else ():
        logging.getLogger(__name__).warning(line)
    return results.table


def run_grid(
    envs: EnvSpecs,
    agents: AgentSpecs,
    *,
    seeds: int | str | Iterable[int] = 10,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: Scheduler | None = None,
    **options: object,
) -> Results:
    """Like `benchmark`, but return all tables, and do not warn about failed runs.

    Args:
        envs: The environments, as for `benchmark`.
        agents: The agents, likewise.
        seeds: A count, or the seeds themselves.
        jobs: The number of processes. Default: one per core.
        out: A directory that stores each run when it finishes. Its valid runs are reused.
        scheduler: The address of a Dask scheduler, or a client, to run on a cluster.
        **options: The other keywords of `benchmark`.

    Returns:
        The tables of this call's runs, including the reused ones.

    Raises:
        ValueError: An argument is invalid. No run has started then.
        OSError: `out` cannot be written, or the scheduler cannot be reached.
    """
    grid = Grid(envs, agents, seeds, **options)
    store = None if out is None else ResultStore(Path(out))
    with open_executor(grid, jobs, scheduler) as executor:
        return _GridRunner(grid, store, executor).run()


def describe_failures(results: Results) -> str:
    first = results.failures.iloc[0]
    return (
        f"{len(results.failures):,} of {len(results.table):,} runs failed; the first is "
        f"{first['agent']} on {first['env']}, seed {first['seed']}: {first['error']}"
    )


def describe_untuned_agents(results: Results) -> list[str]:
    """Return a line for each agent of a tuned grid that was skipped or ran untuned."""
    untuned = results.runs[results.runs["tuned_settings"] == ""]
    lines = []
    for agent, envs in untuned.groupby("agent", sort=False)["env"].unique().items():
        is_tuned_elsewhere = (results.trials["agent"] == agent).any()
        scope = f" on {', '.join(envs)}" if is_tuned_elsewhere else ""
        lines.append(f"Not tuned (no search space, or all its settings are fixed): {agent}{scope}")
    for (agent, reason), envs in results.skipped.groupby(["agent", "reason"], sort=False)["env"]:
        lines.append(f"Skipped {agent} on {', '.join(envs)}: {reason}")
    return lines


class _GridRunner:
    """Executes the tasks of a grid for which the store has no valid result."""

    def __init__(self, grid: Grid, store: ResultStore | None, executor: Executor) -> None:
        self._grid, self._store, self._executor = grid, store, executor
        self._new_rows: list[RunRow] = []
        self._unstored_arm_names: dict[str, list[str]] = {}

    def run(self) -> Results:
        grid, store = self._grid, self._store
        studies = []
        if grid.tuning.tuning_trials:
            from gorthaur_gym.harness.tuning import runner  # loads Optuna

            studies = runner.create_studies(grid)
        stored_table = store.prepare() if store else SCHEMA.empty_table()
        if store:
            store_grid(grid, store.path)
            grid.envs = add_outcomes_to_env_keys(grid.envs, lambda t: list(self._execute_tasks(t)))
        if studies:
            runner.run_studies(studies, grid, self._executor, store.path if store else None)
            runner.apply_studies(studies, grid)
        index = grid.build_index()
        if store:
            store.extend_index(index)
        self._unstored_arm_names = dict(index.arm_names)

        plan = ReusePlan(grid, stored_table, self._executor.hash_files)
        repeated_keys = self._verify_stored_runs(plan)
        reused_rows = plan.get_reused_rows()
        finished_keys = repeated_keys | reused_rows.keys()
        tasks = [task for task in grid.list_tasks() if task.key not in finished_keys]
        # If no tuning trial succeeded, a task has that error and is not attempted.
        failures: Any = [(task, {}) for task in tasks if "error" in task.agent.tuning_columns]
        tasks = [task for task in tasks if "error" not in task.agent.tuning_columns]
        with closing(self._execute_tasks(tasks)) as rows:
            for task, row in chain(failures, rows):
                self._append_row(task, row, plan)

        new_table = build_table(self._new_rows)
        if store:
            store.compact(new_table)
        new_table = new_table.filter(pc.field("seed").isin(grid.seeds))
        reused_table = stored_table.take(pa.array(reused_rows.values(), pa.int64()))
        return Results(index, pa.concat_tables([reused_table, new_table]), len(reused_table))

    def _verify_stored_runs(self, plan: ReusePlan) -> set[RunKey]:
        """Execute the verification tasks, and return the keys of those stored as new rows."""
        repeated_keys = set()
        with closing(self._execute_tasks(plan.verification_tasks, "Verifying stored runs")) as rows:
            for task, row in rows:
                if plan.verify_outcome(task, row):
                    self._append_row(task, row, plan)
                    repeated_keys.add(task.key)
        if changed_labels := plan.get_changed_labels():
            logging.getLogger(__name__).warning(
                "Stored runs are repeated, because an input changed or the seed does not "
                "determine the outcome: %s",
                ", ".join(changed_labels[:5]) + (", ..." if changed_labels[5:] else ""),
            )
        return repeated_keys

    def _execute_tasks(
        self, tasks: list[Task], title: str = "Runs"
    ) -> Generator[tuple[Task, RunRow]]:
        if self._store:
            tasks = [task._replace(is_verifiable=task.is_third_party) for task in tasks]
        rows = self._executor.execute_tasks(tasks)
        with create_progress_bar() as progress, closing(rows):
            progress_id = progress.add_task(title, total=len(tasks))
            for task, row in rows:
                yield task, row
                progress.advance(progress_id)

    def _append_row(self, task: Task, row: RunRow, plan: ReusePlan) -> None:
        row = row | task.get_identity_columns()
        row["revision"] = plan.get_revision_number(task)
        row["arm_names"] = self._unstored_arm_names.pop(task.env.key, None)
        self._new_rows.append(row)
        if self._store:
            self._store.append(row)
