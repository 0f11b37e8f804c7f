"""Running the studies of a grid together, and replacing its agents with the tuned ones."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

from gorthaur_gym.harness.executors.dispatch import Executor, create_progress_bar
from gorthaur_gym.harness.grid.entries import GridEntry
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.simulation.custom_metrics import list_metrics
from gorthaur_gym.harness.simulation.metric import select_metric
from gorthaur_gym.harness.tuning.study import Study


def create_studies(grid: Grid) -> list[Study]:
    """Return a study for each environment and agent. Raises for an invalid space or metric."""
    metrics, studies = list_metrics([env.instance for env in grid.envs], grid.metrics), []
    for env, agent in grid.list_pairs():
        primary_metric = getattr(env.instance.unwrapped, "primary_metric", "accuracy")
        metric = select_metric(grid.tuning.tuning_metric or primary_metric, metrics)
        studies.append(Study(env, agent, grid.tuning, metric))
    return studies


def run_studies(
    studies: list[Study], grid: Grid, executor: Executor, output_directory: Path | None
) -> None:
    """Advance all studies by one batch at a time, so that their runs share the workers."""
    for study in studies if output_directory else ():
        study.open_journal(output_directory, executor.hash_files)  # type: ignore[arg-type]

    run_count = grid.tuning.max_run_count
    with create_progress_bar() as progress:
        progress_id = progress.add_task("Tuning")
        active = {study: study.iterate_batches() for study in studies}
        run_counts: Counter[Study] = Counter()
        while batches := {s: b for s in active if (b := next(active[s], None)) is not None}:
            owners = {task.key: study for study, batch in batches.items() for _, task in batch}
            total = run_counts.total() + sum(run_count - run_counts[study] for study in batches)
            progress.update(progress_id, total=total)  # an upper bound, until the studies end
            # With the slowest runs first, the others fill the workers until the batch ends.
            queue = sorted(chain(*batches.values()), key=lambda item: -item[0])
            with closing(executor.execute_tasks([task for _, task in queue])) as rows:
                for task, row in rows:
                    owners[task.key].record_run(task, row)
                    progress.advance(progress_id)
            run_counts.update(owners.values())


def apply_studies(studies: list[Study], grid: Grid) -> None:
    """Give `grid` the agent to evaluate for each environment."""
    for study in studies:
        labels = study.env.label, study.agent.label
        if reason := study.incompatibility:
            grid.skipped_pairs[labels] = reason
        elif study.space.distributions:
            grid.tuned_agents[labels] = _make_tuned_entry(study, grid)


def _make_tuned_entry(study: Study, grid: Grid) -> GridEntry:
    best, agent, trial_rows = study.best, study.agent, study.list_trial_rows()
    # The tuned values have their own column, so that tuning again supersedes the earlier runs.
    tuned_names = {name if "." not in name else "members" for name in study.space.distributions}
    settings = {name: value for name, value in agent.settings.items() if name not in tuned_names}
    settings |= asdict(grid.tuning) | {
        "search_space": study.space.describe(),
        "tuning_metric": grid.tuning.tuning_metric or study.metric.name,
    }
    key = Fingerprint(agent.key, study.env.key, grid.tuning, best and best.parameters, not best)
    entry = replace(agent, key=key.digest, settings=settings)
    if best is None:
        first = study.trials[0]
        error = f"all {len(study.trials)} tuning trials failed; the first with {first.error}"
        columns = {"trials": trial_rows, "error": error, "traceback": first.traceback}
        return replace(entry, tuning_columns=columns)
    columns = {"trials": trial_rows, "tuned_settings": trial_rows[best.number]["settings"]}
    return replace(entry, instance=study.build_agent(best), tuning_columns=columns)
