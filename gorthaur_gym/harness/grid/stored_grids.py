"""The grids of a results directory's commands, from which `gorthaur repeat` runs them again.

Each is a file `grids/<digest>.json`. Names and tables are stored as they were given. Python objects
and the user's agent classes are pickled with their code. Real data is never copied: a built-in
dataset is stored as its id, and a data file as its path.
"""

import base64
import copy
import json
import os
import pickle
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from gorthaur_gym.core.atomic import atomic_store
from gorthaur_gym.core.registry import get_agent_entry_points
from gorthaur_gym.datasets.user_files import PATH_OPTIONS
from gorthaur_gym.envs.drifts.registry import DRIFT_CLASSES
from gorthaur_gym.envs.ids import load_dataset
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.grid.entries import GridEntry
from gorthaur_gym.harness.grid.specs import BuiltAgent, expand_spec
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.provenance.pickling import pickle_with_code

_MAX_PICKLE_BYTES = 50_000_000


class StoredGrid(NamedTuple):
    arguments: dict[str, Any]  # of `benchmark`
    working_directory: Path  # to which the paths in the arguments are relative


class _DatasetReference(NamedTuple):
    """Takes the place of a dataset in a pickle."""

    env_id: str | None

    def __reduce__(self) -> Any:
        if self.env_id is None:
            raise pickle.PicklingError("a results directory holds no copy of a real Dataset")
        return load_dataset, (self.env_id,)


def store_grid(grid: Grid, directory: Path) -> None:
    """Write `grid`. A part that cannot be stored has the reason instead, which a repeat raises."""
    options = grid.options | asdict(grid.tuning) | {"seeds": grid.seeds}
    entries = [(entry.label, entry.settings) for entry in grid.envs + grid.agents]
    digest = Fingerprint(json.dumps([options, entries])).digest
    document = {
        "time": time.time_ns(),
        "working_directory": str(Path.cwd()),
        "options": options,
        "envs": {entry.label: _encode_env(entry) for entry in grid.envs},
        "agents": {entry.label: _encode_agent(entry) for entry in grid.agents},
        "metrics": {name: _encode_object(function) for name, function in grid.metrics.items()},
    }
    with atomic_store(directory / "grids" / f"{digest}.json") as path:
        path.write_text(json.dumps(document, indent=1), "utf-8")


def read_stored_grids(directory: Path, allow_pickle: bool = False) -> list[StoredGrid]:
    """Return the grids in the order of their commands.

    Without `allow_pickle`, a grid that contains a pickle or names code to import is an error.
    """
    grids = []
    for path in (directory / "grids").glob("*.json"):
        try:
            document = json.loads(path.read_bytes())
            arguments = document["options"] | {
                part: {k: _decode_item(k, item, allow_pickle) for k, item in document[part].items()}
                for part in ("envs", "agents", "metrics")
            }
            grid = StoredGrid(arguments, Path(document["working_directory"]))
            grids.append((int(document["time"]), grid))
        except Exception as error:  # unpickling can raise anything
            raise ValueError(f"cannot repeat the grid in {path}: {error}") from error
    if not grids:
        raise ValueError(f"{directory} has no stored grid; run its command again, which stores one")
    return [grid for _, grid in sorted(grids, key=lambda item: item[0])]


def _encode_agent(entry: GridEntry) -> dict[str, Any]:
    arguments = {**entry.arguments, "search_space": entry.search_space}
    as_json = None if entry.user_modules else _encode_json(entry.spec)
    return as_json or _encode_object(BuiltAgent(entry.instance, arguments))


def _encode_env(entry: GridEntry) -> dict[str, Any]:
    if as_json := _encode_json(entry.spec):
        return as_json
    table, replacements = entry.instance.unwrapped, {}
    if isinstance(table, TableEnv):
        env_id = table.spec.kwargs.get("preset") if table.spec else None
        if env_id or not table.dataset.simulated:
            replacements[id(table.dataset)] = _DatasetReference(env_id)
    spec = copy.deepcopy(entry.spec, replacements)
    if isinstance(spec, gym.Env) and isinstance(spec.unwrapped, TableEnv):
        spec.unwrapped.discard_episode()
    return _encode_object(spec, entry.user_modules)


def _encode_json(spec: Any) -> dict[str, Any] | None:
    try:
        return {"spec": json.loads(json.dumps(spec, default=os.fspath))}
    except TypeError, ValueError:
        return None


def _encode_object(value: Any, modules: set[str] | None = None) -> dict[str, Any]:
    modules = Fingerprint(value).user_modules if modules is None else modules
    try:
        content = pickle_with_code(value, modules)
    except Exception as error:  # with jobs=1, a grid needs no picklable object
        return {"error": str(error)}
    if len(content) > _MAX_PICKLE_BYTES:
        return {"error": f"its pickle exceeds {_MAX_PICKLE_BYTES:,} bytes"}
    return {"pickle": base64.b64encode(content).decode()}


def _decode_item(label: str, item: dict[str, Any], allow_pickle: bool) -> Any:
    if "error" in item:
        raise ValueError(f"{label} was not stored ({item['error']}); run the script again")
    if not allow_pickle and (
        "spec" not in item or any(map(_names_code, expand_spec(item["spec"])))
    ):
        raise ValueError(
            f"{label} is a pickle or names a module, which can run any code; "
            "if you trust the directory, pass --allow-pickle"
        )
    return item["spec"] if "spec" in item else pickle.loads(base64.b64decode(item["pickle"]))


def _names_code(spec: Any) -> bool:
    """Return whether building `spec` may import a `module:name` or unpickle a saved agent."""
    registered_names = {*get_agent_entry_points(), *DRIFT_CLASSES}
    return any(
        "allow_pickle" in text
        or "\\" in text  # a JSON escape in a setting can encode a colon
        or not registered_names.issuperset(re.findall(r"(?:^|[=,\[])\s*([^:=,\[]*):", text))
        for text in _iterate_names(spec)
    )


def _iterate_names(spec: Any) -> Iterator[str]:
    """Yield the strings of a specification, except for its label and the paths of its data."""
    if isinstance(spec, dict):
        ignored_keys = ("name", "data", *PATH_OPTIONS)
        spec = [item for item in spec.items() if item[0] not in ignored_keys]
    if isinstance(spec, list | tuple):
        for item in spec:
            yield from _iterate_names(item)
    elif isinstance(spec, str):
        yield spec
