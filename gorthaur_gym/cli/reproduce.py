"""`gorthaur reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gorthaur_gym.cli.app import app, create_console, print_table
from gorthaur_gym.cli.bench import JobsOption, SchedulerOption
from gorthaur_gym.cli.report import FiguresOption
from gorthaur_gym.core.validation import check_choice

if TYPE_CHECKING:
    from gorthaur_gym.reproduction import Reproduction

_DEFAULT_DIRECTORY = Path("gorthaur-reproduction")


@app.command("reproduce")
def reproduce_paper(
    env: Annotated[list[str] | None, typer.Option(help="Run only this id. Repeatable.")] = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Use the synthetic sim/ environments.")
    ] = False,
    seeds: Annotated[int, typer.Option(help="Runs per table entry.")] = 10,
    horizon: Annotated[
        int | None, typer.Option(help="Rounds per run. Default: the paper's.")
    ] = None,
    out: Annotated[
        Path, typer.Option(help="Output directory for runs and report.")
    ] = _DEFAULT_DIRECTORY,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    figures: FiguresOption = None,
) -> None:
    """Rerun the Gorthaur-EXP3 paper's experiments, and test its claims."""
    from gorthaur_gym.plotting.style import FORMATS
    from gorthaur_gym.reproduction import reproduce

    if figures is not None:  # fail before the runs start
        check_choice("figure format", figures, FORMATS)
    reproduction = reproduce(
        env,
        simulated=simulated,
        seeds=seeds,
        horizon=horizon,
        out=out,
        jobs=jobs,
        scheduler=scheduler,
    )
    _print_tables(reproduction)
    _print_claims(reproduction)
    create_console().print(f"Report: {reproduction.write(out, figures)}", soft_wrap=True)


def _print_tables(reproduction: Reproduction) -> None:
    from gorthaur_gym.report.pages import format_interval, format_number

    entries = reproduction.cells.query("member == 'portfolio'").dropna(subset="accuracy")
    for table, rows in entries.groupby("table"):
        sharing = "without" if table % 2 else "with"
        print_table(
            (
                {"env": row["env"], "selector": row["form"] + " *" * row["far_off"]}
                | {
                    name: f"{format_interval(row[name], row[f'{name}_half'])} "
                    f"({format_number(row[f'{name}_published'], 2)})"
                    for name in ("accuracy", "diversity")
                }
                for row in rows.to_dict("records")
            ),
            f"Table {table}, {sharing} sharing{_format_data_suffix(reproduction)}: "
            "measured (published); *: large deviation",
        )


def _print_claims(reproduction: Reproduction) -> None:
    from gorthaur_gym.reproduction.claims import CLAIMS
    from gorthaur_gym.reproduction.published import FITTED_SETTINGS

    output = create_console()
    for claim, rows in reproduction.verdicts.groupby("claim"):
        output.print(
            f"Claim {claim}{_format_data_suffix(reproduction)}. {CLAIMS[claim]}", style="bold"
        )
        for row in rows.itertuples():
            output.print(f"  {row.wheel}: {row.verdict}. {row.tally}.")
    output.print(
        f"\n{reproduction.summary}\nFitted to the published values: {'; '.join(FITTED_SETTINGS)}."
    )
    if any("MovieLens" in env for env in reproduction.results.envs):
        output.print("MovieLens's accuracy is a mean rating, so the comparison is approximate.")
    for env, reason in reproduction.missing.items():
        output.print(f"Missing: {env}. {reason}")


def _format_data_suffix(reproduction: Reproduction) -> str:
    return " (simulated data)" if reproduction.simulated else ""
