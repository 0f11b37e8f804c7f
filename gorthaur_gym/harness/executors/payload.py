"""Serialization of environments and agents for worker processes, and execution in a worker."""

import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gorthaur_gym.harness.executors.serial import execute_run
from gorthaur_gym.harness.grid.entries import GridEntry
from gorthaur_gym.harness.grid.tasks import Task
from gorthaur_gym.harness.provenance.pickling import pickle_with_code
from gorthaur_gym.harness.results.rows import make_failure_row
from gorthaur_gym.harness.results.schema import RunKey, RunRow

_MAX_CACHED_INSTANCES = 64
_instance_cache: dict[tuple[str, str], Any] = {}  # by batch id and entry key, in LRU order
_execution_lock = threading.Lock()  # some agents use global random generators


class TaskRequest(NamedTuple):
    """A task as it is sent to a worker. Tasks that are submitted together share a `batch_id`."""

    batch_id: str
    key: RunKey
    options: dict[str, Any]


def serialize_entries(tasks: list[Task]) -> Iterator[tuple[str, bytes]]:
    """Yield the key and the payload of each distinct environment and agent of `tasks`."""
    entries = {entry.key: entry for task in tasks for entry in (task.env, task.agent)}
    return ((key, _serialize_entry(entry)) for key, entry in entries.items())


def execute_request(read_payload: Callable[[str], bytes], request: TaskRequest) -> RunRow:
    """Execute a task in a worker. `read_payload` returns the payload for an entry key."""
    entry_keys, seed = request.key[:2], request.key[2]
    with _execution_lock:
        try:
            (env, _), (agent, metrics) = (
                _load_instance(read_payload, request.batch_id, k) for k in entry_keys
            )
        except Exception as error:
            return make_failure_row(error)
        return execute_run(env, agent, seed, metrics, **request.options)


def _serialize_entry(entry: GridEntry) -> bytes:
    """Pickle the instance with its data and user code, so that a worker needs no shared files."""
    payload = entry.instance, entry.metrics
    try:
        with suppress(TypeError, pickle.PicklingError):
            return pickle_with_code(payload, entry.user_modules)
        return pickle_with_code(payload)  # workers may be able to import the modules
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"{entry.label}{' or metrics' if entry.metrics else ''} cannot be pickled "
            f"for worker processes ({error}); use jobs=1"
        ) from error


def _load_instance(read_payload: Callable[[str], bytes], batch_id: str, entry_key: str) -> Any:
    cache, key = _instance_cache, (batch_id, entry_key)
    # Unpickling redefines the user's classes, which invalidates the instances of other batches.
    if cache and next(iter(cache))[0] != batch_id:
        cache.clear()
    cache[key] = cache.pop(key) if key in cache else pickle.loads(read_payload(entry_key))
    if len(cache) > _MAX_CACHED_INSTANCES:
        del cache[next(iter(cache))]
    return cache[key]
