"""Tests of the plotted values and of the escaping of labels."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import gymnasium as gym
import matplotlib as mpl
import numpy as np
import pytest
from scipy import stats

import gorthaur_gym as gg
from gorthaur_agents import GorthaurEXP3
from gorthaur_gym import report
from gorthaur_gym.datasets.event_log import EventLog
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.plotting.style import save_figure
from gorthaur_gym.report.sweeps import find_sweeps
from gorthaur_gym.report.view import build_view
from support import make_small_env

SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "a_b & 50%", r"$\oops^$", "_mine"]
SWEEP = "gorthaur-exp3:theta={0,0.4,0.785398163397448,1.5}"


def make_drifting_env():
    return make_small_env(horizon=600, drifts=[gg.drifts.SensorLoss(0.5)])


@pytest.fixture(scope="module")
def results():
    return run_grid(
        {"drifting": make_drifting_env()}, ["linucb", "random", SWEEP], seeds=3, holdout=0.2, jobs=1
    )


def extract_texts(figure):
    """Return the text elements of the rendered SVG."""
    svg = io.BytesIO()
    save_figure(figure, svg, "svg")
    elements = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    return ["".join(element.itertext()) for element in elements]


def find_line(figure, name):
    legend = figure.legends[0]
    handle = legend.legend_handles[[text.get_text() for text in legend.texts].index(name)]
    key = handle.get_color(), handle.get_marker()
    lines = figure.axes[0].lines
    return next(line for line in lines if (line.get_color(), line.get_marker()) == key)


def test_plot_accuracy_shows_cumulative_mean_and_t_interval(results):
    rewards = np.array(
        [gg.run(make_drifting_env(), "linucb", seed=seed, holdout=0.2).rewards for seed in range(3)]
    )
    figure = report.plot_accuracy(results, agents=["linucb"], so_far=True)
    rounds, accuracy = find_line(figure, "linucb").get_data()
    assert accuracy == pytest.approx([rewards[:, :stop].mean() for stop in rounds])
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    interval = stats.ttest_1samp(rewards.mean(axis=1), 0).confidence_interval()
    assert np.unique(band[band[:, 0] == 600, 1]) == pytest.approx(interval)


def test_plot_accuracy_splits_windows_at_change_point():
    env = make_small_env(horizon=1000, drifts=[gg.drifts.SensorLoss(0.5)])
    figure = report.plot_accuracy(run_grid(env, "linucb", seeds=1, jobs=1))
    rounds, accuracy = find_line(figure, "linucb").get_data()
    assert 500 in rounds
    windows = np.split(gg.run(env, "linucb").rewards, rounds[:-1])
    assert accuracy == pytest.approx([window.mean() for window in windows])


@pytest.mark.parametrize("plot", [report.plot_accuracy, report.plot_diversity, report.plot_shares])
def test_curve_plots_mark_change_points(results, plot):
    (markers,) = plot(results).findobj(lambda artist: artist.get_gid() == "drifts")
    assert [segment[0, 0] for segment in markers.get_segments()] == [300]


def test_plot_shares_layers_match_member_shares(results):
    figure = report.plot_shares(results, agent="gorthaur-exp3")
    members = results.members.query("agent == 'gorthaur-exp3'")
    shares = members.groupby("member", sort=False, observed=True).share.mean()
    assert [text.get_text() for text in figure.legends[0].texts] == list(shares.index)
    for layer, share in zip(figure.axes[0].collections, shares, strict=False):
        x, y = layer.get_paths()[0].vertices.T
        area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        assert area / 600 == pytest.approx(share, abs=0.01)


def test_sweep_line_is_sorted_and_includes_default_value(results):
    agents = [f"gorthaur-exp3{suffix}" for suffix in (":theta=0", ":theta=0.4", "", ":theta=1.5")]
    means = results.runs.groupby("agent")[["diversity", "accuracy"]].mean().loc[agents]
    for figure in (report.plot_plane(results), report.plot_sweep(results)):
        line = find_line(figure, "gorthaur-exp3, theta 0 to 1.5")
        assert line.get_xydata() == pytest.approx(means.to_numpy())


def test_plot_plane_draws_pareto_front():
    agents = ["linucb", "random", "ucb1", "thompson-sampling"]
    results = run_grid("sim/RSASM-v0", [*agents, "epsilon-greedy"], seeds=2, horizon=3000, jobs=1)
    points = results.runs.groupby("agent")[["diversity", "accuracy"]].mean().to_numpy()
    front = sorted(tuple(p) for p in points if (points >= p).all(axis=1).sum() == 1)
    drawn = find_line(report.plot_plane(results), "Pareto front").get_xydata()
    assert 1 < len(front) < len(points)
    assert drawn == pytest.approx(np.array(front))


def test_find_sweeps_requires_same_class_and_one_varying_setting():
    agents = {
        f"t:diversity={d},eta={eta}": {"class": "m:T", "diversity": d, "eta": eta, "on": True}
        for d in (0.9, 0.5, 0.7)
        for eta in (1, 2)
    }
    agents |= {name: {"class": "m:Custom", "c": c} for c, name in enumerate(["low", "mid", "high"])}
    agents |= {"unrelated": {"class": "m:Other", "c": 7}}
    assert [(sweep.label, len(sweep.values)) for sweep in find_sweeps(agents)] == [
        ("t:eta=1, diversity 0.5 to 0.9", 3),
        ("t:eta=2, diversity 0.5 to 0.9", 3),
        ("Custom, c 0 to 2", 3),
    ]


def test_plot_new_users_shows_both_accuracies(results):
    figure = report.plot_new_users(results, agents=["linucb", "random"])
    means = results.runs.groupby("agent").mean(numeric_only=True).loc[["linucb", "random"]]
    for name, column in [("returning users", "accuracy"), ("new users", "new_user_accuracy")]:
        assert list(find_line(figure, name).get_xdata()) == pytest.approx(list(means[column]))


def test_arm_plots_handle_large_catalogue():
    rewards = np.zeros((4, 1682))
    rewards[:, 1234] = 1
    dataset = gg.Dataset(np.ones((4, 1)), rewards, arm_names=[f"film {n}" for n in range(1682)])
    env = gym.make("Table-v0", dataset=dataset, horizon=8000)
    results = run_grid(env, "ucb1", seeds=1, jobs=1)
    figure = report.plot_arms(results, top=5)
    assert figure.axes[0].get_yticklabels()[0].get_text() == "film 1234"
    assert "The 5 most recommended of 1,682 arms" in extract_texts(figure)
    shares = np.sort(gg.run(env, "ucb1").pulls)[::-1] / 8000
    assert list(find_line(figure, "ucb1").get_xdata()) == pytest.approx(shares[:5])
    assert find_line(report.plot_coverage(results), "ucb1").get_ydata() == pytest.approx(
        shares.cumsum()
    )


def test_plot_accuracy_selects_winners_among_many_agents():
    agents = ["random", "ucb1", "linucb:alpha={" + ",".join(map(str, range(1, 21))) + "}"]
    view = build_view(run_grid(make_small_env(), agents, seeds=1, jobs=1))
    texts = extract_texts(report.plot_accuracy(view))
    winners = view.runs.set_index("agent")[["accuracy"]].idxmax()
    assert {*winners, view.leaderboard.mix.idxmax(), "ucb1"} <= set(texts)
    assert any(text.endswith("8 of 22 agents") for text in texts)


def test_plot_accuracy_aligns_runs_of_unequal_length():
    class VariableHorizon(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.remaining_rounds, self.reward = 400 + 37 * seed, float(seed)
            return super().reset(seed=seed, options=options)

        def step(self, action):
            context, _, _, _, info = super().step(action)
            self.remaining_rounds -= 1
            return context, self.reward, False, not self.remaining_rounds, info

    results = run_grid(VariableHorizon(make_small_env(horizon=500)), "random", seeds=2, jobs=1)
    rounds, accuracy = find_line(report.plot_accuracy(results), "random").get_data()
    assert set(accuracy[rounds <= 400]) == {0.5}


def test_plot_shares_merges_smallest_members():
    portfolio = GorthaurEXP3([f"linucb:alpha={alpha}" for alpha in range(1, 13)], warmup=2)
    figure = report.plot_shares(run_grid(make_small_env(), {"big": portfolio}, seeds=1, jobs=1))
    assert figure.legends[0].texts[-1].get_text() == "3 other members"
    assert figure.axes[0].dataLim.ymax == pytest.approx(1)


def test_plots_escape_names_and_label_simulated_data():
    dataset = gg.Dataset(np.eye(5), np.eye(5), arm_names=SPECIAL_NAMES, simulated=True)
    env = {"$a^$ <b>": gym.make("Table-v0", dataset=dataset, horizon=50)}
    view = build_view(
        run_grid(env, dict.fromkeys(SPECIAL_NAMES, "random"), seeds=2, holdout=0.2, jobs=1)
    )
    episode_env = {"$a^$ <b>": gym.make("Table-v0", dataset=dataset, horizon=50, episode_length=5)}
    episode_results = run_grid(episode_env, dict.fromkeys(SPECIAL_NAMES, "random"), seeds=2, jobs=1)
    views = dict.fromkeys(["plot_hits", "plot_episode_return"], episode_results)
    log = EventLog(np.arange(9) % 5, np.arange(9) % 3, np.ones(9), np.arange(9), has_dates=True)
    history = gym.make("Table-v0", dataset=replace(dataset, event_log=log), arrival_order="visits")
    agents = dict.fromkeys(SPECIAL_NAMES, "random")
    views["plot_history"] = run_grid({"$a^$ <b>": history}, agents, seeds=2, jobs=1)
    excluded = {"write_report", "plot_shares", "plot_sweep", "plot_critical_difference"}
    for name in set(report.__all__) - excluded:
        with mpl.rc_context({"text.usetex": True}):
            figure = getattr(report, name)(views.get(name, view))
        texts = extract_texts(figure)
        assert "$a^$ <b> (simulated data)" in texts
        for label in SPECIAL_NAMES:
            assert texts.count(label) == (2 if name == "plot_arms" else 1), (name, label)


def test_plot_critical_difference_escapes_names_and_labels_simulated_data():
    envs = {"one": make_small_env(), "two": make_small_env()}
    results = run_grid(envs, dict.fromkeys(SPECIAL_NAMES, "random"), seeds=1, jobs=1)
    texts = extract_texts(report.plot_critical_difference(results))
    assert {f"{name} (3.00)" for name in SPECIAL_NAMES} <= set(texts)  # five tied agents
    assert "Simulated data in 2 of 2 environments." in texts


def test_plots_preserve_rc_params(results):
    before = dict(mpl.rcParams.copy())
    report.plot_leaderboard(results)
    assert dict(mpl.rcParams.copy()) == before


def test_plots_reject_invalid_arguments(results):
    two_envs = run_grid(
        {"a": make_small_env(), "b": make_small_env(seed=1)}, "random", seeds=1, jobs=1
    )
    for call, message in [
        (lambda: report.plot_plane(two_envs), "env is required; choose from: a, b"),
        (lambda: report.plot_plane(results, "drifing"), "did you mean drifting"),
        (lambda: report.plot_arms(results, agents=["linucp"]), "did you mean linucb"),
        (lambda: report.plot_shares(two_envs, "a"), "no agent on a has members"),
        (lambda: report.plot_new_users(two_envs, "a"), "with a holdout"),
        (lambda: report.plot_sweep(two_envs, "a"), "a has no sweep"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="results directory"):
        report.plot_plane(results.runs)
