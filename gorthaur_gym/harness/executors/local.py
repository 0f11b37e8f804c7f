"""Execution of tasks in a joblib process pool. Workers read payloads from temporary files."""

import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib

from gorthaur_gym.harness.executors.joblib_shutdown import ensure_clean_shutdown
from gorthaur_gym.harness.executors.payload import TaskRequest, execute_request, serialize_entries
from gorthaur_gym.harness.grid.tasks import Task
from gorthaur_gym.harness.results.rows import make_crash_row
from gorthaur_gym.harness.results.schema import RunKey, RunRow

_payload_directories: set[Path] = set()  # those that this worker has read from
_pool_lock = threading.Lock()  # joblib has one pool for all threads


def execute_in_pool(
    tasks: list[Task], worker_count: int, pool_id: str
) -> Iterator[tuple[Task, RunRow]]:
    """Yield each task with its row, in order of completion. Equal `pool_id`s share workers."""
    worker_count = max(min(worker_count, len(tasks)), 2)  # with 1, joblib starts no process
    queued_tasks = iter(tasks)
    running_tasks: dict[RunKey, Task] = {}

    def make_call(task: Task) -> Any:
        running_tasks[task.key] = task
        request = TaskRequest(directory.name, task.key, task.get_run_options())
        return joblib.delayed(_execute_in_worker)(directory, Path.cwd(), request)

    def execute_batch(batch: Iterable[Task]) -> Iterator[tuple[Task, RunRow]]:
        results = _submit_calls(map(make_call, batch), worker_count, pool_id)
        with ensure_clean_shutdown(results):
            for key, row in results:
                yield running_tasks.pop(key), row

    with _write_payloads(tasks) as directory, _pool_lock:
        while True:
            try:
                yield from execute_batch(queued_tasks)
                return
            except BrokenProcessPool:
                # One crash aborts all running tasks. Retrying each in isolation finds the cause.
                for task in list(running_tasks.values()):
                    try:
                        yield from execute_batch([task])
                    except BrokenProcessPool as error:
                        yield running_tasks.pop(task.key), make_crash_row(error)


@contextmanager
def _write_payloads(tasks: list[Task]) -> Iterator[Path]:
    """Yield a temporary directory that has a payload file for each entry key."""
    with tempfile.TemporaryDirectory(prefix="gorthaur-") as directory:
        for key, payload in serialize_entries(tasks):
            try:
                Path(directory, key).write_bytes(payload)
            except OSError as error:
                raise OSError(
                    f"cannot write the workers' data to {Path(directory).parent}: "
                    f"{error.strerror}; free disk space or set TMPDIR"
                ) from error
        yield Path(directory)


def _submit_calls(calls: Iterator[Any], worker_count: int, pool_id: str) -> Any:
    parallel = joblib.Parallel(
        worker_count,
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,  # so that each run is stored when it finishes
        pre_dispatch="4*n_jobs",
        initializer=_initialize_worker,
        initargs=(os.getpid(), pool_id),  # joblib replaces its pool when these change
    )
    with _ignore_sigint():
        return parallel(calls)


@contextmanager
def _ignore_sigint() -> Iterator[None]:
    """Workers inherit the ignored signal, so Ctrl-C prints no traceback while they start."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _initialize_worker(parent_pid: int, pool_id: str) -> None:
    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        for directory in list(_payload_directories):  # a killed parent cannot remove them
            shutil.rmtree(directory, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.getppid() == parent_pid:
        threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _execute_in_worker(directory: Path, cwd: Path, request: TaskRequest) -> tuple[RunKey, RunRow]:
    _payload_directories.add(directory)
    os.chdir(cwd)  # workers are reused, and the parent's working directory may have changed
    return request.key, execute_request(lambda key: (directory / key).read_bytes(), request)
