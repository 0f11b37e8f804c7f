"""Selection of the executor: the current process, a process pool or a Dask cluster."""

import uuid
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gorthaur_gym.core.validation import check_count
from gorthaur_gym.harness.executors.cluster import execute_on_cluster, open_client
from gorthaur_gym.harness.executors.local import execute_in_pool
from gorthaur_gym.harness.executors.serial import execute_run
from gorthaur_gym.harness.grid.tasks import Grid, Task
from gorthaur_gym.harness.provenance.input_files import FileDigests, hash_files
from gorthaur_gym.harness.results.labels import to_json_value
from gorthaur_gym.harness.results.schema import RunRow


@dataclass(frozen=True)
class Executor:
    worker_count: int
    client: Any  # a Dask client, or None
    pool_id: str

    def execute_tasks(self, tasks: list[Task]) -> Generator[tuple[Task, RunRow]]:
        """Yield each task with its row, in order of completion."""
        if not tasks:
            return
        if self.client is not None:
            yield from execute_on_cluster(tasks, self.client)
        elif self.worker_count != 1:
            yield from execute_in_pool(tasks, self.worker_count, self.pool_id)
        else:
            for task in tasks:
                arguments = task.env.instance, task.agent.instance, task.seed
                yield task, execute_run(*arguments, task.agent.metrics, **task.get_run_options())

    def hash_files(self, paths: list[str]) -> FileDigests:
        """Hash files on the machine where runs would read them."""
        if self.client is None:
            return hash_files(paths)
        return self.client.submit(hash_files, paths, pure=False).result()


@contextmanager
def open_executor(grid: Grid, jobs: int | None, scheduler: Any) -> Iterator[Executor]:
    jobs = to_json_value(jobs)
    if jobs is None or jobs == -1:
        jobs = joblib.cpu_count()
    else:
        check_count("jobs", jobs, 1, 1024)
    # Workers of an earlier call would have stale modules and environment variables.
    has_third_party_code = any(entry.is_third_party for entry in grid.envs + grid.agents)
    with open_client(scheduler) as client:
        yield Executor(jobs, client, uuid.uuid4().hex if has_third_party_code else "")


def create_progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
