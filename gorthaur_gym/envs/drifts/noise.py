"""Label noise on the rewards."""

from dataclasses import dataclass

from gorthaur_gym.core.fields import Probability
from gorthaur_gym.envs.drifts.timing import IntervalDrift
from gorthaur_gym.envs.world import World


@dataclass(frozen=True)
class RewardNoise(IntervalDrift):
    """Flip each reward with probability `chance` from `at`, and up to `until` if given.

    Args:
        chance: The probability of a flip.
    """

    at: float = 0.0
    chance: Probability = 0.1

    def apply(self, world: World, time: float) -> World:
        if not self.is_active(time):
            return world
        # Two flips cancel, so the combined noise is the probability of exactly one.
        return world.but(noise=world.noise * (1 - self.chance) + self.chance * (1 - world.noise))
