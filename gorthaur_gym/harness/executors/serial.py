"""Execution of one run in the current process."""

import copy
import json
import time
from contextlib import nullcontext
from typing import Any

from gorthaur_gym.harness.provenance.input_files import record_input_files
from gorthaur_gym.harness.provenance.versions import get_versions
from gorthaur_gym.harness.results.rows import (
    hash_outcome,
    make_failure_row,
    make_result_row,
    make_trial_row,
)
from gorthaur_gym.harness.results.schema import RunRow
from gorthaur_gym.harness.results.user_residuals import encode_user_residuals
from gorthaur_gym.harness.simulation.run import run
from gorthaur_gym.harness.simulation.trial_metrics import suppress_target_warnings


def execute_run(
    env: Any, agent: Any, seed: int, metrics: Any, *, is_verifiable: bool, **options: Any
) -> RunRow:
    """Run copies of `env` and `agent`. An exception is recorded in the row, not raised.

    With `is_verifiable`, the row has the input files and a digest of the outcome. `options` are
    those of `run`; with a `trial_metric` among them, the row has only what tuning needs, which
    includes the users' residuals with `tests_users`.
    """
    start_time = time.perf_counter()
    recorder: Any = record_input_files() if is_verifiable else nullcontext()
    metric, tests_users = options.pop("trial_metric", None), options.pop("tests_users", False)
    try:
        with recorder as input_files, suppress_target_warnings() if metric else nullcontext():
            result = run(
                copy.deepcopy(env), copy.deepcopy(agent), seed=seed, metrics=metrics, **options
            )
        row = make_trial_row(result, metric) if metric else make_result_row(result)
        if tests_users:
            row["user_residuals"] = encode_user_residuals(result)
        if is_verifiable:
            row |= {"input_files": json.dumps(input_files), "outcome_digest": hash_outcome(result)}
    except (Exception, SystemExit) as error:
        if _is_caused_by_interrupt(error):
            raise KeyboardInterrupt from None
        row = make_failure_row(error)
    seconds = time.perf_counter() - start_time
    return row | {"seconds": seconds, "versions": json.dumps(get_versions())}


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    """Search the exception chain, since Numba wraps `KeyboardInterrupt` in a `SystemError`."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
