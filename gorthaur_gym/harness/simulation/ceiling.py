"""The upper bound on accuracy under a diversity constraint."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.optimize import minimize

from gorthaur_gym.core.agent import resolve_horizon
from gorthaur_gym.core.registry import make_env
from gorthaur_gym.core.validation import check_number
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.table import TableEnv, is_unmodified_table
from gorthaur_gym.harness.simulation.oracle import Oracle

_TEMPERATURES = (1e-1, 1e-2, 1e-3, 1e-4)


def ceiling(env: gym.Env[Any, Any] | str, diversity: float = 0.0) -> float:
    """Return the expected accuracy of the best policy whose diversity is at least `diversity`.

    Return NaN if the action masks make the constraint infeasible. The constraint confines the
    arms' pull frequencies to a Euclidean ball around the uniform distribution, so the problem is
    convex. This function minimizes its Lagrangian dual, which has one multiplier per arm.

    >>> round(ceiling("Control-v0", diversity=0.99), 3)
    1.0
    """
    check_number("diversity", diversity, 0, 1)
    env = make_env(env)
    table = env.unwrapped
    if not isinstance(table, TableEnv):
        raise ValueError("ceiling requires env to be a table environment")
    if not is_unmodified_table(env):
        raise ValueError(
            "the ceiling is unknown, because a wrapper or subclass may change the rounds; "
            "for the ceiling of the dataset, pass an unwrapped TableEnv"
        )
    if table.scenario.protocol.is_interactive:
        raise ValueError(
            "ceiling does not support allow_repeats=False, slate_size or episode_length; "
            "run(env, agent).references has the ceiling under the masks of a run"
        )
    scenario = replace(table.scenario, horizon=resolve_horizon(env))
    return compute_accuracy_bound(scenario, diversity, scenario.horizon)


def compute_accuracy_bound(scenario: Scenario, diversity: float, round_count: int) -> float:
    """Return the `ceiling` of the first `round_count` rounds of `scenario`."""
    arm_count = scenario.dataset.n_arms
    radius = (1 - diversity) * np.sqrt(1 - 1 / arm_count)
    if not diversity:  # the multipliers are 0, so one pass suffices
        chunk_iterator = _iterate_chunks(scenario, round_count)
        return float(sum(weights @ values.max(axis=1) for weights, _, values in chunk_iterator))
    chunks = list(_iterate_chunks(scenario, round_count))

    def compute_smoothed_dual(multipliers: Any, temperature: float) -> tuple[float, Any]:
        # Log-sum-exp replaces the maximum, since L-BFGS requires a differentiable objective.
        norm = np.sqrt(multipliers @ multipliers + temperature**2)
        value = multipliers.mean() + radius * norm
        gradient = 1 / arm_count + radius * multipliers / norm
        for weights, arms, values in chunks:
            penalized = values - multipliers[arms]
            maximum = penalized.max(axis=1, keepdims=True)
            exponentials = np.exp((penalized - maximum) / temperature)
            normalizers = exponentials.sum(axis=1)
            value += weights @ (maximum[:, 0] + temperature * np.log(normalizers))
            gradient[arms] -= (weights / normalizers) @ exponentials
        return value, gradient

    def compute_dual(multipliers: Any) -> float:
        maximum = sum(
            weights @ (values - multipliers[arms]).max(axis=1) for weights, arms, values in chunks
        )
        return float(maximum + multipliers.mean() + radius * np.linalg.norm(multipliers))

    multipliers = np.zeros(arm_count)
    best_bound = compute_dual(multipliers)
    for temperature in _TEMPERATURES:
        bounds = [(-1e3, 1e3)] * arm_count
        multipliers = minimize(
            compute_smoothed_dual, multipliers, (temperature,), "L-BFGS-B", jac=True, bounds=bounds
        ).x
        best_bound = min(best_bound, compute_dual(multipliers))
    return best_bound if best_bound > -1e-6 else np.nan


def _iterate_chunks(scenario: Scenario, round_count: int) -> Iterator[tuple[Any, Any, Any]]:
    """Yield chunks of `Oracle` groups: their probabilities, their arms and the expected rewards.

    An arm that is masked in all groups of a chunk is omitted; any other masked arm has -inf.
    """
    for start in (start for start in scenario.phase_starts if start < round_count):
        world, stop = scenario.get_phase(start)
        oracle = Oracle(world, scenario.expose_user_id)
        phase_fraction = (min(stop, round_count) - start) / round_count
        probabilities = oracle.weights / oracle.weights.sum() * phase_fraction
        for groups, values, masks in oracle.iterate_chunks(np.flatnonzero(probabilities)):
            arms = np.flatnonzero(masks.any(axis=0))
            yield probabilities[groups], arms, np.where(masks, values, -np.inf).take(arms, axis=1)
