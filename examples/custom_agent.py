"""Define a custom agent, check it, and run it alone and as a portfolio member.

From this directory, the command line can load it too:

    gorthaur check custom_agent:Tally
    gorthaur run Control-v0 custom_agent:Tally:epsilon=0.1
"""

from collections import defaultdict
from functools import partial

import numpy as np

import gorthaur_gym as gg
from gorthaur_agents import GorthaurEXP3


class Tally:
    """Tabular ε-greedy, with reward sums and pull counts for each distinct context."""

    def __init__(self, epsilon=0.05):
        self.epsilon = epsilon

    def reset(self, problem, seed=None):
        self.rng = np.random.default_rng(seed)
        self.arms = np.arange(problem.n_arms)
        # Optimistic initialization: reward sums and pull counts start at 1.
        self.statistics = defaultdict(partial(np.ones, (2, problem.n_arms)))

    def act(self, context, mask=None):
        available_arms = self.arms if mask is None else np.flatnonzero(mask)
        if self.rng.random() < self.epsilon:
            return int(self.rng.choice(available_arms))
        reward_sums, pull_counts = self._get_statistics(context)[:, available_arms]
        return int(available_arms[np.argmax(reward_sums / pull_counts)])

    def observe(self, context, action, reward):
        self._get_statistics(context)[:, action] += reward, 1

    def _get_statistics(self, context):
        return self.statistics[np.asarray(context, bool).tobytes()]


if __name__ == "__main__":
    gg.check_agent(Tally())

    result = gg.run("Control-v0", Tally(), horizon=5000)
    print(f"Alone: accuracy {result.accuracy:.3f}, diversity {result.diversity:.3f}\n")

    portfolio = GorthaurEXP3([Tally(), "ucb1", "thompson-sampling"])
    print(gg.run("Control-v0", portfolio, horizon=5000).members.round(3))
