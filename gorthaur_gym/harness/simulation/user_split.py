"""The environments for tuning and for its evaluation.

They depend on the dataset and the options, never on a seed. The tuning environment has no code path
to a test user: such rows have no sampling weight, and are absent from the warm-start data.
"""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import resolve_horizon
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.envs.user_split import Part, UserRanking, count_held_out_users

# If each row arrives once, tuning gets the users that the horizon leaves over, within these bounds.
_MIN_TUNING_FRACTION, _MAX_TUNING_FRACTION = 0.2, 0.5


class EnvSplit(NamedTuple):
    tuning: gym.Env[Any, Any]
    evaluation: gym.Env[Any, Any]


def split_env(env: gym.Env[Any, Any], horizon: int | None, holdout: float) -> EnvSplit:
    """Return the environments for tuning and for its evaluation. `env` is not modified."""
    table = env.unwrapped
    if not isinstance(table, TableEnv):
        return EnvSplit(env, env)
    scenario, protocol = table.scenario, table.scenario.protocol
    if protocol.split != "test" or scenario.has_user_split:
        part = f"split={protocol.split!r}" if protocol.split != "test" else "already split"
        raise ValueError(
            f"tuning cannot be combined with an environment that is {part}; "
            "it selects the validation users itself"
        )
    if protocol.warm_start_fraction:
        return EnvSplit(_replace_scenario(env, protocol=replace(protocol, split="validation")), env)

    if scenario.has_visits:
        raise ValueError(
            "tuning with arrival_order='visits' requires a positive warm_start_fraction, because "
            "it validates on the last fifth of the warm start"
        )
    ranking = scenario.rank_users()
    user_count = ranking.user_count
    if scenario.arrival_rows is not None:
        round_limit = len(scenario.arrival_rows) * (protocol.episode_length or 1)
        spare_fraction = 1 - resolve_horizon(env, horizon) / round_limit
        fraction = np.clip(spare_fraction, _MIN_TUNING_FRACTION, _MAX_TUNING_FRACTION)
        if not (tuning_count := int(fraction * user_count)):
            raise ValueError(
                f"tuning with arrival_order={scenario.arrival_order!r} needs separate users, "
                f"but the dataset {table.dataset.name!r} has only {user_count}"
            )
        return _divide_users(env, ranking, tuning_count)
    if holdout:
        tuning_users = ranking.select_part(
            0, user_count - count_held_out_users(holdout, user_count)
        )
        return EnvSplit(
            _select_users(env, tuning_users),
            _replace_scenario(env, holdout_candidates=~tuning_users.rows),
        )
    if protocol.episode_length and user_count > 1:
        # Episode metrics are claims about new users. Equal halves have equal visits per user.
        return _divide_users(env, ranking, user_count // 2)
    # Users return and the run itself learns from all of them, so none is a test user. A subset
    # would change the number of visits per user, on which the best settings depend.
    return EnvSplit(env, env)


def _divide_users(env: gym.Env[Any, Any], ranking: UserRanking, tuning_count: int) -> EnvSplit:
    parts = (
        ranking.select_part(0, tuning_count),
        ranking.select_part(tuning_count, ranking.user_count),
    )
    return EnvSplit(*(_select_users(env, part) for part in parts))


def _select_users(env: gym.Env[Any, Any], users: Part) -> gym.Env[Any, Any]:
    return _replace_scenario(env, omitted_rows=~users.rows, end_time=users.end_time)


def _replace_scenario(env: gym.Env[Any, Any], **changes: Any) -> gym.Env[Any, Any]:
    env = copy.deepcopy(env)
    table: Any = env.unwrapped
    table.scenario = replace(table.scenario, **changes)
    table.horizon = min(table.horizon, table.scenario.horizon)
    return env
