"""`--protocol`, the reference agents, and the report of a history."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import num2date
from typer.testing import CliRunner

import gorthaur_gym as gg
from gorthaur_gym import report
from gorthaur_gym.cli import app, bench, run  # noqa: F401  (the modules register their commands)
from visit_support import list_visits, make_log, make_visit_env

DATA_FLAGS = "--threshold=3", "--repeats=last"
BENCH_FLAGS = "--seeds=2", "--jobs=1", "--out=results"


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_log().to_csv("timed.csv", index=False)
    make_log().drop(columns="timestamp").to_csv("untimed.csv", index=False)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["timed.csv"], "history"),
        (["timed.csv", "--visit-gap=60"], "history"),
        (["timed.csv", "--protocol=auto", "--slate-size=2"], "history"),
        (["timed.csv", "--protocol=cold-start"], "cold-start"),
        (["timed.csv", "--unrated=masked"], "cold-start"),
        (["untimed.csv"], "cold-start"),
        (["timed.csv", "--protocol=paper"], "paper"),
        (["timed.csv", "--holdout=0.2"], "paper"),
        (["timed.csv", "--slate-size=2"], "custom"),
    ],
)
def test_run_and_bench_choose_and_name_the_same_protocol(arguments, expected):
    path, *flags = *arguments, *DATA_FLAGS, "--horizon=30"
    summary = json.loads(invoke_command("run", path, "ucb1", *flags, "--json"))
    assert summary["protocol"] == expected
    assert f"{expected} protocol" in invoke_command("run", path, "ucb1", *flags)
    output = invoke_command("bench", "-e", path, "-a", "ucb1", *flags, *BENCH_FLAGS)
    assert f"{expected} protocol" in " ".join(output.split())
    runs = gg.load_results("results").runs
    assert runs["accuracy"][0] == summary["accuracy"]
    references = ["most-popular", *["trending"] * (path == "timed.csv")]
    assert runs["agent"].unique().tolist() == ["ucb1", *references]


def test_history_protocol_has_the_options_of_the_ids():
    summary = json.loads(invoke_command("run", "timed.csv", "ucb1", *DATA_FLAGS, "--json"))
    assert summary["rounds"] == len(list_visits(make_log(), 10, warm_start_fraction=0.8))
    expected = gg.run(make_visit_env(slate_size=10, warm_start_fraction=0.8), "ucb1")
    assert (summary["recall"], summary["hit_rate"]) == (expected.recall, expected.hit_rate)


def test_listed_reference_runs_once_and_ids_get_none():
    invoke_command("bench", "-e", "timed.csv", "-a", "trending", *DATA_FLAGS, *BENCH_FLAGS)
    assert gg.load_results("results").agents == ["trending", "most-popular"]
    invoke_command("bench", "-e", "Control-v0", "-a", "ucb1", "--horizon=9", "--seeds=1", "-j1")
    assert gg.load_results("gorthaur-results").agents == ["ucb1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["untimed.csv", "--protocol=history", *DATA_FLAGS], "with timestamps"),
        (["timed.csv", "--protocol=histroy", *DATA_FLAGS], "history"),
        (["timed.csv", "--protocol=history", "--label=rating"], "not with label"),
        (["Control-v0", "--protocol=paper"], "--protocol needs a data file"),
    ],
)
def test_inapplicable_protocol_names_the_cause(arguments, message):
    for command in (["run", arguments[0], "ucb1"], ["bench", "-e", arguments[0], "-a", "ucb1"]):
        with pytest.raises(ValueError, match=message):
            invoke_command(*command, *arguments[1:])


def test_report_plots_hits_at_the_times_of_the_visits(tmp_path):
    log = make_log(1500)
    options = {"allow_repeats": True, "warm_start_fraction": 0.2}
    env, starts = make_visit_env(log, **options), list_visits(log, **options)["start"]
    gg.benchmark([env], ["trending"], seeds=1, jobs=1, out="results")
    [line] = report.plot_history("results").axes[0].lines
    times = [time.timestamp() for time in num2date(line.get_xydata()[:, 0])]
    assert len(times) > 2 and np.isin(np.round(times), starts).all()
    assert times[-1] == pytest.approx(starts.iloc[-1], abs=1)
    hits = gg.run(env, "trending").rewards
    assert line.get_ydata().mean() == pytest.approx(hits.mean(), rel=0.05)
    page = report.write_report("results").read_text("utf-8")
    for text in ("Hits over calendar time", "Recall, new items", "Accuracy, returning users"):
        assert text in page


def test_history_without_calendar_times_has_no_calendar_plot():
    log = make_log()
    env = make_visit_env(log.assign(timestamp=pd.factorize(log["timestamp"], sort=True)[0]))
    gg.benchmark([env], ["trending"], seeds=1, jobs=1, out="results")
    with pytest.raises(ValueError, match="dates or epoch times"):
        report.plot_history("results")
