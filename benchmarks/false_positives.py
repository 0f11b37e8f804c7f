"""Measure the false-positive rate and the power of `paired_tests` under each protocol.

Each comparison draws a new simulated dataset of 200 users by 20 items, with independent binary
rewards of rate 0.3, and runs two agents that prefer opposite halves of the items. They are equally
good, unless `advantage` raises the rate of the first half.

Usage: python benchmarks/false_positives.py [COMPARISON_COUNT [SEED_COUNT]]
"""

import sys
from typing import Any

import numpy as np
import pandas as pd
from markdown_tables import print_table

import gorthaur_gym as gg
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.statistics import paired_tests

USER_COUNT, ARM_COUNT, REWARD_RATE, ADVANTAGE, HORIZON = 200, 20, 0.3, 0.2, 400
# Symmetric under reversal, so that fatigue ends both agents' episodes alike.
CATEGORIES = np.eye(3)[np.pad([0, 1, 2, 0, 0, 1, 2, 1, 2, 0], (0, 10), "symmetric")]
EPISODES = {"episode_length": 5, "allow_repeats": False}
# The options of the environment, and the metrics to test.
PROTOCOLS: dict[str, tuple[dict[str, Any], list[str]]] = {
    "default": ({}, ["accuracy", "regret"]),
    "default, two learners": ({}, ["accuracy", "regret"]),
    "no repeats": ({"allow_repeats": False}, ["accuracy", "regret"]),
    **{
        f"slates, {model}": ({"slate_size": 3, "click_model": model}, ["accuracy", "ndcg"])
        for model in ("independent", "cascade", "position")
    },
    "episodes": ({"episode_length": 5}, ["accuracy", "episode_return"]),
    "fatigue": (
        EPISODES | {"episode_length": 10, "fatigue": gg.Fatigue(4, 1)},
        ["episode_return", "hits_at_5"],
    ),
    "cold start": (
        EPISODES | {"warm_start_fraction": 0.8, "arrival_order": "shuffle", "horizon": 200},
        ["accuracy", "user_accuracy_median"],
    ),
    "each row once": ({"arrival_order": "shuffle", "horizon": 200}, ["accuracy", "regret"]),
    "holdout": ({}, ["new_user_accuracy", "accuracy"]),
}


class RankingAgent:
    """Plays the first available arm of `ranking`. A learner sorts its first half by mean reward."""

    def __init__(self, ranking: list[int], learns: bool) -> None:
        self.ranking, self.learns = ranking, learns

    def reset(self, problem: gg.Problem, seed: int | None = None) -> None:
        self._arms = self.ranking[: ARM_COUNT // 2] if self.learns else self.ranking
        self._clicks, self._pulls = [1.0] * ARM_COUNT, [1] * ARM_COUNT  # an optimistic start

    def act(self, context: Any, mask: Any = None) -> int:
        if self.learns:
            return max(self._arms, key=lambda arm: self._clicks[arm] / self._pulls[arm])
        return next(arm for arm in self._arms if mask is None or mask[arm])

    def observe(self, context: Any, action: int, reward: float) -> None:
        self._clicks[action] += reward
        self._pulls[action] += 1


def run_comparisons(
    protocol: str, comparison_count: int, seed_count: int, advantage: float = 0.0
) -> pd.DataFrame:
    """Return the runs of both agents, with one environment per comparison."""
    rng = np.random.default_rng(list(PROTOCOLS).index(protocol))
    rates = REWARD_RATE + advantage * (np.arange(ARM_COUNT) < ARM_COUNT // 2)
    tables = rng.random((comparison_count, USER_COUNT, ARM_COUNT)) < rates
    options = {"horizon": HORIZON} | PROTOCOLS[protocol][0]
    envs = {
        str(index): TableEnv(gg.Dataset(None, rewards, arm_categories=CATEGORIES), **options)
        for index, rewards in enumerate(tables)
    }
    ranking, learns = list(range(ARM_COUNT)), "learners" in protocol
    agents = {"first": RankingAgent(ranking, learns), "last": RankingAgent(ranking[::-1], learns)}
    holdout = 0.4 if protocol == "holdout" else 0.0
    return gg.benchmark(envs, agents, seeds=seed_count, holdout=holdout, jobs=1)


def measure_rates(protocol: str, comparison_count: int, seed_count: int) -> list[dict[str, Any]]:
    null_runs = run_comparisons(protocol, comparison_count, seed_count)
    tables = {
        "False positives": null_runs,
        "If over seeds only": null_runs.drop(columns="user_residuals"),
        "Power": run_comparisons(protocol, max(comparison_count // 4, 1), seed_count, ADVANTAGE),
    }
    return [
        {"Protocol": protocol, "Metric": metric}
        | {
            heading: f"{paired_tests(runs, metric)['significant'].mean():.1%}"
            for heading, runs in tables.items()
        }
        for metric in PROTOCOLS[protocol][1]
    ]


if __name__ == "__main__":
    comparison_count = int(sys.argv[1]) if sys.argv[1:] else 200
    seed_count = int(sys.argv[2]) if sys.argv[2:] else 5
    print_table(
        f"Simulated data: {comparison_count} comparisons with {seed_count} seeds, tested at 5%",
        (row for name in PROTOCOLS for row in measure_rates(name, comparison_count, seed_count)),
    )
