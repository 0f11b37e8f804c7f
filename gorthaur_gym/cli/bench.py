"""`gorthaur bench`."""

import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gorthaur_gym.cli.app import app, create_console, print_table
from gorthaur_gym.cli.dataset_options import add_dataset_options, format_option
from gorthaur_gym.cli.env_options import (
    ArrivalOrderOption,
    ExposeUserIdOption,
    ProtocolOption,
    add_protocol_options,
    drop_unset,
)
from gorthaur_gym.cli.report import generate_report
from gorthaur_gym.datasets.user_files import is_data_file
from gorthaur_gym.envs.named_protocols import get_default_protocol, infer_protocol_name

if TYPE_CHECKING:
    from gorthaur_gym.harness.results.tables import Results

JobsOption = Annotated[
    int | None, typer.Option("--jobs", "-j", help="Number of worker processes. Default: all cores.")
]
SchedulerOption = Annotated[str | None, typer.Option(help="Address of a Dask scheduler.")]
_SIGINT_EXIT_CODE = 130


@app.command("bench")
@add_dataset_options
@add_protocol_options
def run_benchmark(
    dataset_options: dict[str, Any],
    protocol_options: dict[str, Any],
    grid: Annotated[
        Path | None, typer.Argument(help="TOML grid file; options override its values.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", "-e", help="Environment id or data file. Repeatable."),
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option("--agent", "-a", help="As for `run`, or 'linucb:alpha={0.1,1}'. Repeatable."),
    ] = None,
    seeds: Annotated[str | None, typer.Option(help="10 (default), 1000-1009 or 3,5,8.")] = None,
    horizon: Annotated[
        int | None, typer.Option(help="Rounds per run. Default: the environment's.")
    ] = None,
    holdout: Annotated[
        float | None, typer.Option(help="Fraction of users held out for cold-start accuracy.")
    ] = None,
    reward_noise: Annotated[
        float | None, typer.Option(help="Probability of flipping a reward.")
    ] = None,
    drift: Annotated[
        list[str] | None, typer.Option(help="Drift, as name:key=value,... Repeatable.")
    ] = None,
    protocol: ProtocolOption = None,
    arrival_order: ArrivalOrderOption = None,
    expose_user_id: ExposeUserIdOption = None,
    delay: Annotated[int | None, typer.Option(help="Feedback delay in rounds.")] = None,
    drop: Annotated[float | None, typer.Option(help="Fraction of feedback dropped.")] = None,
    tuning_trials: Annotated[
        int | None, typer.Option(help="First tune each agent on each environment, with N trials.")
    ] = None,
    tuning_metric: Annotated[
        str | None, typer.Option(help="Metric to tune for. Default: the primary metric.")
    ] = None,
    tuning_runs: Annotated[int | None, typer.Option(help="Runs per trial. Default: 1.")] = None,
    tuning_seed: Annotated[int | None, typer.Option(help="Seed of tuning. Default: 0.")] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Output directory. Default: gorthaur-results."),
    ] = None,
    report: Annotated[
        bool, typer.Option("--report", help="Also write report.html in the output directory.")
    ] = False,
    tables: Annotated[
        bool,
        typer.Option("--tables", help="Also write a paper's tables (LaTeX, ...) to its tables/."),
    ] = False,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Compare agents across environments and seeds. Rerun the command to resume."""
    from gorthaur_gym.harness.benchmark import describe_failures

    overrides: dict[str, Any] = {"agents": agent or None, "seeds": seeds, "horizon": horizon}
    overrides |= {"holdout": holdout, "delay": delay, "drop": drop}
    overrides |= {"tuning_trials": tuning_trials, "tuning_metric": tuning_metric}
    overrides |= {"tuning_runs": tuning_runs, "tuning_seed": tuning_seed}
    overrides |= {"out": out, "jobs": jobs, "scheduler": scheduler}
    arguments: dict[str, Any] = (
        {"envs": [], "agents": [], "out": "gorthaur-results"}
        | _read_grid_file(grid)
        | drop_unset(**overrides)
    )
    if env:
        arguments["envs"] = [{"data" if is_data_file(name) else "id": name} for name in env]
    if not (arguments["envs"] and arguments["agents"]):
        raise ValueError(
            "specify at least one --env and one --agent, or a TOML file that lists them"
        )
    dataset_options |= drop_unset(protocol=protocol)
    if dataset_options and not any("data" in spec for spec in arguments["envs"]):
        option = format_option(next(iter(dataset_options)))
        raise ValueError(f"{option} needs a data file as an environment")
    env_overrides = drop_unset(
        reward_noise=reward_noise,
        drifts=drift or None,
        arrival_order=arrival_order,
        expose_user_id=expose_user_id,
        **protocol_options,
    )
    arguments["envs"] = [
        spec | env_overrides | (dataset_options if "data" in spec else {})
        for spec in arguments["envs"]
    ]
    for spec in arguments["envs"]:
        grid_options = spec["grid"] if isinstance(spec.get("grid"), dict) else {}
        if "data" in (option_names := {*spec, *grid_options}) and "protocol" not in option_names:
            spec["protocol"] = get_default_protocol(option_names, arguments.get("holdout"))

    results = run_grid_interruptibly(**arguments, adds_references=True)
    metric = arguments.get("tuning_metric")
    if arguments.get("tuning_trials"):
        _print_tuning(results, metric)
    _print_results(results, arguments["out"])
    if tables and len(results.runs):
        _write_tables(Path(arguments["out"]).expanduser(), metric)
    if report and len(results.runs):
        generate_report(Path(arguments["out"]), metric=metric)
    else:
        create_console().print(
            "Next: `gorthaur report` for an HTML report, or `gorthaur export` for tables."
        )
    if len(results.failures):
        raise RuntimeError(describe_failures(results))


def run_grid_interruptibly(envs: Any, agents: Any, *, out: Path | str, **options: Any) -> Results:
    """Call `run_grid`. On `KeyboardInterrupt`, print how to resume and exit."""
    from gorthaur_gym.harness.benchmark import run_grid

    # Dask would log a traceback in addition to the error message for a lost scheduler.
    logging.getLogger("distributed.client").disabled = True
    try:
        return run_grid(envs, agents, out=out, **options)
    except KeyboardInterrupt:
        create_console(stderr=True).print(
            f"Interrupted. The finished runs are in {out}; rerun the command to resume."
        )
        raise typer.Exit(_SIGINT_EXIT_CODE) from None


def _read_grid_file(grid: Path | None) -> dict[str, Any]:
    from gorthaur_gym.harness.grid_file import read_grid

    if grid is None:
        return {}
    if grid.suffix.lower() != ".toml":
        raise ValueError(f"{grid} is not a .toml file; put --env or --agent before each name")
    sys.path.append(str(grid.expanduser().parent.resolve()))  # resolves its module:Class specs
    return read_grid(grid)


def _write_tables(directory: Path, metric: str | None) -> None:
    from gorthaur_gym.harness.paper_tables import write_paper_tables
    from gorthaur_gym.harness.results.tables import load_results

    paths = write_paper_tables(load_results(directory).table, directory / "tables", metric)
    names = ", ".join(path.name for path in paths)
    create_console().print(f"Tables in {directory / 'tables'}: {names}")


def _print_tuning(results: Results, metric: str | None) -> None:
    from gorthaur_gym.harness.benchmark import describe_untuned_agents

    primary_metrics = results.table.groupby("env")["primary_metric"].first()
    # A trial's own value is biased by the selection.
    values = results.trials["confirmed_value"].fillna(results.trials["value"])
    for env, env_trials in results.trials.groupby("env", sort=False):
        rows = [
            {
                "agent": agent,
                "trials": len(trials),
                "failed": int(trials["error"].notna().sum()),
                "default": values[trials.index[0]],
                "tuned": values[best.Index],
                "settings": best.settings.replace(",", ", ")
                + " (the default)" * (best.trial == 0)
                + (
                    f" (misses a target by {best.target_shortfall:.3f})"
                    * (best.target_shortfall > 0)
                ),
            }
            for agent, trials in env_trials.groupby("agent", sort=False)
            for best in trials[trials["is_best"]].itertuples()
        ]
        if rows:
            print_table(rows, f"Tuning on {env}: validation {metric or primary_metrics[env]}")
    for line in describe_untuned_agents(results):
        create_console().print(line)


def _print_results(results: Results, output_directory: Path | str) -> None:
    from gorthaur_gym.harness.export import format_env_title, format_leaderboard

    leaderboard = format_leaderboard(results.runs, is_compact=True)
    protocols = {  # of the data files, by title
        format_env_title(env, runs, "simulated"): f", {infer_protocol_name(settings)} protocol"
        for env, runs in results.runs.groupby("env")
        if (settings := json.loads(runs["env_settings"].iloc[0]))["id"] == "Table-v0"
    }
    for env, rows in leaderboard.groupby("environment", sort=False):
        seed_counts, uncertainties = (
            " or ".join(sorted(set(rows[name]) - {""})) for name in ("seeds", "± and p cover")
        )
        title = (
            f"{env}, seeds: {seed_counts}{protocols.get(env, '')}\n"
            f"Ranked by {rows['ranked by'].iloc[0]}; ± and p cover {uncertainties}"
        )
        hidden = ["environment", "ranked by", "± and p cover", *["seeds"] * seed_counts.isdigit()]
        rows = rows.loc[:, (rows != "").any()].drop(columns=hidden)
        print_table(rows.rename(columns={"p against best": "p"}).to_dict("records"), title)
    for omission in results.runs["omitted_metrics"].dropna().unique():
        create_console().print(f"Omitted {omission}")
    if len(results.failures):
        errors = results.failures.groupby(["env", "agent"], sort=False)["error"]
        print_table(
            errors.agg(runs="size", error="first").reset_index().to_dict("records"), "Failed"
        )
    create_console().print(
        f"Runs in {output_directory}: {len(results.runs) - results.reused:,} executed, "
        f"{results.reused:,} reused.\n"
        "±: half-width of the 95% interval; p: paired t-test against the best (Holm)."
        + ("\nfirst time: the accuracy without repeats." if "first time" in leaderboard else "")
    )
