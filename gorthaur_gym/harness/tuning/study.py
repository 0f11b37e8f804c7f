"""The tuning of one agent in one environment: its tasks, their stored outcomes and the result."""

import copy
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from gorthaur_gym.core.agent import Problem
from gorthaur_gym.harness.grid.entries import GridEntry, extend_key
from gorthaur_gym.harness.grid.tasks import Task
from gorthaur_gym.harness.grid.tuning_options import TuningOptions
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.provenance.input_files import FileDigests
from gorthaur_gym.harness.results.labels import format_settings, to_json_value
from gorthaur_gym.harness.results.rows import make_failure_row
from gorthaur_gym.harness.results.schema import RunRow
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.tuning.confirmation import select_trial
from gorthaur_gym.harness.tuning.journal import Record, append_record, read_records
from gorthaur_gym.harness.tuning.search import Search, Trial
from gorthaur_gym.harness.tuning.space import Space
from gorthaur_gym.harness.tuning.template import AgentTemplate

_INCOMPATIBILITY_MESSAGE = "needs binary contexts"

type Batch = list[tuple[float, Task]]  # with the expected seconds of each task


class Study:
    """Pass the row of each task from `iterate_batches` to `record_run`, before the next batch.

    The sampler is deterministic. A resumed study therefore samples the same trials again, and
    finds their runs in the journal. A study holds no reference to the evaluation's seeds, and
    its tasks have only the tuning environment.

    Attributes:
        env, agent: The entries of the grid.
        trial_count: The budget. An agent without a search space has at most its first trial.
        metric: The objective.
        best: After the last batch, the selected trial; None if all failed.
    """

    def __init__(
        self, env: GridEntry, agent: GridEntry, options: TuningOptions, metric: Metric
    ) -> None:
        assert env.tuning_env is not None
        self.env, self.metric, self._options = env, metric, options
        self.best: Trial | None = None
        # The label keeps the tasks of two equal environments distinct.
        tuning_key = Fingerprint(env.tuning_env.key, env.label).digest
        run_options = {**env.run_options, "trial_metric": metric.name}
        if "holdout" in getattr(metric, "requires", ()):
            if not run_options["holdout"]:
                raise ValueError(f"tuning for {metric.name} requires a positive holdout")
        elif metric.name not in (agent.metrics or ()):
            run_options["holdout"] = 0.0  # otherwise, trials hold out some of the tuning users
        self._tuning_env = replace(env.tuning_env, key=tuning_key, run_options=run_options)
        self._template, self.space = _resolve_space(env, agent)
        self.agent = extend_key(agent, self.space.describe(), self.space.choices, metric.name)
        defaults = {name: self._template.get_value(name) for name in self.space.distributions}
        # Without a space, one trial finds out whether the agent accepts real-valued contexts.
        dataset = getattr(env.instance.unwrapped, "dataset", None)
        has_real_contexts = getattr(dataset, "context_type", None) == "real"
        self.trial_count = options.tuning_trials if defaults else int(has_real_contexts)
        self._search = Search(
            self.space, defaults, self.trial_count, options.tuning_seed, metric.sign
        )
        self.trials = self._search.trials  # each batch extends this list
        self._records: dict[tuple[str, int], Record] = {}
        self._stored_records: dict[str, Record] = {}
        self._journal_path: Path | None = None
        self._baseline_digests: list[str | None] = []
        self._is_verified = False

    @property
    def incompatibility(self) -> str | None:
        """The reason why the agent does not apply to the environment, or None."""
        error = self.trials[0].error if self.trials else None
        return error.partition(": ")[2] if error and _INCOMPATIBILITY_MESSAGE in error else None

    def open_journal(self, directory: Path, hash_files: Callable[[list[str]], FileDigests]) -> None:
        """Store the runs in `directory`, and reuse those whose input files are unchanged."""
        name = Fingerprint(self._tuning_env.key, self.agent.key).digest
        self._journal_path = directory / "tuning" / f"{name}.log"
        self._is_verified = self.env.is_third_party or self.agent.is_third_party
        records = read_records(self._journal_path)
        files = {key: json.loads(r.get("input_files") or "{}") for key, r in records.items()}
        paths = list({path for digests in files.values() for path in digests})
        current = hash_files(paths).items() if paths else {}.items()
        self._stored_records = {
            key: record
            for key, record in records.items()
            if not record.get("error") and files[key].items() <= current
        }

    def iterate_batches(self) -> Iterator[Batch]:
        """Yield the tasks of the search and then of the confirmation, and set `best`."""
        search, options = self._search, self._options
        while self.trial_count and not self.incompatibility and (trials := search.ask_batch()):
            records = yield from self._run_trials(trials, options.run_seeds)
            for trial, trial_records in zip(trials, records, strict=True):
                trial.set_outcome(trial_records)
            if len(self.trials) == 1:
                self._baseline_digests = [records[0][0].get("outcome_digest")]
            search.tell_batch()
        if self.trials:
            self.best = yield from select_trial(self.trials, self.metric, options, self._run_trials)

    def _run_trials(
        self, trials: list[Trial], seeds: Sequence[int]
    ) -> Generator[Batch, None, list[list[Record]]]:
        """Yield the runs that have no record yet, and return the records of each trial."""
        env, tasks = self._tuning_env, {}
        # If the evaluation has other users, a gain must generalize beyond the tuning users.
        tests_users = seeds in self._options.test_seeds and env.instance is not self.env.instance
        env = replace(env, run_options={**env.run_options, "tests_users": tests_users})
        # Third-party code may read any input. Its first trial always runs, and the others are
        # reused only after the same outcome.
        is_reusable = len(self.trials) > 1 or not self._is_verified
        records = self._records
        keys = [
            Fingerprint(
                self.agent.key, self._baseline_digests, trial.parameters, tests_users
            ).digest
            for trial in trials
        ]
        for (trial, key), seed in product(zip(trials, keys, strict=True), seeds):
            if is_reusable and (record := self._stored_records.get(f"{key}-{seed}")):
                records[key, seed] = record
            elif (key, seed) not in records:
                try:
                    agent = replace(self.agent, key=key, instance=self.build_agent(trial))
                    tasks[key, seed] = Task(env, agent, seed, self._is_verified)
                except Exception as error:  # the constructor rejects these settings
                    records[key, seed] = make_failure_row(error)
        expected_seconds = fmean(trial.seconds for trial in self.trials)
        yield [(expected_seconds, task) for task in tasks.values()]
        for (trial, key), seed in product(zip(trials, keys, strict=True), seeds):
            if not trial.error and (message := records[key, seed].get("error")):
                trial.error, trial.traceback = message, records[key, seed]["traceback"]
        return [[records[key, seed] for seed in seeds] for key in keys]

    def record_run(self, task: Task, row: RunRow) -> None:
        record = {name: value for name, value in row.items() if name != "versions"}
        self._records[task.agent.key, task.seed] = record
        if self._journal_path:
            append_record(self._journal_path, f"{task.agent.key}-{task.seed}", record)

    def build_agent(self, trial: Trial) -> Any:
        if trial.parameters is not None:
            return self._template.build(trial.settings)
        if not self.space.distributions:
            return copy.deepcopy(self.agent.instance)
        # Unlike a copy, this is untrained. Unlike `_template`, it selects its own members.
        return AgentTemplate(self.agent.instance, self.agent.arguments).build({})

    def list_trial_rows(self) -> list[dict[str, Any]]:
        """Return the rows of the table `trials`."""
        return [
            {
                "trial": trial.number,
                "settings": format_settings(to_json_value(trial.settings)),
                "value": trial.value,
                "target_shortfall": trial.target_shortfall,
                "confirmed_value": trial.confirmed_value,
                "p": trial.p,
                "is_best": trial is self.best,
                "seconds": trial.seconds,
                "error": trial.error,
            }
            for trial in self.trials
        ]


def _resolve_space(env: GridEntry, agent: GridEntry) -> tuple[AgentTemplate, Space]:
    """Return the user's space, or else those that the agent and its members declare."""
    assert env.tuning_env is not None
    template = AgentTemplate(agent.instance, agent.arguments)
    if template.needs_problem and agent.search_space != {}:
        # The evaluation's horizon selects the members. No other part of its problem is read.
        problem = replace(Problem.of(env.tuning_env.instance), horizon=env.settings["horizon"])
        with suppress(ValueError):  # the first trial reports this error
            template.select_members(problem)
    is_given = agent.search_space is not None
    space = Space(agent.search_space if is_given else template.get_default_space())
    if space.distributions:
        template.check_rebuild()
    return template, space
