"""Any agent behind the interface of Stable-Baselines3's `evaluate_policy`."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_agents.core.backend import end_frozen_episode
from gorthaur_gym.core.agent import Agent, check_is_agent
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.choices import SlateChooser
from gorthaur_gym.core.user_ids import UserId

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


@dataclass(eq=False)
class _EpisodePlayer:
    """The agent of one environment, and its position in that environment's episode."""

    agent: Agent
    episode_length: int | None
    round_count: int = 0

    def start_episode(self) -> None:
        # `predict` is not told why an episode ended, but only a termination ends it early.
        terminated = 0 < self.round_count < (self.episode_length or 0)
        self.round_count = 0
        if get_capabilities(self.agent).can_end_episode:
            end_frozen_episode(self.agent, terminated)


@dataclass(eq=False)
class AgentPolicy:
    """The result of `as_policy`."""

    agent: Agent
    env: Any

    def predict(
        self,
        observation: ArrayLike,
        state: object = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[NDArray[np.int64], None]:
        """Choose an arm or a slate, for one context or for a batch with one per environment.

        Args:
            observation: The contexts.
            state: Ignored, since the agent keeps its own.
            episode_start: For each context, whether it is the first of an episode.
            deterministic: Ignored.
            action_masks: For each context, the result of the environment's `action_masks()`.
                Default: they are read from the environment.

        Returns:
            The actions, and None for the state.

        Raises:
            ValueError: If the arguments do not have an entry for each environment.
        """
        contexts, space = np.asarray(observation), self.env.action_space
        batch, slate_size = np.atleast_2d(contexts), len(space) if space.shape else 1
        arm_count = int(space.nvec[0] if space.shape else space.n)
        masks: Any = self._call_method("action_masks") if action_masks is None else action_masks
        # With slates, a mask is repeated for each slot.
        masks = np.atleast_2d(masks)[:, :arm_count] if len(masks) else [None] * len(batch)
        if len(masks) != len(batch):
            raise ValueError(f"observation has {len(batch)} contexts, but env has {len(masks)}")
        starts = np.broadcast_to(np.asarray(episode_start, bool), len(batch))
        user_ids, actions = self._get_user_ids() or [None] * len(batch), []
        for index, row in enumerate(zip(batch, masks, user_ids, strict=True)):
            # An environment without masks also accepts a batch of any size.
            player = self._players[index % len(self._players)]
            if starts[index]:
                player.start_episode()
            player.round_count += 1
            slots = SlateChooser(player.agent, arm_count, slate_size).choose(*row)
            actions.append([arm for arm, _, _ in slots])
        return np.array(actions, np.int64).reshape(contexts.shape[:-1] + space.shape), None

    @cached_property
    def _players(self) -> list[_EpisodePlayer]:
        """One for each environment. An agent remembers only one episode, so each has a copy."""
        capabilities, players = get_capabilities(self.agent), []
        for index in range(getattr(self.env, "num_envs", 1)):
            agent: Any = self.agent
            if index and capabilities.can_end_episode:
                agent = copy.deepcopy(agent)
                if capabilities.can_reseed:
                    agent.reseed(index)
            protocol = self._scenarios[index].protocol if self._scenarios else None
            players.append(_EpisodePlayer(agent, protocol and protocol.episode_length))
        return players

    def _get_user_ids(self) -> list[UserId | None]:
        """Return each environment's current user id, since `predict` does not receive `info`."""
        columns = [each.expose_user_id and each.dataset.user_ids for each in self._scenarios]
        if not (any(columns) and get_capabilities(self.agent).uses_user_id):
            return []
        pairs = zip(columns, self._call_method("get_snapshot"), strict=True)
        return [user_ids[snapshot.row] if user_ids else None for user_ids, snapshot in pairs]

    @cached_property
    def _scenarios(self) -> list[Any]:
        """The scenario of each environment, or [] if they are not table environments."""
        if not self._has_attribute("get_snapshot"):
            return []
        if isinstance(self.env, gym.Env):
            return [self.env.get_wrapper_attr("scenario")]
        return self.env.get_attr("scenario")

    def _has_attribute(self, name: str) -> bool:
        env = self.env
        return env.has_wrapper_attr(name) if isinstance(env, gym.Env) else env.has_attr(name)

    def _call_method(self, name: str) -> list[Any]:
        """Return the result of a method of each environment, or [] if they do not have it."""
        env = self.env
        if not self._has_attribute(name):
            return []
        return [env.get_wrapper_attr(name)()] if isinstance(env, gym.Env) else env.env_method(name)


def as_policy(agent: Agent, env: gym.Env[Any, Any] | VecEnv) -> AgentPolicy:
    """Give a copy of a trained agent the `predict` method of a Stable-Baselines3 model.

    The copy receives episode boundaries but no rewards, so it does not learn.

    Args:
        agent: Any agent that has been reset, and usually trained.
        env: The environment or `VecEnv` of the evaluation, which provides masks and user ids.

    Returns:
        A policy for the `evaluate_policy` of Stable-Baselines3 or sb3-contrib.

    Raises:
        TypeError: If `agent` is not an agent, or `env` is not an environment.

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
