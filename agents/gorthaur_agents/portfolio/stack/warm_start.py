"""Fitting a stack's weights on warm-start users whose rewards the members have not seen."""

from dataclasses import replace
from typing import Any

import numpy as np

from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.warm_start import WarmStartData
from gorthaur_gym.datasets.matrices import get_dense_rows

_VALIDATION_FRACTION, _MAX_VALIDATION_DECISIONS = 0.2, 4000


def split_users(data: WarmStartData, decisions_per_row: int) -> tuple[WarmStartData, Ints]:
    """Return the data of most users, and the rows of the others in a random order."""
    indices: dict[Any, int] = {}
    keys = range(len(data.contexts)) if data.user_ids is None else data.user_ids
    users = np.array([indices.setdefault(key, len(indices)) for key in keys], np.int64)
    rng, max_row_count = (
        np.random.default_rng(0),
        _MAX_VALIDATION_DECISIONS // decisions_per_row + 1,
    )
    is_held_out = rng.permutation(len(indices))[users] < min(
        int(_VALIDATION_FRACTION * len(indices)), max_row_count
    )
    rows = np.flatnonzero(~is_held_out)
    training_data = replace(
        data,
        contexts=data.contexts[rows],
        rewards=data.rewards[rows],
        offered=None if data.offered is None else data.offered[rows],
        user_ids=data.user_ids and [data.user_ids[row] for row in rows],
    )
    return training_data, rng.permutation(np.flatnonzero(is_held_out))[:max_row_count]


def play_row(agent: Any, problem: Problem, data: WarmStartData, row: int) -> None:
    """Let `agent` serve one stay of the row's user, among the arms with a known reward."""
    rows = np.array([row])
    mask = (
        np.ones(problem.n_arms, np.int8)
        if data.offered is None
        else get_dense_rows(data.offered, rows)[0]
    )
    mask, rewards = (mask != 0).astype(np.int8), get_dense_rows(data.rewards, rows)[0]
    context, user_id = data.contexts[row], data.user_ids[row] if data.user_ids else None
    for _ in range(problem.episode_length or 1):
        if slate_size := min(problem.slate_size, np.count_nonzero(mask)):
            for arm in agent.recommend(context, slate_size, mask, user_id=user_id):
                agent.observe(context, arm, float(rewards[arm]), user_id=user_id)
                mask[arm] = 0
