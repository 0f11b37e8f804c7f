"""The state of an environment between two steps, and its text form."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.datasets.matrices import get_dense_rows
from gorthaur_gym.envs.world import World


class Snapshot(NamedTuple):
    """The current round and the last step."""

    world: World
    round_index: int
    round_count: int
    row: int
    last_slate: tuple[tuple[int, float], ...]  # (arm, reward) by slot; empty before the first step
    session_mask: NDArray[np.int8] | None = None  # replaces the mask of `world`
    fatigue_observation: NDArray[Any] | None = None  # the context and the category counts

    @property
    def last_reward(self) -> float:
        return sum(reward for _, reward in self.last_slate)

    @property
    def context(self) -> NDArray[Any]:
        return self.world.contexts[self.row]

    @property
    def observation(self) -> NDArray[Any]:
        return self.context if self.fatigue_observation is None else self.fatigue_observation

    @property
    def mask(self) -> NDArray[np.int8] | None:
        if self.session_mask is not None:
            return self.session_mask
        masks = self.world.offered
        return None if masks is None else get_dense_rows(masks, np.array([self.row]))[0]

    def format_lines(self) -> list[str]:
        """Return the progress, the last step if there is one, and the non-zero features."""
        dataset = self.world.dataset
        title = f"{dataset.name}{' (simulated)' if dataset.simulated else ''}"
        if self.fatigue_observation is not None and not dataset.simulated:
            title += " (simulated fatigue)"
        lines = [f"{title}: {self.round_index:,} of {self.round_count:,} rounds"]
        if self.last_slate:
            arm_names = " | ".join(dataset.arm_names[arm] for arm, _ in self.last_slate)
            lines.append(f"action: {arm_names}, reward {self.last_reward:g}")
        labels = dataset.feature_names
        if dataset.context_type == "real":
            pairs = zip(labels, self.context.tolist(), strict=True)
            labels = [f"{name}={value:.3g}" for name, value in pairs]
        active_features = compress(labels, self.context)
        lines.append(f"context: {', '.join(active_features) or 'no active features'}")
        # A control character in a name must not act as a terminal escape or a line break.
        return [line if line.isprintable() else _escape_controls(line) for line in lines]


def make_single_slate(action: int | None, reward: float) -> tuple[tuple[int, float], ...]:
    """Return the `last_slate` of one arm, or the empty one if `action` is None."""
    return () if action is None else ((action, reward),)


def _escape_controls(line: str) -> str:
    return "".join(
        repr(character)[1:-1] if character < " " or "\x7f" <= character <= "\x9f" else character
        for character in line
    )
