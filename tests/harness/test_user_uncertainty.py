"""Intervals and tests over seeds and users, against SciPy, ANOVA and simulation."""

import io
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gorthaur_gym as gg
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness import statistics
from gorthaur_gym.harness.paper_tables.scores import build_score_table
from gorthaur_gym.harness.results.user_residuals import decode_user_residuals
from support import ROOT

REWARDS = np.random.default_rng(0).random((60, 2)) < 0.4


class FixedAgent:
    """Plays `arm`, or the arm that the context's first feature names."""

    def __init__(self, arm=None):
        self.arm = arm

    def reset(self, problem, seed=None):
        pass

    def act(self, context, mask=None):
        return int(context[0]) if self.arm is None else self.arm

    def observe(self, context, action, reward):
        pass


def run_benchmark(dataset, seeds=5, metrics=None, **options):
    env = TableEnv(dataset, **options or {"arrival_order": "shuffle"})
    agents = {"a": FixedAgent(0), "b": FixedAgent(1)}
    return gg.benchmark([env], agents, seeds=seeds, jobs=1, metrics=metrics)


def get_margin(runs, metric="accuracy"):
    row = statistics.leaderboard(runs).set_index("agent").loc["a"]
    return row[f"{metric}_high"] - row[metric]


def compute_user_margin(values):
    return stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)


@pytest.mark.parametrize("seed_count", [2, 10])
def test_identical_seeds_give_the_t_test_over_users(seed_count):
    runs = run_benchmark(gg.Dataset(None, REWARDS), seed_count)
    assert get_margin(runs) == pytest.approx(compute_user_margin(REWARDS[:, 0]), rel=1e-3)
    (test,) = statistics.paired_tests(runs).itertuples()
    assert test.p == pytest.approx(stats.ttest_rel(*REWARDS.T.astype(float)).pvalue, rel=1e-3)
    assert test.uncertainty == "seeds and users"


def test_regret_varies_over_users_whom_the_context_does_not_distinguish():
    runs = run_benchmark(gg.Dataset(None, REWARDS))
    (p,) = statistics.paired_tests(runs, "regret")["p"]
    assert p == pytest.approx(stats.ttest_rel(*REWARDS.T.astype(float)).pvalue, rel=1e-3)


def test_users_with_several_rows_count_once():
    dataset = gg.Dataset(None, REWARDS.repeat(4, axis=0), users=np.arange(60).repeat(4))
    margin = get_margin(run_benchmark(dataset))
    assert margin == pytest.approx(compute_user_margin(REWARDS[:, 0]), rel=1e-3)


def test_reward_noise_is_not_counted_twice():
    margin = get_margin(run_benchmark(gg.Dataset(None, np.full((200, 2), 0.5)), seeds=40))
    assert margin == pytest.approx(1.96 * np.sqrt(0.25 / (200 * 40)), rel=0.25)


def test_many_users_in_periodic_order_are_pooled_in_bounded_space():
    rewards = np.tile(np.eye(2), (2048, 1))
    runs = run_benchmark(gg.Dataset(None, rewards), seeds=2)
    assert get_margin(runs) == pytest.approx(compute_user_margin(rewards[:, 0]), rel=0.15)
    assert runs["user_residuals"].str.len().max() < 10_000


def test_crossed_design_matches_mean_squares():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 1)) / 4 + rng.normal(size=50) + rng.normal(size=(6, 50))
    seed_means, user_means = values.mean(axis=1, keepdims=True), values.mean(axis=0)
    errors = values - seed_means - user_means + values.mean()
    squares = np.array([50 * seed_means.var(ddof=1), 6 * user_means.var(ddof=1), 0])
    squares[2] = -(errors**2).sum() / (5 * 49)
    freedom = squares.sum() ** 2 / (squares**2 / [5, 49, 5 * 49]).sum()
    residuals = (values - seed_means)[:, None] / np.sqrt(50 * 49)
    tests = statistics.run_t_tests(seed_means, residuals)
    expected = stats.t.ppf(0.975, freedom) * np.sqrt(squares.sum() / 300)
    assert tests["high"] - tests["difference"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("metric", ["diversity", "gini", "entropy", "accuracy"])
def test_residuals_match_the_spread_over_datasets(metric):
    rng = np.random.default_rng(0)
    contexts = rng.choice(4, (150, 1), p=[0.55, 0.25, 0.15, 0.05]) + 0.5
    rewards = rng.random((150, 4)) < [0.5, 0.1, 0.9, 0.3]
    envs = {
        index: TableEnv(gg.Dataset(contexts[rows], rewards[rows]), arrival_order="shuffle")
        for index, rows in enumerate(rng.integers(150, size=(60, 150)))
    }
    results = gg.benchmark(envs, [FixedAgent()], seeds=1, jobs=1)
    errors = np.linalg.norm(decode_user_residuals(results["user_residuals"], [metric]), axis=2)
    assert errors.mean() == pytest.approx(results[metric].std(), rel=0.3)


def test_custom_metric_covers_users_only_if_it_is_per_round():
    metrics = [
        gg.Metric("misses", lambda result: 1 - result.rewards, "minimize", per_round=True),
        gg.Metric("error_rate", lambda result: 1 - result.accuracy, "minimize"),
    ]
    runs = run_benchmark(gg.Dataset(None, REWARDS), metrics=metrics)
    assert get_margin(runs, "misses") == pytest.approx(get_margin(runs))
    assert set(statistics.leaderboard(runs)["error_rate_uncertainty"]) == {"seeds"}
    assert "cover the seeds only" in build_score_table(runs, "error_rate").caption
    assert "and the sample of users" in build_score_table(runs, "misses").caption


def test_residuals_survive_csv_and_their_absence_is_stated():
    runs = run_benchmark(gg.Dataset(None, REWARDS))
    stored = pd.read_csv(io.StringIO(runs.to_csv())).sample(frac=1, random_state=0)
    assert get_margin(stored) == pytest.approx(get_margin(runs))
    runs.loc[runs["accuracy"] == runs["accuracy"].min(), "user_residuals"] = None
    assert statistics.paired_tests(runs)["uncertainty"].tolist() == ["seeds"]
    assert "§ The interval and the test cover the seeds only" in " ".join(
        build_score_table(runs, None).notes
    )


def test_lucky_arm_does_not_exceed_uniform_play():
    rewards = np.array([[1, 0]] * 17 + [[0, 1]] * 13)
    runs = run_benchmark(gg.Dataset(None, rewards), horizon=1000)
    assert not statistics.exceeds_reference(runs, runs["uniform"]).any()
    assert statistics.exceeds_reference(runs.drop(columns="user_residuals"), runs["uniform"]).any()


@pytest.mark.parametrize("protocol", ["cold start", "default, two learners", "slates, cascade"])
def test_equal_agents_rarely_differ_and_unequal_ones_do(protocol, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = import_module("false_positives")
    null_runs = benchmark.run_comparisons(protocol, 12, 4)
    assert statistics.paired_tests(null_runs)["significant"].sum() <= 2
    runs = benchmark.run_comparisons(protocol, 4, 4, advantage=0.4)
    assert statistics.paired_tests(runs)["significant"].all()
