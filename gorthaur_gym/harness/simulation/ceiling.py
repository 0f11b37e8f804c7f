"""The upper bound on accuracy under a diversity constraint."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from gorthaur_gym.core.agent import resolve_horizon
from gorthaur_gym.core.registry import make_env
from gorthaur_gym.core.validation import check_number
from gorthaur_gym.core.wrappers import get_step_limit
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.table import TableEnv, is_unmodified_table
from gorthaur_gym.harness.simulation.oracle import Oracle, find_top_values

_TEMPERATURES = (1e-1, 1e-2, 1e-3, 1e-4)
_MAX_ITERATIONS = 1000  # for each temperature


class _Chunk(NamedTuple):
    """`Oracle` groups that each need `slot_count` distinct arms."""

    weights: NDArray[np.float64]  # the share of the run's slots that each such slot has
    arms: NDArray[np.intp]  # those that any of the groups may be shown
    values: NDArray[np.float64]  # [group, arm]: the expected reward, or -inf if it is masked
    slot_count: int


def ceiling(env: gym.Env[Any, Any] | str, diversity: float = 0.0) -> float:
    """Return the expected accuracy of the best policy whose diversity is at least `diversity`.

    The constraint confines the arms' pull frequencies to a Euclidean ball around the uniform
    distribution, so the problem is convex. This function minimizes its Lagrangian dual.

    Without repeats, the result is for the arrivals of one fixed seed, and treats a user's rows and
    drift phases separately, which makes it an upper bound. So does a positive `diversity` under a
    click model other than "independent".

    Args:
        env: An id or a table environment.
        diversity: The minimum diversity, from 0 to 1.

    Returns:
        The mean reward per slot, or NaN if the action masks make the constraint infeasible.

    Raises:
        ValueError: If `env` is not a table environment, has a wrapper that may change its rounds,
            or has `fatigue`, under which the rounds depend on the policy.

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
    protocol = table.scenario.protocol.limit_episode_length(get_step_limit(env))
    if protocol.fatigue:
        raise ValueError(
            "ceiling does not support fatigue, under which the rounds depend on the policy; "
            "run(env, agent).references has the ceiling for the rounds of a run"
        )
    scenario = replace(table.scenario, horizon=resolve_horizon(env), protocol=protocol)
    return compute_accuracy_bound(scenario, diversity, scenario.horizon)


def compute_accuracy_bound(
    scenario: Scenario, diversity: float, round_count: int, is_usable: Any = True
) -> float:
    """Return the `ceiling` of the first `round_count` rounds, over the arms in `is_usable`."""
    protocol, chunks, bound = scenario.protocol, [], 0.0
    for chunk in _iterate_chunks(scenario, round_count, is_usable):
        # The best arms take the first positions of a group's slates.
        top_values = find_top_values(chunk.values, chunk.slot_count)
        slates = top_values.reshape(len(top_values), protocol.slate_size, -1).swapaxes(1, 2)
        bound += chunk.weights @ protocol.compute_clicks(slates).sum(axis=1)
        if diversity:
            chunks.append(chunk)
    if diversity:
        bound = min(bound, _minimize_dual(chunks, diversity))
    return float(bound) if bound > -1e-6 else np.nan


