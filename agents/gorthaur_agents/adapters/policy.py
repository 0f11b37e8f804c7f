"""Any agent behind the interface of Stable-Baselines3's `evaluate_policy`."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.agent import Agent, check_is_agent
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.user_ids import UserId, make_user_keywords


@dataclass(eq=False)
class AgentPolicy:
    """The result of `as_policy`."""

    agent: Agent
    env: Any

    def predict(
        self,
        observation: ArrayLike,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[np.int64], None]:
        """Return an arm or a slate, for one context or a batch. `deterministic` is ignored."""
        contexts = np.asarray(observation)
        batch = np.atleast_2d(contexts)
        masks = self._call_method("action_masks") or [None] * len(batch)
        if len(masks) != len(batch):
            raise ValueError(f"observation has {len(batch)} contexts, but env has {len(masks)}")
        keywords = map(make_user_keywords, self._get_user_ids() or [None] * len(batch))
        actions = [
            self._choose_action(context, mask, user_keywords)
            for context, mask, user_keywords in zip(batch, masks, keywords, strict=True)
        ]
        shape = contexts.shape[:-1] + self.env.action_space.shape
        return np.array(actions, np.int64).reshape(shape), None

    def _choose_action(self, context: Any, mask: Any, keywords: dict[str, Any]) -> int | list[int]:
        agent: Any = self.agent
        space = self.env.action_space
        if not isinstance(space, gym.spaces.MultiDiscrete):
            return agent.act(context, mask, **keywords)
        if get_capabilities(agent).has_decisions:
            return [d.action for d in agent.decide_slate(context, len(space), mask, **keywords)]
        slate, remaining = [], np.array(np.ones(space.nvec[0]) if mask is None else mask, np.int8)
        for _ in range(len(space)):
            slate.append(agent.act(context, remaining.copy(), **keywords))
            remaining[slate[-1]] = 0
        return slate

    def _get_user_ids(self) -> list[UserId | None]:
        """Return each environment's current user id, since `predict` does not receive `info`."""
        if not any(self._user_ids_by_row):
            return []
        pairs = zip(self._user_ids_by_row, self._call_method("get_snapshot"), strict=True)
        return [user_ids and user_ids[snapshot.row] for user_ids, snapshot in pairs]

    @cached_property
    def _user_ids_by_row(self) -> list[Any]:
        """For each table environment, the user id of each row, or None if they are not exposed."""
        if not (get_capabilities(self.agent).uses_user_id and self._has_attribute("get_snapshot")):
            return []
        env = self.env
        scenarios = (
            [env.get_wrapper_attr("scenario")]
            if isinstance(env, gym.Env)
            else env.get_attr("scenario")
        )
        return [each.dataset.user_ids if each.expose_user_id else None for each in scenarios]

    def _has_attribute(self, name: str) -> bool:
        env = self.env
        return env.has_wrapper_attr(name) if isinstance(env, gym.Env) else env.has_attr(name)

    def _call_method(self, name: str) -> list[Any]:
        """Return the result of a method of each environment, or [] if they do not have it."""
        env = self.env
        if not self._has_attribute(name):
            return []
        return [env.get_wrapper_attr(name)()] if isinstance(env, gym.Env) else env.env_method(name)


def as_policy(agent: Agent, env: Any) -> AgentPolicy:
    """Return a copy of a trained agent with the `predict` method of a Stable-Baselines3 model.

    The copy receives no feedback, so it does not learn.

    Args:
        agent: Any agent that has been reset, and usually trained.
        env: The environment or `VecEnv` of the evaluation, which provides masks and user ids.

    >>> import gorthaur_gym as gg
    >>> agent, env = gg.make_agent("linucb"), gym.make("Control-v0", horizon=500)
    >>> _ = gg.run(env, agent)
    >>> as_policy(agent, env).predict([0, 0, 1, 0])
    (array(2), None)
    """
    check_is_agent(agent)
    if not (isinstance(env, gym.Env) or hasattr(env, "env_method")):
        raise TypeError(f"env must be a Gymnasium environment or a VecEnv, not {env!r}")
    return AgentPolicy(copy.deepcopy(agent), env)
