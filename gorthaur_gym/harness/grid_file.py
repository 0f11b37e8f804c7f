"""Reading a benchmark grid from a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from gorthaur_gym.core.registry import is_agent_file
from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.datasets.user_files import PATH_OPTIONS, is_data_file
from gorthaur_gym.harness.grid.tuning_options import TUNING_OPTIONS

_RUN_OPTIONS = ("horizon", "holdout", "delay", "drop")
_GRID_KEYS = ("envs", "agents", "seeds", *_RUN_OPTIONS, *TUNING_OPTIONS, "out", "jobs", "scheduler")


def read_grid(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a grid file. It runs no code, but `benchmark` imports the modules that it names.

    Args:
        path: A TOML file. The paths in it are relative to its directory.

    Returns:
        The keyword arguments for `benchmark`.

    Raises:
        ValueError: The file is not valid TOML, or has an unknown key.
        OSError: The file cannot be read.
    """
    path = Path(path).expanduser()
    try:
        grid = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid UTF-8 TOML: {error}") from error
    for key in grid:
        check_choice(f"key in {path.name},", key, _GRID_KEYS)

    def resolve_path(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve_path(item) for item in value]
        return str(path.parent / Path(str(value)).expanduser())

    def resolve_env_paths(table: dict[str, Any]) -> dict[str, Any]:
        paths = {key: resolve_path(table[key]) for key in ("data", *PATH_OPTIONS) if key in table}
        if isinstance(table.get("grid"), dict):
            paths["grid"] = resolve_env_paths(table["grid"])
        return table | paths

    envs = [resolve_env_paths(env) for env in _list_tables(grid, "envs", "id")]
    agents = _list_tables(grid, "agents", "kind")
    for agent in agents:
        if is_agent_file(agent_name := str(agent.get("kind"))):
            agent.update(kind=resolve_path(agent_name), name=agent.get("name", agent_name))
    if "horizon" in grid and any(map(_has_horizon, envs)):  # the top-level value is the default
        default = {"horizon": grid.pop("horizon")}
        envs = [env if _has_horizon(env) else env | default for env in envs]
    if "out" in grid:
        grid["out"] = resolve_path(grid["out"])
    return grid | {"envs": envs, "agents": agents}


def _list_tables(grid: dict[str, Any], key: str, name_key: str) -> list[dict[str, Any]]:
    """Return `grid[key]` as a list of tables. A string is shorthand for `{name_key: string}`."""
    items = grid.get(key, [])
    tables = []
    for item in items if isinstance(items, list) else [items]:
        if isinstance(item, str):
            item = {"data" if key == "envs" and is_data_file(item) else name_key: item}
        if not isinstance(item, dict):
            raise ValueError(f"{key} must contain names or tables, not {item!r}")
        tables.append(item)
    return tables


def _has_horizon(env: dict[str, Any]) -> bool:
    return "horizon" in env or (isinstance(env.get("grid"), dict) and "horizon" in env["grid"])
