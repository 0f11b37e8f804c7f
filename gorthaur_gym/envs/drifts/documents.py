"""Arm turnover with rewards that decay as the arms age."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gorthaur_gym.core.fields import IntegerRange, PositiveProbability, Probability
from gorthaur_gym.envs.drifts.base import ValidatedDrift
from gorthaur_gym.envs.drifts.timing import MAX_STEPS, space_change_points
from gorthaur_gym.envs.world import World


@dataclass(frozen=True)
class DocumentLife(ValidatedDrift):
    """Release the arms in a random order at a constant rate; each replaces the oldest one.

    Args:
        share: The fraction of the arms that is available at any time.
        fade: The fraction of its reward probability that an arm loses linearly over its lifetime.
        steps: The number of evenly spaced change points.
        seed: The seed of the order, independent of the run's seed.
    """

    share: PositiveProbability = 1 / 3
    fade: Probability = 0.5
    steps: Annotated[int, IntegerRange(1, MAX_STEPS)] = 40
    seed: Annotated[int, IntegerRange(0)] = 0

    def changes(self) -> Sequence[float]:
        return space_change_points(self.steps)

    def marks(self) -> Sequence[float]:
        return []

    def apply(self, world: World, time: float) -> World:
        arm_count = world.dataset.n_arms
        window_size = max(round(self.share * arm_count), 1)
        expired_count = bisect_right(self.changes(), time) * (arm_count - window_size) // self.steps
        ranks = np.random.default_rng(self.seed).permutation(arm_count)
        ages = (expired_count + window_size - 1 - ranks) / window_size  # 0 at release, 1 at expiry
        if self.fade:  # otherwise all phases share one reward table
            world = world.but(rewards=world.rewards * (1 - self.fade * ages.clip(0, 1)))
        return world.offering((ages >= 0) & (ages < 1))
