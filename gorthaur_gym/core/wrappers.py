"""Static inspection of an environment's wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

# Classes of Gymnasium and Stable-Baselines3 that pass every round through unchanged.
_PASSIVE_CLASSES = {
    "gymnasium.core.Wrapper",
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.rendering.HumanRendering",
    "gymnasium.wrappers.rendering.RecordVideo",
    "gymnasium.wrappers.rendering.RenderCollection",
    "stable_baselines3.common.monitor.Monitor",
}


def iterate_wrappers(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """Yield the wrappers of `env`, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def get_step_limit(env: gym.Env[Any, Any]) -> int | None:
    """Return the lowest `max_episode_steps` of the TimeLimit wrappers, or None without one."""
    limits = (
        wrapper._max_episode_steps  # `spec` has only the outermost limit, and may be None
        for wrapper in iterate_wrappers(env)
        if isinstance(wrapper, gym.wrappers.TimeLimit)
    )
    return min(limits, default=None)


def limit_horizon(horizon: int | None, step_limit: int | None) -> int | None:
    """Return the lower of the two values that are not None."""
    return min((value for value in (horizon, step_limit) if value is not None), default=None)


def is_passive(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> bool:
    """Return whether `wrapper` is known to change no observation, mask, action or reward."""
    classes = {_get_defining_class(method) for method in (wrapper.reset, wrapper.step)}
    return classes <= _PASSIVE_CLASSES and wrapper.action_space == wrapper.env.action_space


def _get_defining_class(method: Any) -> str:
    name = f"{getattr(method, '__module__', '')}.{getattr(method, '__qualname__', '')}"
    return name.rpartition(".")[0]
