"""`gorthaur check`."""

from typing import Annotated

import typer

from gorthaur_gym.cli.app import app, print_table
from gorthaur_gym.core.agent import get_label
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.harness.conformance.check_agent import run_checks


@app.command("check")
def check_conformance(
    agent: Annotated[str, typer.Argument(help="name, name:key=value,... or module:Class.")],
    env: Annotated[
        str | None, typer.Option(help="Environment id, for an agent that supports only that one.")
    ] = None,
) -> None:
    """Check that an agent conforms to the agent protocol."""
    agent_instance = make_agent(agent)
    results = list(run_checks(agent_instance, env))
    print_table(result._asdict() for result in results)
    if failure_count := sum(result.status == "FAILED" for result in results):
        raise ValueError(f"{get_label(agent_instance)} fails {failure_count} of the checks")
