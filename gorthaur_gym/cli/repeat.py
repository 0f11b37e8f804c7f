"""`gorthaur repeat`."""

from contextlib import chdir
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gorthaur_gym.cli.app import app, create_console
from gorthaur_gym.cli.bench import JobsOption, SchedulerOption
from gorthaur_gym.cli.report import ResultsArgument

if TYPE_CHECKING:
    import pandas as pd

_ID_COLUMNS = ["env", "agent", "seed"]


@app.command("repeat")
def repeat_study(
    directory: ResultsArgument,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Output directory. Default: DIRECTORY-repeat."),
    ] = None,
    allow_pickle: Annotated[
        bool,
        typer.Option("--allow-pickle", help="Run the code that DIRECTORY stores or names."),
    ] = False,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Tune and run a results directory's grids again, and compare the results.

    No run is reused: an output directory that is not empty gets a suffix -2, -3, ...
    """
    from gorthaur_gym.harness.benchmark import run_grid
    from gorthaur_gym.harness.grid.stored_grids import read_stored_grids
    from gorthaur_gym.harness.results.tables import load_results

    directory = directory.expanduser().resolve()
    out = (out or Path(f"{directory}-repeat")).expanduser().resolve()
    if out == directory:
        raise ValueError("--out must differ from DIRECTORY, whose runs would only be reused")
    candidates = chain([out], (Path(f"{out}-{number}") for number in count(2)))
    output_directory = next(path for path in candidates if not any(path.glob("*")))
    stored_runs = load_results(directory).runs
    for arguments, working_directory in read_stored_grids(directory, allow_pickle):
        with chdir(working_directory if working_directory.is_dir() else Path.cwd()):
            run_grid(**arguments, out=output_directory, jobs=jobs, scheduler=scheduler)

    differences = _list_differences(stored_runs, load_results(output_directory).runs)
    create_console().print(
        f"Repeated in {output_directory}: {len(stored_runs) - len(differences):,} of "
        f"{len(stored_runs):,} runs have the same metrics and tuned settings."
    )
    if differences:
        raise RuntimeError(f"{len(differences):,} runs differ; the first is {differences[0]}")


def _list_differences(stored_runs: "pd.DataFrame", repeated_runs: "pd.DataFrame") -> list[str]:
    """Describe each stored run that the repeat lacks, or in which it has another value."""
    from gorthaur_gym.harness.statistics import get_metric_columns

    columns = ["tuned_settings", *get_metric_columns(stored_runs)]
    stored = stored_runs.set_index(_ID_COLUMNS)[columns]
    repeated = repeated_runs.set_index(_ID_COLUMNS).reindex(index=stored.index, columns=columns)
    is_different = stored.ne(repeated) & ~(stored.isna() & repeated.isna())
    differences = []
    for (env, agent, seed), flags in is_different[is_different.any(axis=1)].iterrows():
        key, name = (env, agent, seed), flags.idxmax()
        detail = f"{name} is {repeated.at[key, name]}, not {stored.at[key, name]}"
        if repeated.loc[key].isna().all():
            detail = "it failed, or no stored grid has it"
        differences.append(f"{agent} on {env}, seed {seed}: {detail}")
    return differences
