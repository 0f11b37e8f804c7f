"""`gorthaur list`."""

import inspect
from importlib.metadata import EntryPoint

from gorthaur_gym.cli.app import app, print_table
from gorthaur_gym.core.registry import get_agent_entry_points
from gorthaur_gym.envs.ids import get_presets


@app.command("list")
def list_components() -> None:
    """List the environments and the agents."""
    summaries = {id_: preset.summary for id_, preset in get_presets().items()}
    summaries["Table-v0"] = "A user-supplied Dataset"
    print_table({"environment": id_, "description": summary} for id_, summary in summaries.items())
    entry_points = sorted(get_agent_entry_points().items())
    print_table(
        {"agent": name, "description": _get_summary(entry_point)}
        for name, entry_point in entry_points
    )


def _get_summary(entry_point: EntryPoint) -> str:
    try:
        return (inspect.getdoc(entry_point.load()) or "").partition("\n")[0]
    except Exception as error:  # one failing plug-in must not hide the other agents
        return f"cannot be loaded: {error}"
