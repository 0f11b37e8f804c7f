"""`gorthaur bench`, `gorthaur export` and TOML grids."""

import json
import sys

import gymnasium as gym
import pytest

import gorthaur_gym as gg
from gorthaur_agents import save
from gorthaur_gym.cli import main
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.grid_file import read_grid
from support import ROOT

SHORT_RUN_OPTIONS = ("--seeds", "2", "--horizon", "100", "--jobs", "1")
RATINGS_CSV = "customer,item,rating\n" + "".join(
    f"u{user},{item},{(user + len(item)) % 5 + 1}\n"
    for user in range(9)
    for item in ("tea", "soup")
)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs the CLI in process and returns (exit status, output)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def call_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["gorthaur", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return call_main


def test_bench_prints_leaderboard_resumes_and_exports(run_command, tmp_path):
    command = (
        "bench",
        "-e",
        "Control-v0",
        "-a",
        "linucb:alpha={0.25,2}",
        "-a",
        "ucb1",
        *SHORT_RUN_OPTIONS,
    )
    status, output = run_command(*command)
    assert status == 0
    for text in (
        "Control-v0 (simulated)",
        "linucb:alpha=0.25",
        "(ceiling)",
        "6 executed, 0 reused",
    ):
        assert text in output
    assert "0 executed, 6 reused" in run_command(*command)[1]
    _, markdown = run_command("export", "gorthaur-results")
    assert "| Control-v0 (simulated) | ucb1 | 2 |" in " ".join(markdown.split())
    assert run_command("export", "gorthaur-results", "t.tex", "--table", "ranks")[0] == 0
    assert r"mean\_rank" in (tmp_path / "t.tex").read_text()


def test_bench_on_data_file_matches_run(run_command, tmp_path):
    (tmp_path / "ratings.csv").write_text(RATINGS_CSV)
    options = (
        "--user",
        "customer",
        "--threshold",
        4,
        "--drift",
        "reward-shift",
        "--reward-noise",
        0.1,
    )
    assert (
        run_command("bench", "-e", "ratings.csv", "-a", "ucb1", *options, *SHORT_RUN_OPTIONS)[0]
        == 0
    )
    _, output = run_command("run", "ratings.csv", "ucb1", *options, "--horizon", 100, "--json")
    results = gg.load_results("gorthaur-results")
    assert results.envs == ["ratings + reward-shift + reward_noise=0.1"]
    assert results.runs["regret"][0] == json.loads(output)["regret"]
    assert set(results.arms["name"]) == {"tea", "soup"}
    assert not results.runs["simulated"].any()


def test_bench_exits_non_zero_after_failed_run(run_command, tmp_path):
    (tmp_path / "faulty.py").write_text(
        "class Agent:\n    def reset(self, *a, **k): raise KeyError(7)\n    act = observe = reset"
    )
    status, output = run_command(
        "bench", "-e", "Control-v0", "-a", "faulty:Agent", "-a", "ucb1", *SHORT_RUN_OPTIONS
    )
    assert (
        status == "error: 2 of 4 runs failed; the first is Agent on Control-v0, seed 0: KeyError: 7"
    )
    assert "2 executed" in output
    assert "Incomplete: 2 runs failed" in run_command("export", "gorthaur-results")[1]


def test_bench_reports_cause_when_all_runs_fail(run_command):
    status, _ = run_command(
        "bench", "-e", "Control-v0", "-a", "ucb1", "--holdout", 1, *SHORT_RUN_OPTIONS
    )
    assert "2 of 2 runs failed" in status
    assert "would hold out" in status
    assert run_command("export", "gorthaur-results")[0] == 0


def test_export_reports_corrupt_results_directory(run_command, tmp_path):
    run_command("bench", "-e", "Control-v0", "-a", "ucb1", *SHORT_RUN_OPTIONS)
    next(tmp_path.rglob("*.parquet")).write_bytes(b"")
    assert "is corrupt; run the benchmark" in run_command("export", "gorthaur-results")[0]


def test_bench_resolves_paths_relative_to_grid_file(run_command, tmp_path):
    (study := tmp_path / "study").mkdir()
    (study / "ratings.csv").write_text(RATINGS_CSV)
    text = """
        seeds = "5-6"
        horizon = 60
        out = "output"
        agents = ["ucb1", {kind = "linucb", name = "Mine", grid = {alpha = [1.5, 2]}}]
        [[envs]]
        data = "ratings.csv"
        user = "customer"
        protocol = "paper"
        threshold = 4
        horizon = 80
        [[envs]]
        id = "Control-v0"
        drifts = [{kind = "sensor-loss", at = 0.5}]
        grid = {reward_noise = [0, 0.2]}
    """
    (study / "grid.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run_command("bench", "study/grid.toml", "--jobs", 1)[0] == 0
    results = gg.load_results(study / "output")
    assert results.agents == ["ucb1", "Mine:alpha=1.5", "Mine:alpha=2", "most-popular"]
    assert results.runs["seed"].tolist() == [5, 6] * 12
    assert results.runs[["env", "rounds", "marks"]].drop_duplicates().to_numpy().tolist() == [
        ["ratings", 80, ()],
        ["Control-v0 + sensor-loss:at=0.5", 60, (30,)],
        ["Control-v0 + sensor-loss:at=0.5 + reward_noise=0.2", 60, (30,)],
    ]


def test_bench_prints_each_omission_reason_once(run_command):
    gg.run("Control-v0", agent := gg.make_agent("ucb1"), horizon=50)
    save(agent, "a.agent")
    agents = ("-a", "a.agent", "-a", "frozen:agent=a.agent", "-a", "ucb1")
    status, output = run_command(
        "bench", "-e", "Control-v0", *agents, "--holdout", 0.25, *SHORT_RUN_OPTIONS
    )
    assert status == 0
    assert output.count("Omitted new_user_accuracy: the agent was trained") == 1


def test_bench_expands_home_directory(run_command, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    gg.run("Control-v0", agent := gg.make_agent("ucb1"), horizon=50)
    save(agent, home / "a.agent")
    (home / "g.toml").write_text('envs = "Control-v0"\nagents = ["~/a.agent"]\nout = "~/output"')
    assert run_command("bench", "~/g.toml", *SHORT_RUN_OPTIONS)[0] == 0
    assert (
        run_command(
            "bench", "-e", "Control-v0", "-a", "~/a.agent", "-o", "~/output", *SHORT_RUN_OPTIONS
        )[0]
        == 0
    )
    assert len(gg.load_results("~/output").runs) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_export_and_report_need_no_index(run_command, tmp_path):
    run_command("bench", "-e", "Control-v0", "-a", "ucb1", *SHORT_RUN_OPTIONS)
    expected = run_command("export", "gorthaur-results")
    (tmp_path / "gorthaur-results" / "gorthaur.json").unlink()
    assert run_command("export", "gorthaur-results") == expected
    assert run_command("report", "gorthaur-results")[0] == 0


def test_example_grid_is_valid():
    assert len(Grid(**read_grid(ROOT / "examples" / "grid.toml")).list_tasks()) == 3 * 5 * 10


@pytest.mark.parametrize(
    ("toml", "arguments", "message"),
    [
        (None, ("-a", "ucb1"), "at least one --env"),
        (None, ("Control-v0", "-a", "ucb1"), "put --env or --agent before"),
        (None, ("absent.toml",), "absent.toml"),
        (None, ("-e", "Control-v0", "-a", "ucb1", "--threshold", 3), "needs a data file"),
        (None, ("-e", "Control-v0", "-a", "ucb1", "--seeds", "ten"), "cannot parse the seeds"),
        (None, ("-e", "Control-v0", "-a", "ucb1", "--scheduler", ""), "must be an address"),
        ("seeds = ", (), "g.toml is not valid UTF-8 TOML"),
        ("seed = 3", (), "did you mean seeds"),
        ("envs = [3]", (), "envs must contain names or tables"),
        ("envs = [{horizon = 5}]", ("-a", "ucb1"), "either an id or data"),
        ("agents = [{alpha = 1}]", ("-e", "Control-v0"), "needs a kind"),
        ("agents = [{kind = 'linucb', grid = {alpha = 1}}]", ("-e", "Control-v0"), "a list of"),
    ],
)
def test_bench_rejects_invalid_input_without_creating_directory(
    run_command, tmp_path, toml, arguments, message
):
    if toml:
        (tmp_path / "g.toml").write_text(toml)
    status, _ = run_command("bench", *(["g.toml"] if toml else []), *arguments)
    assert status.startswith("error: ")
    assert message in status
    assert not (tmp_path / "gorthaur-results").exists()


EVENTS_CSV = "user,item,event,day,size,when\n" + "".join(
    f"u{user},{item},{'click' if (user + len(item)) % 3 else 'view'},{day},{user},{-user}\n"
    for user in range(9)
    for item in ("tea", "soup")
    for day in ("monday", "sunday")
)


def test_run_reports_event_types_without_event_rewards(run_command, tmp_path):
    (tmp_path / "log.csv").write_text(EVENTS_CSV)
    status, _ = run_command("run", "log.csv", "random")
    assert "click, view" in status
    assert "--event-rewards" in status


def test_event_options_match_in_python_run_bench_and_grid_file(run_command, tmp_path):
    (tmp_path / "log.csv").write_text(EVENTS_CSV)
    (tmp_path / "grid.toml").write_text(
        'agents = ["random"]\n[[envs]]\ndata = "log.csv"\nevent_rewards = { view = 0, click = 1 }\n'
        'context_columns = ["day", "size"]\nnumeric_encoding = "standardize"\ntimestamp = "when"\n'
        'arrival_order = "time"\nexpose_user_id = true\n'
    )
    options = (
        *("--event-rewards=view=0,click=1", "--context-columns=day,size", "--timestamp=when"),
        *("--numeric-encoding=standardize", "--arrival-order=time", "--expose-user-id"),
    )
    dataset = gg.Dataset.from_events(
        "log.csv",
        {"view": 0, "click": 1},
        context_columns=["day", "size"],
        numeric_encoding="standardize",
        timestamp="when",
    )
    expected = gg.run(gym.make("Table-v0", dataset=dataset, arrival_order="time"), "random")
    assert len(expected.actions) == 18
    summary = json.loads(run_command("run", "log.csv", "random", "--json", *options)[1])
    assert summary["accuracy"] == expected.accuracy

    run_command("bench", "grid.toml", "--seeds=1", "--jobs=1")
    command = ("bench", "-e", "log.csv", "-a", "random", "--seeds=1", "--jobs=1", "--report")
    status, output = run_command(*command, *options)
    assert (status, "0 executed, 3 reused" in output) == (0, True)
    [run] = gg.load_results("gorthaur-results").runs.query("agent == 'random'").itertuples()
    assert run.env == "log + arrival_order=time + expose_user_id=True"
    assert run.accuracy == expected.accuracy
    assert "<html" in (tmp_path / "gorthaur-results/report.html").read_text("utf-8")
