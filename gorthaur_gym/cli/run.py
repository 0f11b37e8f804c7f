"""`gorthaur run`."""

import json
from typing import Annotated, Any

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
from gorthaur_gym.core.registry import make_agent, make_env
from gorthaur_gym.datasets.user_files import is_data_file, load_user_dataset
from gorthaur_gym.envs.drifts.registry import make_drift
from gorthaur_gym.envs.named_protocols import (
    build_protocol_options,
    get_default_protocol,
    infer_protocol_name,
)
from gorthaur_gym.harness.simulation.result import IDENTITY_FIELDS, Result
from gorthaur_gym.harness.simulation.run import run


@app.command("run")
@add_dataset_options
@add_protocol_options
def run_agent(
    env: Annotated[str, typer.Argument(help="Environment id or data file.")],
    agent: Annotated[str, typer.Argument(help="name, name:key=value,... or module:Class.")],
    dataset_options: dict[str, Any],
    protocol_options: dict[str, Any],
    seed: Annotated[int, typer.Option(help="Seed of the environment and the agent.")] = 0,
    horizon: Annotated[
        int | None, typer.Option(help="Rounds in the run. Default: the environment's.")
    ] = None,
    holdout: Annotated[
        float, typer.Option(help="Fraction of users held out for cold-start accuracy.")
    ] = 0,
    reward_noise: Annotated[float, typer.Option(help="Probability of flipping a reward.")] = 0,
    drift: Annotated[
        list[str] | None, typer.Option(help="Drift, as name:key=value,... Repeatable.")
    ] = None,
    protocol: ProtocolOption = None,
    arrival_order: ArrivalOrderOption = None,
    expose_user_id: ExposeUserIdOption = None,
    delay: Annotated[int, typer.Option(help="Feedback delay in rounds.")] = 0,
    drop: Annotated[float, typer.Option(help="Fraction of feedback dropped.")] = 0,
    engine: Annotated[str, typer.Option(help="auto, compiled or step.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run one agent in one environment, or on a CSV, Parquet or Excel file."""
    agent_instance = make_agent(agent)
    env_options = drop_unset(
        reward_noise=reward_noise or None,
        arrival_order=arrival_order,
        expose_user_id=expose_user_id,
        **protocol_options,
    )
    if drift:
        env_options["drifts"] = [make_drift(spec) for spec in drift]
    if is_data_file(env):
        protocol = protocol or get_default_protocol(env_options | dataset_options, holdout)
        env, dataset = "Table-v0", load_user_dataset(env, **dataset_options)
        defaults = build_protocol_options(protocol, dataset, has_labels="label" in dataset_options)
        env_options = defaults | env_options | {"dataset": dataset}
        protocol = infer_protocol_name(env_options)
    elif env == "Table-v0":
        raise ValueError("pass a data file instead of Table-v0, as in: gorthaur run ratings.csv")
    elif dataset_options or protocol:
        option = format_option(next(iter(dataset_options), "protocol"))
        raise ValueError(f"{option} needs a data file, and {env!r} is not one")
    result = run(
        make_env(env, **env_options),
        agent_instance,
        seed=seed,
        horizon=horizon,
        holdout=holdout,
        delay=delay,
        drop=drop,
        engine=engine,
    )
    if as_json:
        summary = result.summary() | drop_unset(protocol=protocol)
        tables = {"members": result.get_member_rows(), "phases": result.get_phase_rows()}
        records = {name: list(map(_replace_nan_with_none, rows)) for name, rows in tables.items()}
        print(json.dumps(_replace_nan_with_none(summary) | records, indent=2))
    else:
        _print_result(result, protocol)


def _print_result(result: Result, protocol: str | None) -> None:
    create_console().print(
        f"{result.agent} on {result.env}{' (simulated data)' if result.simulated else ''}: "
        f"{len(result.actions):,} rounds, seed {result.seed}, {result.engine} loop"
        + (f", {protocol} protocol" if protocol else ""),
        style="bold",
    )
    metrics = {key: value for key, value in result.summary().items() if key not in IDENTITY_FIELDS}
    notes, omitted_metrics = metrics.pop("notes"), metrics.pop("omitted_metrics")
    print_table(
        {"metric": f"reference: {key}" if key in result.references else key, "value": value}
        for key, value in metrics.items()
        if value is not None
    )
    if notes:
        create_console().print(f"Note: {notes}.")
    if omitted_metrics:
        create_console().print(f"Omitted {omitted_metrics}")
    if result.member_names:
        print_table(result.get_member_rows())
    if result.marks:
        print_table(result.get_phase_rows())


def _replace_nan_with_none(record: dict[str, Any]) -> dict[str, Any]:
    return {key: None if value != value else value for key, value in record.items()}
