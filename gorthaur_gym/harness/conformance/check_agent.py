"""Execution of the conformance checks on an agent."""

import copy
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym

from gorthaur_gym.core.agent import Agent, get_label
from gorthaur_gym.core.registry import make_agent, make_env
from gorthaur_gym.core.training import get_training_problems
from gorthaur_gym.harness.conformance.checks import (
    CHECKS,
    CheckFunction,
    check_real_contexts,
    check_resize,
)
from gorthaur_gym.harness.conformance.scenario import CheckScenario, ProtocolViolationError
from gorthaur_gym.harness.simulation.aligned_env import align_env
from gorthaur_gym.harness.simulation.locks import lock_objects

_PROTOCOL_METHODS = ("reset", "act", "observe", "end_episode", "scores", "probabilities")


class CheckResult(NamedTuple):
    check: str
    status: Literal["ok", "FAILED", "skipped"]
    detail: str = ""


class AgentCheckError(AssertionError):
    """An agent failed one or more checks; the message lists them."""


def check_agent(agent: Agent | str, env: gym.Env[Any, Any] | str | None = None) -> None:
    """Run the conformance checks on copies of `agent`, and raise one error for all failures.

    The checks cover the agent protocol, not the learning performance.

    Args:
        agent: An agent or its name.
        env: An environment or its id, for an agent that supports only that problem, such as a
            trained model. With real-valued contexts, every check uses them. Otherwise, an agent
            that supports only binary contexts passes.

    Raises:
        AssertionError: If a check fails. The message lists every failure.

    >>> check_agent("linucb")
    """
    agent = make_agent(agent)
    if failures := [result for result in run_checks(agent, env) if result.status == "FAILED"]:
        lines = "".join(f"\n- {failure.check}: {failure.detail}" for failure in failures)
        raise AgentCheckError(f"{get_label(agent)} fails {len(failures)} of the checks:{lines}")


def run_checks(agent: Agent, env: gym.Env[Any, Any] | str | None = None) -> Iterator[CheckResult]:
    """Yield the result of each check."""
    if env is None:
        scenario = CheckScenario.generate_synthetic(feature_count=6, arm_count=4)
    else:
        env = align_env(make_env(env), get_training_problems(agent), get_label(agent))
        with lock_objects(env.unwrapped):
            scenario = CheckScenario.from_env(env)

    def copy_agent() -> Agent:
        try:
            return copy.deepcopy(agent)
        except Exception:  # `check_serialization` reports this, and the other checks can still run
            return agent

    passed: set[CheckFunction] = set()
    for title, function, prerequisites in CHECKS:
        if function is check_resize and env is not None:
            yield CheckResult(title, "skipped", "env fixes the problem size")
        elif function is check_real_contexts and env is not None:
            yield CheckResult(title, "skipped", "env fixes the context type")
        elif not passed.issuperset(prerequisites):
            yield CheckResult(title, "skipped", "a prerequisite check failed")
        else:
            try:
                function(copy_agent, scenario)
            except Exception as error:
                detail = _format_error(error)
                if function is check_real_contexts:  # an agent may support binary contexts only
                    yield CheckResult(title, "skipped", f"binary contexts only: {detail}")
                else:
                    yield CheckResult(title, "FAILED", detail)
            else:
                passed.add(function)
                yield CheckResult(title, "ok")


def _format_error(error: Exception) -> str:
    """Return the message of `error`, with the location in the agent's method if it raised."""
    if isinstance(error, ProtocolViolationError):
        return str(error)
    message = f"{type(error).__name__}: {error}"
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name in _PROTOCOL_METHODS:
            return (
                f"{frame.name} ({Path(frame.filename).name}, line {frame.lineno}) raised {message}"
            )
    return message
