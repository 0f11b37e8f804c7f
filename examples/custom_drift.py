"""Define a custom drift: a temporary popularity spike of the worst arm, on simulated data."""

from dataclasses import dataclass

import gymnasium as gym

import gorthaur_gym as gg
from gorthaur_gym.envs.drifts import Drift, SensorLoss


@dataclass(frozen=True)
class PopularitySpike(Drift):
    """From `at` to `until`, set the worst arm's reward probability to 0.9 and halve the rest."""

    at: float = 0.3
    until: float = 0.6

    def changes(self):
        return [self.at, self.until]

    def apply(self, world, time):
        if not self.at <= time < self.until:
            return world
        rewards = world.rewards / 2
        rewards[:, rewards.mean(axis=0).argmin()] = 0.9
        return world.but(rewards=rewards)


# Custom drifts compose with the built-in ones.
drifts = [PopularitySpike(), SensorLoss(0.8, features=range(22, 53))]
env = gym.make("sim/RSASM-v0", horizon=30_000, drifts=drifts)
for agent in ("linucb", "thompson-sampling"):
    result = gg.run(env, agent)
    print(result, result.phases.to_string(index=False, na_rep="-"), sep="\n", end="\n\n")
