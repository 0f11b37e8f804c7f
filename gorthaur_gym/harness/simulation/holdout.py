"""Cold-start evaluation: an agent's accuracy on the users that its run held out."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Agent, Problem
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.table import is_unmodified_table
from gorthaur_gym.harness.simulation.audit import AuditWrapper, Change, copy_for_evaluation
from gorthaur_gym.harness.simulation.evaluation import collect_played_rows
from gorthaur_gym.harness.simulation.loops import play_run
from gorthaur_gym.harness.simulation.recommendation_metrics import UserTotals
from gorthaur_gym.harness.simulation.result import MetricUnavailableError
from gorthaur_gym.harness.simulation.trajectory import Feedback


def measure_new_users(
    env: gym.Env[Any, Any],
    agent: Agent,
    problem: Problem,
    scenario: Scenario,
    seed: int,
    is_compiled: bool,
) -> UserTotals:
    """Play each held-out row once with a copy of `agent`, which receives no rewards.

    Return each user's sum of the rounds' mean rewards, and each user's count of rounds.

    Raises:
        MetricUnavailableError: If the wrappers do not present each of these rows once.
    """
    scenario = replace(scenario, evaluation_rows=_select_evaluation_rows(scenario))
    audit = None
    if is_unmodified_table(env):
        env = env.unwrapped  # no step limit applies, and no monitor records this as an episode
    else:
        with suppress(TypeError, copy.Error):  # with a file or a lock, use the original
            env = copy_for_evaluation(env, scenario)
        env = audit = AuditWrapper(env)
    problem = replace(problem, horizon=scenario.round_count)
    no_feedback = Feedback(0, 1.0, np.random.default_rng(seed))
    trajectory = play_run(
        env, copy.deepcopy(agent), problem, seed, no_feedback, scenario, is_compiled
    )
    table: Any = env.unwrapped
    if audit and Change.STEPS in audit.find_changes():
        raise MetricUnavailableError(Change.STEPS.value)
    if audit and not table.is_run_complete:
        raise MetricUnavailableError("the episode ends before the last held-out user")
    all_users = scenario.dataset.user_indices
    users = all_users[collect_played_rows(table.source, len(trajectory.rewards))]
    user_count = all_users.max() + 1
    reward_sums = np.bincount(users, trajectory.rewards.mean(axis=1), user_count)
    return reward_sums, np.bincount(users, minlength=user_count).astype(float)


def _select_evaluation_rows(scenario: Scenario) -> NDArray[np.intp]:
    """Return the held-out rows that have an available arm when the run ends."""
    assert scenario.excluded_rows is not None
    rows = np.flatnonzero(scenario.excluded_rows)
    world, _ = replace(scenario, evaluation_rows=rows).get_phase(0)
    rows = rows[world.weights[rows] > 0]
    if not len(rows):
        raise ValueError("no held-out user has an available arm at the end of the run")
    return rows
