"""The sequence of trials of one study, and their ranking."""

from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import optuna
from optuna.trial import TrialState

from gorthaur_gym.harness.simulation.trial_metrics import TARGET_TOLERANCE
from gorthaur_gym.harness.tuning.journal import Record
from gorthaur_gym.harness.tuning.space import Space

# Trials are sampled in batches, and the sampler gets their values in order. With a constant size,
# the trials do not depend on the worker count, and a larger budget extends a smaller one.
_BATCH_SIZE = 4
_MIN_TRIALS_FOR_MODEL = 5  # until these are finished, trials are uniform samples
_MAX_EQUAL_FAILURES = 13  # after which a study without any successful trial stops
_CONSTRAINT = "target_shortfall"


@dataclass
class Trial:
    """`parameters` is None for the agent as given. A finished trial has a `value` or an `error`."""

    number: int
    parameters: dict[str, Any] | None
    settings: dict[str, Any]
    value: float | None = None
    target_shortfall: float | None = None
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None
    confirmed_value: float | None = None  # the mean on the seeds of the test
    p: float | None = None  # of the test against trial 0

    def set_outcome(self, records: list[Record]) -> Self:
        """Set the means over the trial's runs, unless one of them failed."""
        self.seconds = sum(record.get("seconds", 0.0) for record in records)
        if not self.error:
            self.value = fmean(record["value"] for record in records)
            self.target_shortfall = fmean(record["target_shortfall"] for record in records)
        return self


def rank_trials(trials: list[Trial], sign: int) -> list[Trial]:
    """Return the trials that meet the agent's targets, or else are closest, from best to worst."""
    finished: list[Any] = [trial for trial in trials if not trial.error]
    shortfall = min((trial.target_shortfall for trial in finished), default=0)
    limit = shortfall + TARGET_TOLERANCE if shortfall else 0
    eligible = [trial for trial in finished if trial.target_shortfall <= limit]
    return sorted(eligible, key=lambda trial: -sign * trial.value)


class Search:
    """Optuna's TPE sampler. Alternate `ask_batch` and `tell_batch` until the batch is empty."""

    def __init__(
        self, space: Space, defaults: dict[str, Any], trial_count: int, seed: int, sign: int
    ) -> None:
        self.trials: list[Trial] = []
        self._space, self._defaults, self._trial_count = space, defaults, trial_count
        self._sign = sign
        self._pending: list[tuple[optuna.Trial, Trial]] = []
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_MIN_TRIALS_FOR_MODEL)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it logs each new study
        try:
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def ask_batch(self) -> list[Trial]:
        if not self.trials:
            self.trials.append(Trial(0, None, self._defaults))
            return self.trials[:]
        errors = {trial.error for trial in self.trials}
        if len(self.trials) >= _MAX_EQUAL_FAILURES and len(errors) == 1 and None not in errors:
            return []
        for _ in range(min(_BATCH_SIZE, self._trial_count - len(self.trials))):
            sample = self._study.ask(self._space.distributions)
            parameters = self._space.round_parameters(sample.params)
            self.trials.append(
                Trial(len(self.trials), parameters, self._space.to_settings(parameters))
            )
            self._pending.append((sample, self.trials[-1]))
        return [trial for _, trial in self._pending]

    def tell_batch(self) -> None:
        default = self.trials[0]
        if len(self.trials) == 1 and default.value is not None:
            with suppress(ValueError):  # a default may lie outside the space, as "auto" does
                self._study.add_trial(
                    optuna.trial.create_trial(
                        value=self._sign * default.value,
                        params=self._space.to_parameters(default.settings),
                        distributions=self._space.distributions,
                        constraints={_CONSTRAINT: default.target_shortfall or 0.0},
                    )
                )
        for sample, trial in self._pending:
            if trial.value is None:
                # The sampler ignores failed trials, but avoids the region of infeasible ones.
                sample.set_constraint(_CONSTRAINT, 2.0)
                self._study.tell(sample, state=TrialState.PRUNED)
            else:
                sample.set_constraint(_CONSTRAINT, trial.target_shortfall or 0.0)
                self._study.tell(sample, self._sign * trial.value)
        self._pending = []
