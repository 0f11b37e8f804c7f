"""Directions, primary metrics, and the arms and cutoffs that metrics count."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Pretrained
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness import statistics
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.export import format_leaderboard
from gorthaur_gym.harness.paper_tables import compute_scores, write_paper_tables
from gorthaur_gym.harness.results.rows import make_result_row
from gorthaur_gym.harness.simulation.metric import MetricSpec
from gorthaur_gym.harness.simulation.metric_table import METRICS
from gorthaur_gym.report import plot_exposure
from gorthaur_gym.report.view import build_view
from gorthaur_gym.report.winners import find_winners
from support import ROOT

DATASET = gg.Dataset(None, np.tile([0.9, 0.5, 0.5, 0.5], (20, 1)), arm_categories=np.eye(4))
ENVS = {
    "plain": TableEnv(DATASET, 60),
    "fatigue": TableEnv(DATASET, 60, episode_length=10, fatigue=gg.Fatigue(3, 1)),
}
FORMAT_2 = ROOT / "tests" / "fixtures" / "results-v2"  # never regenerate it


class CyclingAgent:
    def __init__(self, *arms, diversity_target=None):
        self.arms, self.diversity_target = arms, diversity_target

    def reset(self, problem, seed=None):
        self._round = 0

    def act(self, context, mask=None):
        self._round += 1
        return self.arms[self._round % len(self.arms)]

    def observe(self, context, action, reward):
        pass


AGENTS = {"greedy": CyclingAgent(0), "varied": CyclingAgent(0, 1, 2, 3)}


def compute_error_rate(result):
    return 1 - result.accuracy


def get_leaders(runs, metric=None):
    return statistics.leaderboard(runs, metric).query("rank == 1")["agent"].tolist()


def test_direction_survives_directory_and_concatenation(tmp_path):
    metric = gg.Metric("error_rate", compute_error_rate, "minimize", heading="Errors", decimals=1)
    gg.benchmark(ENVS, AGENTS, seeds=2, jobs=1, out=tmp_path, metrics=[metric])
    runs = gg.load_results(tmp_path).runs
    assert get_leaders(pd.concat([runs[4:], runs[:4]]), "error_rate") == ["greedy", "greedy"]
    assert format_leaderboard(runs)["Errors"][0].startswith("0.1 ± ")
    winner = find_winners(build_view(tmp_path, "plain"))["accuracy"]
    assert winner.agent == "greedy"


def test_ranking_without_direction_names_the_remedy():
    runs = gg.benchmark(ENVS, AGENTS, seeds=2, jobs=1, metrics={"my_regret": compute_error_rate})
    assert "my_regret" in statistics.leaderboard(runs)
    for function in (statistics.leaderboard, statistics.paired_tests, statistics.mean_ranks):
        with pytest.raises(ValueError, match=r"no direction.*'my_regret:minimize'.*gg\.Metric"):
            function(runs, "my_regret")
    assert get_leaders(runs, "my_regret:minimize") == ["greedy"] * 2
    assert get_leaders(runs, gg.Metric("my_regret", direction="maximize")) == ["varied"] * 2


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (lambda: [gg.Metric("a", len, "lower")], "direction"),
        (lambda: [gg.Metric("a", len)] * 2, "repeated"),
        (lambda: [gg.Metric("a")], "with functions"),
        (lambda: [gg.Metric("a", compute_error_rate, per_round=True)], r"shape \(60,\)"),
    ],
)
def test_invalid_declaration_raises(metrics, message):
    with pytest.raises(ValueError, match=message):
        gg.run(ENVS["plain"], CyclingAgent(0), metrics=metrics())


def test_one_row_adds_a_metric_everywhere(monkeypatch):
    def count_rows(result):
        return len(set(result.record.rows))

    row = MetricSpec("rows", count_rows, "minimize", requires=("record",), short_heading="Rows")
    monkeypatch.setitem(METRICS, "rows", row)
    result = pickle.loads(pickle.dumps(gg.run(ENVS["fatigue"], AGENTS["varied"])))
    assert 1 < result.summary()["rows"] <= 6
    runs = gg.benchmark([ENVS["fatigue"]], AGENTS, seeds=2, jobs=1)
    assert get_leaders(runs, "rows") == ["varied"]
    assert "Rows" in format_leaderboard(runs)


@pytest.mark.parametrize("is_released_format", [False, True])
def test_each_environment_is_ranked_by_its_primary_metric(is_released_format, tmp_path):
    results = (
        gg.load_results(FORMAT_2) if is_released_format else run_grid(ENVS, AGENTS, seeds=2, jobs=1)
    )
    runs = results.runs
    assert get_leaders(runs) == ["greedy", "varied"]
    assert get_leaders(runs, "accuracy") == ["greedy", "greedy"]
    assert statistics.paired_tests(runs)["ranked_by"].tolist() == ["accuracy", "episode_return"]
    assert compute_scores(runs).query("status == 'best'")["agent"].tolist() == ["greedy", "varied"]
    assert statistics.mean_ranks(runs)["mean_rank"].tolist() == [1.5, 1.5]
    assert "fatigue (episode return)" in write_paper_tables(runs, tmp_path)[1].read_text("utf-8")
    assert (tmp_path / "primary.tex").exists()
    winners = find_winners(build_view(results, "fatigue"))
    assert winners["episode_return"].agent == "varied" and "accuracy" not in winners


def test_format_2_runs_cover_seeds_only_and_are_not_reused(tmp_path):
    shutil.copytree(FORMAT_2, tmp_path, dirs_exist_ok=True)
    results = gg.load_results(tmp_path)
    assert results.runs["episode_return"].tolist()[4:6] == [2.8, 2.65]
    assert results.arms["available"].all()
    assert set(statistics.paired_tests(results.runs)["uncertainty"]) == {"seeds"}
    assert get_leaders(results.runs, "error_rate:minimize") == ["greedy"] * 2
    repeated = run_grid(ENVS, AGENTS, seeds=2, jobs=1, out=tmp_path)
    assert repeated.reused == 0
    assert set(statistics.paired_tests(repeated.runs)["uncertainty"]) == {"seeds and users"}


@pytest.mark.parametrize("fatigue", [None, gg.Fatigue(3, 1)])
def test_hits_beyond_the_episode_length_are_none(fatigue):
    summary = gg.run(
        TableEnv(DATASET, 60, episode_length=10, fatigue=fatigue), CyclingAgent(0)
    ).summary()
    assert summary["hits_at_10"] == summary["episode_return"]
    assert summary["hits_at_20"] is summary["hits_at_40"] is None


def test_unavailable_arms_count_in_no_metric():
    dataset = gg.Dataset(None, np.ones((5, 4)), offered=np.tile([0, 0, 1, 1], (5, 1)))
    env, agent = TableEnv(dataset, 200), CyclingAgent(2, 3, diversity_target=0.9)
    result = gg.run(env, agent)
    assert (result.diversity, result.summary()["coverage"], result.target_status) == (1, 1, "met")
    assert result.phases["diversity"].tolist() == [1]
    portfolio_result = replace(result, member_names=("only",), member_by_round=np.zeros(200, int))
    assert portfolio_result.members["diversity"].tolist() == [1]
    assert set(make_result_row(result)["curve_window_diversity"]) == {1}
    assert gg.run(env, CyclingAgent(2, diversity_target=0.9)).target_status == "missed"
    (line,) = plot_exposure(run_grid([env], [agent], seeds=1, jobs=1)).axes[0].lines
    assert line.get_ydata().tolist() == [100, 100]


def test_retired_arms_count_in_no_metric():
    gg.run(ENVS["plain"], agent := gg.make_agent("random"))
    agent.retire_arms([0, 1])
    summary = gg.run(ENVS["plain"], Pretrained(agent), horizon=4000).summary()
    assert (summary["coverage"], summary["diversity"]) == pytest.approx((1, 1), abs=0.05)
