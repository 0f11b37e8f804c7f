"""Drifts of arm availability. A run with one of them has an action mask in every round."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gorthaur_gym.core.fields import IntegerRange, PositiveProbability
from gorthaur_gym.envs.drifts.base import ValidatedDrift
from gorthaur_gym.envs.drifts.selection import Selection, build_arm_mask, normalize_selection
from gorthaur_gym.envs.drifts.timing import MAX_STEPS, IntervalDrift, space_change_points
from gorthaur_gym.envs.world import World


@dataclass(frozen=True)
class ArmLife(IntervalDrift):
    """Make `arms` (indices or names) available only from `at`, and up to `until` if given.

    Args:
        arms: The indices or names of the arms.
    """

    at: float = 0.0
    arms: Selection = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["arms"] = normalize_selection("arms", self.arms)

    def apply(self, world: World, time: float) -> World:
        is_selected = build_arm_mask(self.arms, world.dataset)
        return world.offering(~is_selected | self.is_active(time))


@dataclass(frozen=True)
class ArmTurnover(ValidatedDrift):
    """Slide a window of available arms over a random permutation of all arms.

    Args:
        share: The fraction of the arms that is available at any time.
        steps: The number of evenly spaced change points.
        seed: The seed of the permutation, independent of the run's seed.
    """

    share: PositiveProbability = 0.5
    steps: Annotated[int, IntegerRange(1, MAX_STEPS)] = 4
    seed: Annotated[int, IntegerRange(0)] = 0

    def changes(self) -> Sequence[float]:
        return space_change_points(self.steps)

    def apply(self, world: World, time: float) -> World:
        arm_count = world.dataset.n_arms
        window_size = max(round(self.share * arm_count), 1)
        step = bisect_right(self.changes(), time)
        # A stride above `window_size` would skip arms.
        window_start = min(round((arm_count - window_size) * step / self.steps), window_size * step)
        ranks = np.random.default_rng(self.seed).permutation(arm_count)
        return world.offering((window_start <= ranks) & (ranks < window_start + window_size))
