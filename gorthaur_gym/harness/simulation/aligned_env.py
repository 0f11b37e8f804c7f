"""Alignment of an environment with the features and the arm order of a trained agent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Problem, check_problems_match
from gorthaur_gym.core.wrappers import get_step_limit, iterate_wrappers
from gorthaur_gym.datasets.alignment import align_dataset
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs import drifts
from gorthaur_gym.envs.table import TableEnv, is_unmodified_table

# The wrappers that `gym.make` adds. They hold no state that a user reads later.
_REPLACEABLE_WRAPPERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)
_ARM_INDEPENDENT_DRIFTS = (drifts.SensorLoss, drifts.PopulationShift, drifts.RewardNoise)


def align_env(
    env: gym.Env[Any, Any], training_problems: Sequence[Problem | None], agent_label: str
) -> gym.Env[Any, Any]:
    """Return `env` if it matches all `training_problems`, or else a new one that does.

    Raises:
        ValueError: If alignment is impossible, or would bypass a wrapper or alter a drift.
    """
    problems = [problem for problem in training_problems if problem is not None]
    table = env.unwrapped
    # If a wrapper changes the dimensions, the agent's features are not the dataset's columns.
    if problems and isinstance(table, TableEnv) and _has_same_shape(env, table):
        dataset = table.dataset
        for problem in problems:
            if _uses_arm_ids(problem, dataset):
                problem = replace(problem, arm_names=dataset.arm_names)
            dataset = align_dataset(dataset, problem)
        if dataset is not table.dataset:
            env = _replace_dataset(env, table, dataset, agent_label)
    for problem in problems:
        label = agent_label if len(problems) == 1 else f"a member of {agent_label}"
        check_problems_match(problem, build_problem(env, problems), label)
    return env


def build_problem(env: gym.Env[Any, Any], training_problems: Sequence[Problem | None]) -> Problem:
    """Return the problem of `env`, with ids as arm names if an agent was trained on those."""
    problem, table = Problem.of(env), env.unwrapped
    if isinstance(table, TableEnv) and problem.arm_names:
        for training_problem in filter(None, training_problems):
            if _uses_arm_ids(training_problem, table.dataset):
                return replace(problem, arm_names=training_problem.arm_names)
    return problem


def _uses_arm_ids(problem: Problem, dataset: Dataset) -> bool:
    """Return whether `problem` has the arms of `dataset`, named by id instead of by title."""
    return len(dataset.arm_ids) > 0 and tuple(problem.arm_names) == tuple(dataset.arm_ids)


def _has_same_shape(env: gym.Env[Any, Any], table: TableEnv) -> bool:
    has_same_arms = env.action_space == table.action_space
    return has_same_arms and env.observation_space.shape == (table.dataset.n_features,)


def _replace_dataset(
    env: gym.Env[Any, Any], table: TableEnv, dataset: Dataset, agent_label: str
) -> gym.Env[Any, Any]:
    prefix = (
        f"{agent_label} was trained on other features or arms, and the dataset cannot be aligned"
    )
    is_replaceable = type(table) is TableEnv and is_unmodified_table(env)
    if not is_replaceable or any(
        type(wrapper) not in _REPLACEABLE_WRAPPERS for wrapper in iterate_wrappers(env)
    ):
        raise ValueError(
            f"{prefix} inside a wrapper or subclass; build the environment from "
            "gorthaur_gym.datasets.alignment.align_dataset(dataset, agent.problem)"
        )
    scenario = table.scenario
    for drift in scenario.drifts:
        if not _is_drift_preserved(drift, table.dataset, dataset):
            raise ValueError(
                f"{prefix}: the drift {type(drift).__name__} depends on features or arms that "
                "the alignment changes"
            )
    aligned = TableEnv(
        dataset,
        scenario.horizon,
        scenario.reward_noise,
        scenario.drifts,
        table.render_mode,
        arrival_order=scenario.arrival_order,
        expose_user_id=scenario.expose_user_id,
        **vars(scenario.protocol),
    )
    step_limit = get_step_limit(env)
    return aligned if step_limit is None else gym.wrappers.TimeLimit(aligned, step_limit)


def _is_drift_preserved(drift: drifts.Drift, original: Dataset, aligned: Dataset) -> bool:
    if original.arm_names != aligned.arm_names and type(drift) not in _ARM_INDEPENDENT_DRIFTS:
        return False
    original_columns, aligned_columns = (
        dict(zip(dataset.feature_names, dataset.contexts.T, strict=True))
        for dataset in (original, aligned)
    )

    def is_feature_preserved(name: Any) -> bool:
        """Return True for an equal column, or a variable such as `age` with any bins."""
        if name in original_columns:
            return np.array_equal(original_columns[name], aligned_columns.get(name, ()))
        return any(feature.startswith(f"{name}=") for feature in aligned_columns)

    if list(original_columns) == list(aligned_columns) and all(
        map(is_feature_preserved, original_columns)
    ):
        return True
    if type(drift) is drifts.SensorLoss:
        features: Any = drift.features or ()
        return all(isinstance(name, str) and is_feature_preserved(name) for name in features)
    if type(drift) is drifts.PopulationShift:
        names = [group for group in (drift.before, drift.after) if isinstance(group, str)]
        return all(name in original.segments or is_feature_preserved(name) for name in names)
    return type(drift).__module__.startswith(drifts.__name__)  # a custom drift may read any feature
