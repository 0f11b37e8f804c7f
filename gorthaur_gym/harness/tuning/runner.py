"""Running the studies of a grid together, and replacing its agents with the tuned ones."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from gorthaur_gym.harness.executors.dispatch import Executor, create_progress_bar
from gorthaur_gym.harness.grid.entries import GridEntry
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.tuning.study import Study


def create_studies(grid: Grid) -> list[Study]:
    """Return a study for each environment and agent. Raises for an invalid search space."""
    minimizes = False
    if (metric := grid.tuning.tuning_metric) != "accuracy":
        from gorthaur_gym.harness.statistics import is_minimized  # SciPy takes 0.5 s to import

        minimizes = is_minimized(metric)
    return [Study(env, agent, grid.tuning, minimizes) for env, agent in grid.list_pairs()]


def run_studies(
    studies: list[Study], grid: Grid, executor: Executor, output_directory: Path | None
) -> None:
    """Advance all studies by one batch at a time, so that their runs share the workers."""
    for study in studies if output_directory else ():
        study.open_journal(output_directory, executor.hash_files)  # type: ignore[arg-type]

    run_count = grid.tuning.tuning_runs
    with create_progress_bar() as progress:
        total = sum(study.trial_count for study in studies) * run_count
        progress_id = progress.add_task("Tuning", total=total)
        active = studies
        while batches := [(s, b) for s in active if (b := s.start_batch()) is not None]:
            active = [study for study, _ in batches]
            owners = {task.key: study for study, batch in batches for _, task in batch}
            # With the slowest runs first, the others fill the workers until the batch ends.
            queue = sorted((item for _, batch in batches for item in batch), key=lambda i: -i[0])
            with closing(executor.execute_tasks([task for _, task in queue])) as rows:
                for task, row in rows:
                    owners[task.key].record_run(task, row)
                    progress.advance(progress_id)
            for study in active:
                study.finish_batch()
            finished = (len(s.trials) if s in active else s.trial_count for s in studies)
            progress.update(progress_id, completed=sum(finished) * run_count)


def apply_studies(studies: list[Study], grid: Grid) -> None:
    """Give `grid` the agent to evaluate for each environment."""
    for study in studies:
        labels = study.env.label, study.agent.label
        if reason := study.incompatibility:
            grid.skipped_pairs[labels] = reason
        elif study.space.distributions:
            grid.tuned_agents[labels] = _make_tuned_entry(study, grid)


def _make_tuned_entry(study: Study, grid: Grid) -> GridEntry:
    best, agent, trial_rows = study.select_best(), study.agent, study.list_trial_rows()
    # The tuned values have their own column, so that tuning again supersedes the earlier runs.
    tuned_names = {name if "." not in name else "members" for name in study.space.distributions}
    settings = {name: value for name, value in agent.settings.items() if name not in tuned_names}
    settings |= asdict(grid.tuning) | {"search_space": study.space.describe()}
    key = Fingerprint(agent.key, study.env.key, grid.tuning, best and best.parameters, not best)
    entry = replace(agent, key=key.digest, settings=settings)
    if best is None:
        first = study.trials[0]
        error = f"all {len(study.trials)} tuning trials failed; the first with {first.error}"
        columns = {"trials": trial_rows, "error": error, "traceback": first.traceback}
        return replace(entry, tuning_columns=columns)
    columns = {"trials": trial_rows, "tuned_settings": trial_rows[best.number]["settings"]}
    return replace(entry, instance=study.build_agent(best), tuning_columns=columns)
