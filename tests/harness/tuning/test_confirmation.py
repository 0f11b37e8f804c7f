"""Tuning replaces an agent's defaults only with settings that are better on fresh seeds."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.harness.grid.tuning_options import TuningOptions
from tuning_support import FixedArm, make_ladder_env

VARIANTS = {"variant": gg.Range(1, 1000, integer=True)}


class Erratic(FixedArm):
    """Variant 0 plays arm 3. The others play one random arm, which is worse on average."""

    def __init__(self, variant=0):
        super().__init__(3, 0)
        self.variant = variant

    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        if self.variant:
            self.arm = int(np.random.default_rng([self.variant, seed]).integers(5))


def make_env(rewards, **options):
    dataset = gg.Dataset(None, rewards, simulated=True, **options.pop("dataset_options", {}))
    return gym.make("Table-v0", dataset=dataset, **options)


def test_lucky_trial_does_not_replace_better_default():
    results = [
        gg.tune_agent(make_ladder_env(), Erratic(), VARIANTS, trial_count=12, seed=seed)
        for seed in range(5)
    ]
    assert sum(tuned.trials["value"].idxmax() > 0 for tuned in results) >= 3
    assert [tuned.settings for tuned in results] == [{"variant": 0}] * 5


def test_better_finalist_is_confirmed_on_fresh_seeds_at_bounded_cost():
    seeds = Counter()
    metrics = {"recorded": lambda result: seeds.update([result.seed])}
    tuned = gg.tune_agent(make_ladder_env(), FixedArm(), trial_count=12, metrics=metrics)
    default, best = tuned.trials.iloc[0], tuned.trials.query("is_best").iloc[0]
    assert best["trial"] > 0 and best["p"] < 0.01
    assert list(seeds.values()) == [12, 3, 3, 3, 2, 2, 2, 2]
    assert seeds.total() <= TuningOptions(12).max_run_count == 12 + 29
    for row, agent in (default, FixedArm()), (best, tuned.agent):
        values = [gg.run(make_ladder_env(), agent, seed=s).accuracy for s in list(seeds)[4:]]
        assert row["confirmed_value"] == pytest.approx(np.mean(values))


def test_gain_on_few_validation_users_does_not_replace_default():
    """All arms are equally good for new users, but every seed agrees on the validation users."""
    rewards = np.random.default_rng(0).random((100, 20)) < 0.5
    env = make_env(rewards, warm_start_fraction=0.8, horizon=1000)
    tuned = gg.tune_agent(env, FixedArm(0, 0), {"arm": list(range(20))}, trial_count=13)
    default_value, finalist_value = tuned.trials["confirmed_value"].dropna()
    assert finalist_value > default_value + 0.05
    assert tuned.settings == {"arm": 0}


def test_finalist_that_fails_on_fresh_seeds_is_rejected():
    class Unstable(FixedArm):
        def reset(self, problem, seed=None):
            if self.arm == 4 and seed > 10**9:
                raise RuntimeError("diverged")
            super().reset(problem, seed)

    tuned = gg.tune_agent(make_ladder_env(), Unstable(0, 0), {"arm": [3, 4]}, trial_count=9)
    assert tuned.settings == {"arm": 3}
    assert tuned.trials["error"].dropna().tolist() == ["RuntimeError: diverged"]


def test_each_environment_is_tuned_for_its_primary_metric():
    """Arm 1 always pays, but a user leaves at its first repeat. Arm 0 has no category."""
    options = {"dataset_options": {"arm_categories": np.array([[0], [1]])}, "horizon": 400}
    rewards = np.tile([0.5, 1.0], (200, 1))
    envs = {
        "stays": make_env(rewards, episode_length=20, **options),
        "leaves": make_env(rewards, episode_length=20, fatigue=(1, 0), **options),
    }
    agents = [{"kind": FixedArm(0, 1), "search_space": {"arm": [0, 1], "epsilon": [0]}}]
    runs = gg.benchmark(envs, agents, seeds=1, tuning_trials=9, jobs=1)
    assert runs["tuned_settings"].tolist() == ["arm=1,epsilon=0", "arm=0,epsilon=0"]


@pytest.mark.real_data
def test_tuned_linucb_is_no_worse_than_its_default_on_movielens():
    def compute_accuracy(**options):
        runs = gg.benchmark("MovieLens-v0", "linucb", seeds=10, horizon=4000, jobs=1, **options)
        return runs["accuracy"].mean()

    assert compute_accuracy(tuning_trials=10) >= compute_accuracy() - 0.01
