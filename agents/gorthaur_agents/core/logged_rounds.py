"""Validation of the arguments of `fit`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_gym.compiled.agent_runtime import Runtime
from gorthaur_gym.core.user_ids import UserId, hash_user_id
from gorthaur_gym.core.validation import CONTEXT_CONVERTERS, as_arm, as_reward


def validate_logged_rounds(
    runtime: Runtime,
    contexts: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    user_ids: Sequence[UserId | None] | None,
) -> Iterator[tuple[Any, int, float, UserId | None]]:
    """Validate all rounds, and then return each one's context, action, reward and user id."""
    arms = [as_arm(action, runtime.n_arms) for action in np.ravel(actions).tolist()]
    values = [as_reward(reward) for reward in np.ravel(rewards).tolist()]
    users = [None] * len(arms) if user_ids is None else list(user_ids)
    for name, column in ("rewards", values), ("user_ids", users):
        if len(column) != len(arms):
            raise ValueError(f"there are {len(arms):,} actions but {len(column):,} {name}")
    for user_id in users:
        hash_user_id(user_id)
    convert = CONTEXT_CONVERTERS[runtime.context_type]
    rows = convert("contexts", contexts, (len(arms), runtime.n_features))
    return zip(rows, arms, values, users, strict=True)
