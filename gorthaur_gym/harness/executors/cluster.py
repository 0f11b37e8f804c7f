"""Execution of tasks on a Dask cluster. Data and user code are sent through the scheduler."""

import logging
import uuid
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from gorthaur_gym.harness.executors.payload import TaskRequest, execute_request, serialize_entries
from gorthaur_gym.harness.grid.tasks import Task
from gorthaur_gym.harness.provenance.versions import get_build_id
from gorthaur_gym.harness.results.rows import make_crash_row
from gorthaur_gym.harness.results.schema import RunRow

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy import Cluster

type Scheduler = str | Client | Cluster


def open_client(scheduler: Any) -> AbstractContextManager[Any]:
    """Connect to an address or a cluster. A client or None is passed through, and not closed."""
    if scheduler is None or hasattr(scheduler, "submit"):
        return nullcontext(scheduler)
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('scheduler requires Dask: pip install ".[cluster]"') from error
    if not scheduler:  # Dask would start a local cluster
        raise ValueError("scheduler must be an address such as tcp://host:8786")
    try:
        return Client(scheduler, set_as_default=False)
    except OSError as error:
        raise OSError(f"cannot connect to the Dask scheduler at {scheduler}: {error}") from error


def execute_on_cluster(tasks: list[Task], client: Any) -> Iterator[tuple[Task, RunRow]]:
    """Yield each task with its row, in order of completion."""
    payloads = dict(serialize_entries(tasks))
    try:
        yield from _execute_with_retries(tasks, payloads, client)
    except (CancelledError, OSError) as error:
        raise OSError(f"the Dask scheduler disconnected or cancelled the runs: {error}") from error


def _execute_with_retries(
    tasks: list[Task], payloads: dict[str, bytes], client: Any
) -> Iterator[tuple[Task, RunRow]]:
    """Tasks that exceed Dask's retry limit for worker crashes are retried once in isolation."""
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        logging.getLogger(__name__).warning("Waiting for a worker to join the cluster...")

    batch_id = uuid.uuid4().hex

    def submit_tasks(batch: list[Task], entry_keys: Iterable[str]) -> dict[Any, Task]:
        # Payloads are Dask tasks, since scattered data would be lost with the worker that has it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            uploads = {key: client.submit(bytes, payloads[key], pure=False) for key in entry_keys}
        futures = client.map(
            _execute_in_worker,
            [uploads[task.env.key] for task in batch],
            [uploads[task.agent.key] for task in batch],
            [TaskRequest(batch_id, task.key, task.get_run_options()) for task in batch],
            client_build_id=get_build_id(),
            key=[f"run-{uuid.uuid4().hex}" for _ in batch],
        )
        return dict(zip(futures, batch, strict=True))

    running_tasks, retry_tasks = submit_tasks(tasks, payloads), []
    try:
        for future in as_completed(running_tasks, loop=client.loop):
            task = running_tasks.pop(future)
            try:
                yield task, future.result()
            except KilledWorker:
                retry_tasks.append(task)
        for task in retry_tasks:
            (future,) = running_tasks = submit_tasks([task], task.key[:2])
            try:
                yield task, future.result()
            except KilledWorker as error:
                yield task, make_crash_row(error)
    finally:
        for future in running_tasks:
            future.release()


def _execute_in_worker(
    env_payload: bytes, agent_payload: bytes, request: TaskRequest, client_build_id: str
) -> RunRow:
    if client_build_id != get_build_id():
        raise RuntimeError(f"a worker has {get_build_id()}, but the client has {client_build_id}")
    payloads = {request.key[0]: env_payload, request.key[1]: agent_payload}
    return execute_request(payloads.__getitem__, request)
