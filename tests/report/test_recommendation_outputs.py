"""Interactive protocols and custom metrics in benchmarks, exports and the report."""

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen
from gorthaur_gym import report
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness import statistics
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.export import STORED_TABLES, render_table

RNG = np.random.default_rng(0)
DATASET = gg.Dataset(None, RNG.random((20, 8)) ** np.arange(8), arm_categories=np.eye(8))
ENVS = {
    "slates": TableEnv(DATASET, 200, slate_size=3),
    "fatigue": TableEnv(DATASET, 200, episode_length=9, fatigue=gg.Fatigue(3, 1)),
}


def count_clicks(result):
    return result.rewards.sum()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory, metrics = tmp_path_factory.mktemp("results"), {"clicks": count_clicks}
    gg.benchmark(ENVS, ["ucb1", "random"], seeds=2, jobs=1, out=directory, metrics=metrics)
    return gg.load_results(directory)


def test_stored_runs_equal_summaries(results):
    for row in results.runs.to_dict("records"):
        result = gg.run(ENVS[row["env"]], row["agent"], seed=row["seed"])
        expected = {k: v for k, v in result.summary().items() if isinstance(v, float)}
        assert {name: row[name] for name in expected} == expected
        assert row["clicks"] == result.rewards.sum()
    shares = results.arms.groupby(["env", "agent", "seed"], observed=True)["share"].sum()
    np.testing.assert_allclose(shares, 1)


@pytest.mark.parametrize("metric", ["gini", "repeat_rate"])
def test_leaderboard_ranks_lower_values_first(results, metric):
    table = statistics.leaderboard(results.runs, metric).query("env == 'slates'")
    assert table[metric].iloc[0] < table[metric].iloc[1]


def test_exports_state_that_leaving_is_simulated(results):
    for table in {"leaderboard", "tests", "ranks", "runs", "curves", "episode_curves", "arms"}:
        assert "leaving is simulated" in render_table(results, "csv", table), table
    for table in STORED_TABLES:
        assert "notes" in render_table(results, "csv", table), table
    markdown = render_table(results, "markdown")
    for text in ("fatigue (leaving is simulated)", "first time", "episode return", "clicks"):
        assert text in markdown


def test_plots_show_stored_values(results):
    runs = results.runs.query("env == 'fatigue' and agent == 'ucb1'")
    hits, episode_return, exposure = (
        plot(results, "fatigue", agents=["ucb1"]).axes[0].lines[0].get_xydata()
        for plot in (report.plot_hits, report.plot_episode_return, report.plot_exposure)
    )
    assert hits[4] == pytest.approx([5, runs["hits_at_5"].mean()])
    assert hits[-1, 1] == pytest.approx(runs["episode_return"].mean())
    assert episode_return[0] == pytest.approx(runs[["diversity", "episode_return"]].mean().array)
    assert exposure[:, 1].sum() == 200
    assert (np.diff(exposure[:, 1]) <= 0).all()
    with pytest.raises(ValueError, match="episode_length"):
        report.plot_hits(results, "slates")


def test_report_shows_recommendation_metrics(results, tmp_path):
    page = report.write_report(results, tmp_path / "report.html").read_text()
    for text in ("Hits by round", "Exposure by item", "Episode return against diversity"):
        assert f"<b>{text}</b>" in page
    for heading in ("First-time accuracy", "NDCG", "Gini index", "Hits at 5", "clicks"):
        assert f"<th>{heading}</th>" in page
    assert "leaving is simulated" in page
    assert "of its recommendations are repeats" in page
    assert "--holdout" in page


def test_leaderboard_marks_trained_agent():
    gg.run(ENVS["fatigue"], agent := gg.make_agent("ucb1"))
    results = run_grid([ENVS["fatigue"]], {"old": Frozen(agent), "new": "ucb1"}, seeds=1, jobs=1)
    markdown = render_table(results, "markdown")
    assert "old (trained before)" in markdown
    assert "new (trained before)" not in markdown


def test_benchmark_reuses_runs_only_for_equal_metrics(tmp_path):
    def run_with_scale(scale):
        metrics = {"scaled": lambda result: scale * result.accuracy}
        results = run_grid(ENVS, ["random"], seeds=2, jobs=1, out=tmp_path, metrics=metrics)
        np.testing.assert_allclose(results.runs["scaled"], scale * results.runs["accuracy"])
        return results.reused

    assert [run_with_scale(scale) for scale in (2, 2, 3)] == [0, 4, 0]
    assert len(gg.load_results(tmp_path).runs) == 4


def test_benchmark_sends_metrics_to_workers():
    metrics = {"rounds_twice": lambda result: 2 * len(result.actions)}
    runs = gg.benchmark([ENVS["slates"]], ["random"], seeds=1, jobs=2, metrics=metrics)
    assert runs["rounds_twice"].tolist() == [400]


def test_benchmark_labels_protocol_options():
    envs = [TableEnv(DATASET, 20, slate_size=size) for size in (2, 3)]
    runs = gg.benchmark(envs, ["random"], seeds=1, jobs=1)
    assert runs["env"].tolist() == ["table:slate_size=2", "table:slate_size=3"]


def test_benchmark_horizon_beyond_row_count_enters_key(tmp_path):
    env = TableEnv(DATASET, episode_length=5, arrival_order="shuffle")
    for horizon in (30, 40):
        runs = gg.benchmark([env], ["random"], seeds=1, horizon=horizon, jobs=1, out=tmp_path)
        assert runs["rounds"].tolist() == [horizon]
