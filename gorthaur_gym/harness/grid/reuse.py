"""Deciding which stored runs are still valid.

A key determines the runs of built-in code. Third-party code may also read files, environment
variables or anything else. So the runs of an environment key and an agent key, a series, have a
revision number. A revision is reused only if the files that its runs opened are unchanged and one
of its runs, executed again, has the same outcome.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import pyarrow as pa

from gorthaur_gym.harness.grid.entries import GridEntry, make_agent_entry
from gorthaur_gym.harness.grid.specs import build_agent
from gorthaur_gym.harness.grid.tasks import Grid, Task
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.provenance.input_files import FileDigests
from gorthaur_gym.harness.results.schema import RunKey, RunRow, iterate_columns

SeriesKey = tuple[str, str]
TaskExecutor = Callable[[list[Task]], Iterable[tuple[Task, RunRow]]]


@dataclass
class _Revision:
    """The finished runs of one revision of a series."""

    number: int
    row_indices: dict[int, int] = field(default_factory=dict)  # by seed
    outcome_digests: dict[int, str | None] = field(default_factory=dict)  # by seed
    input_files: set[tuple[str, str]] = field(default_factory=set)


def add_outcomes_to_env_keys(envs: list[GridEntry], execute_tasks: TaskExecutor) -> list[GridEntry]:
    """Add the outcome of a uniform random run to the key of each third-party environment.

    A directory then never compares agents that ran in different versions of an environment.
    """
    if not any(env.is_third_party for env in envs):
        return envs
    agent = make_agent_entry(*build_agent(None, "random"))
    tasks = [Task(env, agent, 0) for env in envs if env.is_third_party]
    keys = {
        task.env.key: Fingerprint(task.env.key, row.get("outcome_digest")).digest
        for task, row in execute_tasks(tasks)
    }
    return [replace(env, key=keys.get(env.key, env.key)) for env in envs]


class ReusePlan:
    """The stored runs that a grid can reuse, and the revision of each of its series.

    Before `get_reused_rows`, execute `verification_tasks` and pass each row to `verify_outcome`.
    """

    def __init__(
        self, grid: Grid, stored: pa.Table, hash_files: Callable[[list[str]], FileDigests]
    ) -> None:
        self.verification_tasks: list[Task] = []
        self._grid, self._seeds = grid, set(grid.seeds)
        self._latest_numbers: dict[SeriesKey, int] = {}
        self._revisions: dict[SeriesKey, dict[int, _Revision]] = defaultdict(dict)
        self._selected: dict[SeriesKey, _Revision] = {}
        self._group_rows(stored)
        for env, agent in grid.list_pairs():
            series = env.key, agent.key
            revision = self._selected[series] = self._select_revision(series, hash_files)
            if revision.row_indices and (env.is_third_party or agent.is_third_party):
                seed = min(self._seeds & revision.row_indices.keys() or revision.row_indices)
                self.verification_tasks.append(Task(env, agent, seed))

    def verify_outcome(self, task: Task, row: RunRow) -> bool:
        """Start a new revision if the outcome differs. Return whether to store `row`."""
        series = task.key[:2]
        revision = self._selected[series]
        if row.get("outcome_digest", "") != revision.outcome_digests[task.seed]:
            revision = self._selected[series] = self._create_revision(series)
        return revision.number != self._latest_numbers[series]  # the last row sets the revision

    def get_revision_number(self, task: Task) -> int:
        return self._selected[task.key[:2]].number

    def get_reused_rows(self) -> dict[RunKey, int]:
        """Return the row index of each valid stored run of the grid, by task key."""
        return {
            (*series, seed): row_index
            for series, revision in self._selected.items()
            for seed, row_index in revision.row_indices.items()
            if seed in self._seeds
        }

    def get_changed_labels(self) -> list[str]:
        """Describe each series that has finished runs, none of which is valid."""
        return [
            f"{agent.label} on {env.label}"
            for env, agent in self._grid.list_pairs()
            if not self._selected[env.key, agent.key].row_indices
            and any(r.row_indices for r in self._revisions[env.key, agent.key].values())
        ]

    def _group_rows(self, stored: pa.Table) -> None:
        names = "env_key", "agent_key", "seed", "revision", "outcome_digest", "input_files"
        for row_index, row in enumerate(iterate_columns(stored, *names, "error")):
            env_key, agent_key, seed, number, outcome_digest, input_files, error = row
            self._latest_numbers[env_key, agent_key] = number
            revisions = self._revisions[env_key, agent_key]
            revision = revisions.pop(number) if number in revisions else _Revision(number)
            revisions[number] = revision  # the most recent is last
            if error is None:
                revision.row_indices.setdefault(seed, row_index)
                revision.outcome_digests.setdefault(seed, outcome_digest)
                revision.input_files.update(json.loads(input_files or "{}").items())

    def _select_revision(
        self, series: SeriesKey, hash_files: Callable[[list[str]], FileDigests]
    ) -> _Revision:
        """Return the most recent revision with finished runs and unchanged files, or a new one."""
        for revision in reversed(self._revisions[series].values()):
            paths = [path for path, _ in revision.input_files]
            is_unchanged = not paths or set(hash_files(paths).items()) == revision.input_files
            if revision.row_indices and is_unchanged:
                return revision
        return self._create_revision(series)

    def _create_revision(self, series: SeriesKey) -> _Revision:
        return _Revision(max(self._revisions[series], default=-1) + 1)
