"""The arms that were available to the agent, in an environment whose table does not tell."""

from typing import Any

import gymnasium as gym
import numpy as np


class MaskRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Collects in `available_arms` the union of the masks of the played rounds."""

    def __init__(self, env: gym.Env[Any, Any], arm_count: int) -> None:
        super().__init__(env)
        self.available_arms = np.zeros(arm_count, bool)
        self._is_complete = False

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        context, self._info = self.env.reset(**options)
        return context, self._info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._is_complete:
            mask = self._info.get("action_mask")
            self._is_complete = mask is None or np.shape(mask) != self.available_arms.shape
            self.available_arms |= self._is_complete or np.asarray(mask, bool)
        result = self.env.step(action)
        self._info = result[4]
        return result
