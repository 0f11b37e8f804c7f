"""The tuning of one agent in one environment: its tasks, their stored outcomes and the result."""

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from gorthaur_gym.core.agent import Problem
from gorthaur_gym.harness.grid.entries import GridEntry
from gorthaur_gym.harness.grid.tasks import Task
from gorthaur_gym.harness.grid.tuning_options import TuningOptions
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from gorthaur_gym.harness.provenance.input_files import FileDigests
from gorthaur_gym.harness.results.labels import format_settings, to_json_value
from gorthaur_gym.harness.results.rows import make_failure_row
from gorthaur_gym.harness.results.schema import RunRow
from gorthaur_gym.harness.tuning.journal import Journal, Record
from gorthaur_gym.harness.tuning.search import Search, Trial
from gorthaur_gym.harness.tuning.space import Space
from gorthaur_gym.harness.tuning.template import AgentTemplate

_INCOMPATIBILITY_MESSAGE = "needs binary contexts"


class Study:
    """Alternate `start_batch`, `record_run` for each of its tasks, and `finish_batch`.

    The sampler is deterministic. A resumed study therefore samples the same trials again, and
    finds their runs in the journal. A study holds no reference to the evaluation's seeds, and
    its tasks have only the tuning environment.

    Attributes:
        env, agent: The entries of the grid.
        trial_count: The budget. An agent without a search space has at most its first trial.
    """

    def __init__(
        self, env: GridEntry, agent: GridEntry, options: TuningOptions, minimizes: bool
    ) -> None:
        assert env.tuning_env is not None
        self.env, self._options = env, options
        # The label keeps the tasks of two equal environments distinct.
        tuning_key = Fingerprint(env.tuning_env.key, env.label).digest
        metric = options.tuning_metric
        run_options = {**env.run_options, "trial_metric": metric}
        if metric != "new_user_accuracy" and metric not in (agent.metrics or ()):
            run_options["holdout"] = 0.0  # otherwise, trials hold out some of the tuning users
        self._tuning_env = replace(env.tuning_env, key=tuning_key, run_options=run_options)
        self._template, self.space = _resolve_space(env, agent)
        fingerprint = Fingerprint(
            agent.key, self.space.describe(), self.space.choices, options.tuning_metric
        )
        self.agent = replace(
            agent,
            key=fingerprint.digest,
            user_modules=agent.user_modules | fingerprint.user_modules,
            is_third_party=agent.is_third_party or fingerprint.has_third_party_code,
        )
        defaults = {name: self._template.get_value(name) for name in self.space.distributions}
        # Without a space, one trial finds out whether the agent accepts real-valued contexts.
        dataset = getattr(env.instance.unwrapped, "dataset", None)
        has_real_contexts = getattr(dataset, "context_type", None) == "real"
        self.trial_count = options.tuning_trials if defaults else int(has_real_contexts)
        self._search = Search(
            self.space, defaults, self.trial_count, options.tuning_seed, minimizes
        )
        self._batch: list[tuple[Trial, list[str]]] = []  # with the record key of each run
        self._records: dict[str, Record] = {}
        self._stored_records: dict[str, Record] = {}
        self._journal = Journal(None)
        self._baseline_digests: list[str | None] = []
        self._is_verified = False

    @property
    def trials(self) -> list[Trial]:
        return self._search.trials

    @property
    def incompatibility(self) -> str | None:
        """The reason why the agent does not apply to the environment, or None."""
        error = self.trials[0].error if self.trials else None
        return error.partition(": ")[2] if error and _INCOMPATIBILITY_MESSAGE in error else None

    def open_journal(self, directory: Path, hash_files: Callable[[list[str]], FileDigests]) -> None:
        """Store the runs in `directory`, and reuse those whose input files are unchanged."""
        name = Fingerprint(self._tuning_env.key, self.agent.key).digest
        self._journal = Journal(directory / "tuning" / f"{name}.log")
        self._is_verified = self.env.is_third_party or self.agent.is_third_party
        records = self._journal.read_records()
        files = {key: json.loads(r.get("input_files") or "{}") for key, r in records.items()}
        paths = list({path for digests in files.values() for path in digests})
        current = hash_files(paths).items() if paths else {}.items()
        self._stored_records = {
            key: record
            for key, record in records.items()
            if not record.get("error") and files[key].items() <= current
        }

    def start_batch(self) -> list[tuple[float, Task]] | None:
        """Return the tasks with their expected seconds, or None if the study is finished."""
        if not self.trial_count or self.incompatibility or not (batch := self._search.ask_batch()):
            return None
        expected_seconds = fmean(trial.seconds for trial in self.trials[: -len(batch)] or batch)
        self._batch, tasks = [], {}
        for trial in batch:
            # Third-party code may read any input. Its first trial always runs, and the others
            # are reused only after the same outcome.
            key = Fingerprint(self.agent.key, self._baseline_digests, trial.parameters).digest
            is_reusable = trial.number > 0 or not self._is_verified
            record_keys = {seed: f"{key}-{seed}" for seed in self._options.run_seeds}
            self._batch.append((trial, list(record_keys.values())))
            for seed, record_key in record_keys.items():
                if is_reusable and record_key in self._stored_records:
                    self._records[record_key] = self._stored_records[record_key]
                elif record_key not in self._records:
                    try:
                        agent = replace(self.agent, key=key, instance=self.build_agent(trial))
                        tasks[record_key] = Task(self._tuning_env, agent, seed, self._is_verified)
                    except Exception as error:  # the constructor rejects these settings
                        self._records[record_key] = make_failure_row(error)
        return [(expected_seconds, task) for task in tasks.values()]

    def record_run(self, task: Task, row: RunRow) -> None:
        key = f"{task.agent.key}-{task.seed}"
        self._records[key] = {name: value for name, value in row.items() if name != "versions"}
        self._journal.append_record(key, self._records[key])

    def finish_batch(self) -> None:
        for trial, keys in self._batch:
            records = [self._records[key] for key in keys]
            trial.seconds = sum(record.get("seconds", 0.0) for record in records)
            if failure := next((record for record in records if record.get("error")), None):
                trial.error, trial.traceback = failure["error"], failure["traceback"]
            else:
                trial.value = fmean(record["value"] for record in records)
                trial.target_shortfall = fmean(record["target_shortfall"] for record in records)
            if trial.number == 0:
                self._baseline_digests = [records[0].get("outcome_digest")]
        self._search.tell_batch()

    def select_best(self) -> Trial | None:
        return self._search.select_best()

    def build_agent(self, trial: Trial) -> Any:
        if trial.parameters is not None:
            return self._template.build(trial.settings)
        if not self.space.distributions:
            return copy.deepcopy(self.agent.instance)
        # Unlike a copy, this is untrained. Unlike `_template`, it selects its own members.
        return AgentTemplate(self.agent.instance, self.agent.arguments).build({})

    def list_trial_rows(self) -> list[dict[str, Any]]:
        """Return the rows of the table `trials`."""
        best = self.select_best()
        return [
            {
                "trial": trial.number,
                "settings": format_settings(to_json_value(trial.settings)),
                "value": trial.value,
                "target_shortfall": trial.target_shortfall,
                "is_best": trial is best,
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
