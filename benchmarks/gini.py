"""Compare GorthaurTarget(gini=0.7) with a fixed-weight re-ranking of the same member's scores.

Usage: python benchmarks/gini.py [--seeds COUNT] [member ...]
"""

import argparse

import gymnasium as gym
import numpy as np
from markdown_tables import Row, print_table
from scipy.optimize import brentq

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget
from gorthaur_gym.core.registry import make_agent

ENV_ID, GINI_TARGET = "MovieLens-Slate-v0", 0.7
LOG_WEIGHT_RANGE = np.log([0.3, 100])


class FixedWeightReranker:
    """Plays the highest score − weight × the arm's share of all exposures."""

    uses_user_id = True

    def __init__(self, member: str, weight: float) -> None:
        self.member, self.weight = make_agent(member), weight

    def reset(self, problem, seed=None):
        self.member.reset(problem, seed)
        self.rng = np.random.default_rng(seed)
        self.pull_counts, self.member_scores = np.zeros(problem.n_arms), None

    def act(self, context, mask=None, *, user_id=None):
        if self.member_scores is None:  # constant within a slate; the noise breaks ties
            noise = 1e-10 * self.rng.random(len(self.pull_counts))
            self.member_scores = self.member.scores(context, user_id=user_id) + noise
        penalties = self.weight / max(self.pull_counts.sum(), 1) * self.pull_counts
        arm = int(np.where(mask, self.member_scores - penalties, -np.inf).argmax())
        self.pull_counts[arm] += 1
        return arm

    def observe(self, context, action, reward, *, user_id=None):
        self.member.observe(context, action, reward, user_id=user_id)
        self.member_scores = None


def measure_agent(agent, seed: int) -> tuple[float, float]:
    """Return the Gini index and the clicks per slot."""
    summary = gg.run(gym.make(ENV_ID), agent, seed=seed).summary()
    return summary["gini"], summary["accuracy"]


def search_weight(member: str) -> float:
    """Return a weight whose Gini index at seed 0 is within 0.002 of the target."""

    def compute_excess(log_weight: float) -> float:
        gini, _ = measure_agent(FixedWeightReranker(member, np.exp(log_weight)), seed=0)
        return 0.0 if abs(gini - GINI_TARGET) < 0.002 else gini - GINI_TARGET

    return float(np.exp(brentq(compute_excess, *LOG_WEIGHT_RANGE, xtol=0.01)))


def compare_methods(member: str, seed_count: int) -> Row:
    weight = search_weight(member)
    agents = GorthaurTarget(members=[member], gini=GINI_TARGET), FixedWeightReranker(member, weight)
    (gini, clicks), (fixed_gini, fixed_clicks) = (
        np.mean([measure_agent(agent, seed) for seed in range(seed_count)], axis=0)
        for agent in agents
    )
    return {
        "Member": f"`{member}`",
        "`GorthaurTarget` (Gini)": f"{clicks:.3f} ({gini:.3f})",
        "Fixed weight (Gini)": f"{fixed_clicks:.3f} ({fixed_gini:.3f})",
        "Weight": weight,
        "Ratio": clicks / fixed_clicks,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("members", nargs="*", default=["interactive-cf", "personal"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    rows = (compare_methods(member, arguments.seeds) for member in arguments.members)
    print_table(f"{ENV_ID}: clicks per slot at a Gini index of {GINI_TARGET}", rows)


if __name__ == "__main__":
    main()