def _minimize_dual(chunks: list[_Chunk], diversity: float) -> float:
    """Return an upper bound on the accuracy if every slot is examined; negative if infeasible."""
    available_arms = np.unique(np.concatenate([chunk.arms for chunk in chunks]))
    chunks = [chunk._replace(arms=available_arms.searchsorted(chunk.arms)) for chunk in chunks]
    arm_count = len(available_arms)
    radius = (1 - diversity) * np.sqrt(1 - 1 / arm_count)
    # The variables are a multiplier for each arm, and a threshold for each group with several
    # slots: the sum of the n largest x is the minimum over t of n·t + Σ max(x − t, 0).
    sizes = [len(chunk.weights) * (chunk.slot_count > 1) for chunk in chunks]
    boundaries = np.cumsum([arm_count, *sizes])

    def compute_smoothed_dual(variables: Any, temperature: float) -> tuple[float, Any]:
        # L-BFGS requires a differentiable objective, so each maximum is replaced by a soft one.
        multipliers, *all_thresholds = np.split(variables, boundaries[:-1])
        norm = np.sqrt(multipliers @ multipliers + temperature**2)
        value = multipliers.mean() + radius * norm
        gradients = [1 / arm_count + radius * multipliers / norm]
        for (weights, arms, values, slot_count), thresholds in zip(
            chunks, all_thresholds, strict=True
        ):
            scaled = (values - multipliers[arms]) / temperature
            if slot_count == 1:
                maximum = scaled.max(axis=1, keepdims=True)
                shares = np.exp(scaled - maximum)
                normalizers = shares.sum(axis=1)
                value += temperature * weights @ (maximum[:, 0] + np.log(normalizers))
                gradients[0][arms] -= (weights / normalizers) @ shares
                continue
            scaled -= thresholds[:, None] / temperature
            shares, excess = expit(scaled), np.logaddexp(scaled, 0).sum(axis=1)
            value += weights @ (slot_count * thresholds + temperature * excess)
            gradients[0][arms] -= weights @ shares
            gradients.append(weights * (slot_count - shares.sum(axis=1)))
        return value, np.concatenate(gradients)

    def compute_dual(multipliers: Any) -> float:
        maximum = sum(
            weights @ find_top_values(values - multipliers[arms], slot_count).sum(axis=1)
            for weights, arms, values, slot_count in chunks
        )
        return float(maximum + multipliers.mean() + radius * np.linalg.norm(multipliers))

    variables, best_bound = np.zeros(boundaries[-1]), np.inf
    settings = {"bounds": [(-1e3, 1e3)] * len(variables), "options": {"maxiter": _MAX_ITERATIONS}}
    for temperature in _TEMPERATURES:
        variables = minimize(
            compute_smoothed_dual, variables, (temperature,), "L-BFGS-B", jac=True, **settings
        ).x
        best_bound = min(best_bound, compute_dual(variables[:arm_count]))
    return best_bound


def _iterate_chunks(scenario: Scenario, round_count: int, is_usable: Any) -> Iterator[_Chunk]:
    protocol, slate_size = scenario.protocol, scenario.protocol.slate_size
    rows = _simulate_arrivals(scenario)[:round_count] if scenario.masks_shown_arms else None
    rows = np.arange(round_count) if scenario.has_visits else rows
    round_count = round_count if rows is None else len(rows)
    for start in (start for start in scenario.phase_starts if start < round_count):
        world, stop = scenario.get_phase(start)
        oracle = Oracle(world, scenario.expose_user_id, is_per_row=protocol.reveals_rows)
        if rows is None:  # a group can get the same slate in each of its rounds
            weights = oracle.weights * (_count_available_arms(oracle, is_usable) >= slate_size)
            if not weights.any():
                raise ValueError(f"no user has the slate_size={slate_size} available arms")
            weights *= (min(stop, round_count) - start) / weights.sum()
            slate_counts = (weights > 0).astype(int)
        else:
            slate_counts = np.bincount(rows[start:stop])
            weights = np.ones(len(slate_counts))
        for slate_count in np.unique(slate_counts[slate_counts > 0]):
            all_groups = np.flatnonzero(slate_counts == slate_count)
            for groups, values, masks in oracle.iterate_chunks(all_groups):
                masks = masks * is_usable
                arms = np.flatnonzero(masks.any(axis=0))
                yield _Chunk(
                    weights[groups] / (round_count * slate_size),
                    arms,
                    np.where(masks, values, -np.inf).take(arms, axis=1),
                    int(slate_count) * slate_size,
                )


def _count_available_arms(oracle: Oracle, is_usable: Any) -> NDArray[np.intp]:
    chunks = oracle.iterate_chunks(np.arange(len(oracle.weights)))
    counts = [np.resize((masks * is_usable).sum(axis=1), len(each)) for each, _, masks in chunks]
    return np.concatenate(counts)


def _simulate_arrivals(scenario: Scenario) -> NDArray[np.intp]:
    """Return the row of each round. Without fatigue, any policy would give the same rows."""
    from gorthaur_gym.envs.session import Session  # loads Numba

    session = Session(scenario, seed=0)
    rows = [session.prepare_first_round()]
    while rows[-1] >= 0:
        session.play_slate(np.flatnonzero(session.state.mask)[: session.slate_size])
        rows.append(session.prepare_round())
    return np.array(rows[:-1])
