"""End-to-end tests of the HTML report and the demo, and tests of winner selection."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gorthaur_gym as gg
from browser import assert_valid_page, open_page
from gorthaur_agents import Frozen
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.report import plot_new_users, write_report
from gorthaur_gym.report.view import build_view
from gorthaur_gym.report.winners import describe_missing_runs, find_best_agent, find_winners
from support import make_small_env, run_cli

SCRIPT, FORMULA, LATEX = "<script>alert(1)</script>", "=1+1", "a_b & 50%"
LONG_NAME = "x" * 150


class FailingAgent:
    def reset(self, problem, seed=None):
        pass

    def act(self, context, mask=None):
        raise RuntimeError("<h1>act failed</h1>")

    def observe(self, context, action, reward):
        pass


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    results_directory = tmp_path_factory.mktemp("results")
    envs = {"<i>one</i>": "Control-v0", "two": make_small_env(drifts=[gg.drifts.SensorLoss(0.5)])}
    agents = {SCRIPT: "linucb", FORMULA: "random", LATEX: "gorthaur-exp3", LONG_NAME: "ucb1"}
    agents["broken"] = FailingAgent()
    run_grid(envs, agents, seeds=4, horizon=400, holdout=0.2, jobs=1, out=results_directory)
    process = run_cli("report", results_directory)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout == f"Report: {results_directory / 'report.html'}\n"
    return results_directory


def test_report_renders_offline_with_winners_first(results_directory):
    with open_page(results_directory / "report.html") as page:
        assert_valid_page(page)
        assert page.locator("#winners .card").first.bounding_box()["y"] < 500
        assert page.locator("#env-1 figcaption b").all_inner_texts() == [
            "Accuracy over time",
            "Diversity over time",
            "Accuracy against diversity",
            "Members' shares",
            "Against the reference lines",
            "Returning against new users",
            "Arm usage",
            "Exposure by item",
        ]


def test_report_shows_metrics_and_escapes_names(results_directory):
    runs = gg.load_results(results_directory).runs.query("env == '<i>one</i>'")
    accuracy = runs[runs.agent == LATEX].accuracy
    margin = stats.ttest_1samp(accuracy, 0).confidence_interval().high - accuracy.mean()
    with open_page(results_directory / "report.html") as page:
        card = page.locator("#winners .card").nth(1)
        assert card.locator("strong").inner_text() == SCRIPT
        assert card.locator(".badge").inner_text() == "significant"
        names = page.locator("#env-1 tbody th").all_inner_texts()
        assert names[:3] == ["ceiling", SCRIPT, LATEX]
        assert {FORMULA, LONG_NAME, "best single arm", "uniform play"} <= set(names)
        cell = page.locator("#env-1 tbody tr").nth(2).locator("td").nth(1).inner_text()
        assert cell.split() == [f"{accuracy.mean():.3f}", "±", f"{margin:.3f}"]
        assert page.locator("#env-1 h2").inner_text() == "<i>one</i> simulated data"
        assert "<h1>act failed</h1>" in page.locator("#failures").inner_text()
        assert "8 runs failed" in page.locator(".warning").inner_text()
        assert "for lack of a finished run: broken" in page.locator("#winners").inner_text()
        assert "From round 200" in page.locator("#env-2").text_content()
        assert page.locator("script, i, h1").count() == 1


def test_winner_significance_requires_all_paired_tests():
    results = run_grid("Control-v0", ["linucb", "random"], seeds=4, horizon=300, jobs=1)
    accuracies = results.runs.pivot(index="seed", columns="agent", values="accuracy")
    winner = find_best_agent(build_view(results), "accuracy")
    assert (winner.agent, winner.status) == ("linucb", "significant")
    seeds_only_p = stats.ttest_rel(accuracies.linucb, accuracies.random).pvalue
    assert seeds_only_p <= winner.tests.p_holm.item() < 0.001
    assert "over seeds and users" in winner.reason

    agents = {"a": "linucb", "b": "linucb", "c": "random"}
    winner = find_best_agent(
        build_view(run_grid("Control-v0", agents, seeds=4, horizon=300, jobs=1)), "accuracy"
    )
    assert (winner.status, winner.reason) == ("not significant", "Not significantly better than b.")

    winner = find_best_agent(
        build_view(run_grid("Control-v0", agents, seeds=1, horizon=300, jobs=1)), "accuracy"
    )
    assert winner.status == "untested"
    assert winner.reason.startswith("Tied with b.")


def get_winners(view):
    return {metric: winner.agent for metric, winner in find_winners(view).items()}


def make_context_free_env():
    dataset = gg.Dataset([[1]], [[0.7, 0.6, 0.5] + [0.1] * 7], simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=2000)


def test_winners_exclude_uniform_play():
    agents = ["random", "thompson-sampling", "ucb1"]
    view = build_view(run_grid(make_context_free_env(), agents, seeds=3, jobs=1))
    assert get_winners(view) == {
        "mix": "ucb1",
        "accuracy": "thompson-sampling",
        "diversity": "ucb1",
    }
    assert view.leaderboard.mix["random"] == pytest.approx(0, abs=0.02)
    assert (
        "best single arm in hindsight scores 0.700" in find_best_agent(view, "accuracy").caveats[0]
    )


@pytest.mark.real_data
def test_winners_exclude_uniform_play_on_jester():
    agents = ["random", "thompson-sampling", "ucb1", "linucb", "gorthaur-target"]
    view = build_view(run_grid("Jester-v0", agents, seeds=2, horizon=3000, jobs=1))
    assert set(get_winners(view).values()) <= set(agents[1:])
    assert view.leaderboard.mix["random"] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("seed_count", [1, 3])
@pytest.mark.parametrize("options", [{}, {"masked": True}, {"drifts": "reward-shift"}])
def test_winners_are_absent_among_random_agents(seed_count, options):
    agents = {"random": "random", "epsilon=1": "epsilon-greedy:epsilon=1"}
    view = build_view(run_grid(make_small_env(**options), agents, seeds=seed_count, jobs=1))
    assert {(winner.agent, winner.status) for winner in find_winners(view).values()} == {
        (None, "no winner")
    }


@pytest.fixture(scope="module")
def control_view():
    return build_view(run_grid("Control-v0", ["linucb", "random"], seeds=4, horizon=300, jobs=1))


def test_winners_without_reference_lines_cover_only_accuracy(control_view):
    runs = control_view.runs.assign(uniform=np.nan, best_arm=np.nan, ceiling=np.nan)
    view = replace(control_view, runs=runs)
    assert get_winners(view) == {"mix": None, "accuracy": "linucb", "diversity": None}
    assert "needs the reference lines" in find_best_agent(view, "mix").reason
    assert view.select_agents() == ["linucb", "random"]


def test_winner_with_failed_runs_is_incomplete(control_view):
    runs = control_view.runs.query("agent != 'linucb' or seed > 0")
    view = replace(control_view, runs=runs, failures=pd.DataFrame({"agent": ["linucb"]}))
    winner = find_best_agent(view, "accuracy")
    assert (winner.status, winner.reason) == (
        "incomplete",
        "1 of its runs failed, and its mean omits them.",
    )
    assert "different seeds" in describe_missing_runs(view)[0]


def test_winner_caveats_name_better_agent_on_new_users(control_view):
    accuracies = control_view.runs.agent.map({"linucb": 0.1, "random": 0.25})
    view = replace(control_view, runs=control_view.runs.assign(new_user_accuracy=accuracies))
    assert find_best_agent(view, "accuracy").caveats == [
        "On new users it scores 0.100; random scores 0.250.",
        "11% of its recommendations are repeats; the others score 0.955.",
    ]


@pytest.mark.parametrize("untrained_agents", [{}, {"untrained": "linucb"}])
def test_report_explains_omitted_metrics(untrained_agents, tmp_path):
    trained = gg.make_agent("linucb")
    gg.run("Control-v0", trained, horizon=300)
    agents = {"trained": Frozen(trained)} | untrained_agents
    results = run_grid("Control-v0", agents, seeds=2, horizon=200, holdout=0.2, jobs=1)
    page = write_report(results, tmp_path / "page.html").read_text("utf-8")
    assert "Omitted for <b>trained</b> – new_user_accuracy: " in page
    assert "--holdout" not in page
    assert ("Returning against new users" in page) == bool(untrained_agents)
    if untrained_agents:
        labels = plot_new_users(results).axes[0].get_yticklabels()
        assert [label.get_text() for label in labels] == ["untrained"]


@pytest.mark.filterwarnings("error")
def test_report_handles_single_round_with_zero_reward(tmp_path):
    env = gym.make("Table-v0", dataset=gg.Dataset(np.ones((1, 1)), np.zeros((1, 1))), horizon=1)
    results = run_grid({"../up": env}, "random", seeds=1, jobs=1)
    page = write_report(results, tmp_path / "page.html", figures="pdf").read_text("utf-8")
    assert page.count(">no winner<") == 3
    assert ">nan" not in page
    assert "simulated" not in page.partition("<body>")[2]
    assert (tmp_path / "page-figures" / "up-plane.pdf").read_bytes().startswith(b"%PDF")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["page-figures", "page.html"]


def test_report_shows_target_sweep_and_statuses(tmp_path):
    results = run_grid(
        "Control-v0", "gorthaur-target:diversity={0.5,0.7,0.9}", seeds=2, horizon=400, jobs=1
    )
    page = write_report(results, tmp_path / "page.html").read_text("utf-8")
    assert "Sweep over diversity" in page
    assert page.count("target met in 2 of its runs") == 3


def test_report_states_only_positive_targets(tmp_path):
    agents = ["gorthaur-target:diversity=0", "gorthaur-target:diversity=0.5", "random"]
    results = run_grid("Control-v0", agents, seeds=1, horizon=400, jobs=1)
    page = write_report(results, tmp_path / "page.html").read_text("utf-8")
    assert page.count("<small>target ") == 1


def test_report_flags_unfinished_benchmark(tmp_path):
    class InterruptingAgent(FailingAgent):
        def act(self, context, mask=None):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_grid(make_small_env(), ["random", InterruptingAgent()], seeds=2, jobs=1, out=tmp_path)
    assert "unfinished, with 3 runs to go" in write_report(tmp_path).read_text("utf-8")


def test_report_with_invalid_arguments_writes_no_file(results_directory, tmp_path):
    process = run_cli("report", tmp_path)
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "contains no results" in process.stderr
    with pytest.raises(ValueError, match=r"must end in \.html"):
        write_report(results_directory, results_directory / "gorthaur.json")
    with pytest.raises(ValueError, match="figure format"):
        write_report(results_directory, tmp_path / "a.html", figures="gif")
    with pytest.raises(ValueError, match=r"nothing to report.*act failed"):
        write_report(
            run_grid(make_small_env(), FailingAgent(), seeds=1, jobs=1), tmp_path / "a.html"
        )
    assert not list(tmp_path.iterdir())


def test_demo_writes_report_without_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("GORTHAUR_DATA", str(tmp_path / "data"))
    process = run_cli("demo", "--seeds", 2, "--horizon", 1000, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["gorthaur-demo"]
    runs = gg.load_results(tmp_path / "gorthaur-demo").runs
    assert runs.agent.nunique() == 9
    rows = {line.split()[0]: line.split() for line in process.stdout.splitlines() if "±" in line}
    for agent, accuracy in runs.groupby("agent").accuracy.mean().items():
        assert float(rows[agent][1]) == pytest.approx(accuracy, abs=6e-4)
    assert "simulated data" in process.stdout
    assert process.stdout.splitlines()[-1].endswith("report.html")
    assert "Which agent wins" in (tmp_path / "gorthaur-demo" / "report.html").read_text("utf-8")
    assert (tmp_path / "gorthaur-demo" / "demo.png").read_bytes().startswith(b"\x89PNG")
