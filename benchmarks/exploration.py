"""Measure the "auto" exploration figures of docs/agents.md. Needs real data.

Usage: python benchmarks/exploration.py [ENV_ID ...]
"""

import sys

import gymnasium as gym
import numpy as np
from markdown_tables import print_table

import gorthaur_gym as gg

SEED_COUNT = 10
# The maximum of each "auto" setting.
FULL_EXPLORATION = {
    "linucb": "alpha=1",
    "lints": "v=0.35",
    "sw-linucb": "alpha=0.75",
    "forgetting-linucb": "alpha=0.5",
    "gorthaur-exp3": (
        "members=[ucb1,thompson-sampling,exp3,linucb:alpha=1,sw-linucb:alpha=0.75,lints:v=0.35]"
    ),
    "gorthaur-target": "members=[personal:alpha=0.9]",
}


def format_mean_accuracy(env: gym.Env, agent: str) -> str:
    return f"{np.mean([gg.run(env, agent, seed=seed).accuracy for seed in range(SEED_COUNT)]):.3f}"


def compare_settings(env: gym.Env, name: str) -> dict[str, str]:
    return {
        "Agent": f"`{name}`",
        "auto": format_mean_accuracy(env, name),
        "Full exploration": format_mean_accuracy(env, f"{name}:{FULL_EXPLORATION[name]}"),
    }


if __name__ == "__main__":
    for env_id in sys.argv[1:] or ["MovieLens-v0", "MovieLens-Rated-v0"]:
        env = gym.make(env_id)
        print_table(env_id, (compare_settings(env, name) for name in FULL_EXPLORATION))
