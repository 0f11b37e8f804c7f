"""`gorthaur run`."""

import json
import sys

import gymnasium as gym
import pytest

import gorthaur_gym as gg
from gorthaur_gym.cli import main
from support import ROOT, run_cli

RATINGS_PATH = ROOT / "examples/data/made-up-ratings.csv"
USERS_PATH = ROOT / "examples/data/made-up-users.csv"


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Return a function that calls `gorthaur run` in process and returns (exit status, stdout)."""

    def call_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["gorthaur", "run", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", sys.path.copy())
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().out

    return call_main


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_run_json_matches_python_api(run_command):
    drifts = ["reward-shift:at=0.5", "sensor-loss:at=0.75"]
    _, output = run_command(
        *("Control-v0", "linucb", "--json", "--seed=3", "--horizon=800", "--delay=5", "--drop=0.2"),
        *("--reward-noise=0.1", "--drift", drifts[0], "--drift", drifts[1]),
    )
    env = gym.make("Control-v0", drifts=drifts, reward_noise=0.1)
    result = gg.run(env, "linucb", seed=3, horizon=800, delay=5, drop=0.2)
    assert parse_strict_json(output) == result.summary() | {
        "members": [],
        "phases": result.get_phase_rows(),
    }
    assert [phase["start"] for phase in result.get_phase_rows()] == [0, 400, 600]


def test_run_json_has_null_metrics_for_unselected_member(run_command):
    _, output = run_command(
        "Control-v0", "gorthaur-exp3:members=[ucb1,linucb]", "--horizon=1", "--json"
    )
    members = parse_strict_json(output)["members"]
    assert [member["accuracy"] is None for member in members] == [False, True]


def test_run_prints_member_and_phase_tables(run_command):
    agent = "gorthaur-exp3:members=[ucb1,linucb]"
    status, output = run_command("sim/RSASM-Season-v0", agent, "--horizon=600")
    result = gg.run("sim/RSASM-Season-v0", agent, horizon=600)
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 0 and "(simulated data): 600 rounds" in lines[0]
    assert f"accuracy {result.accuracy:.3f}" in lines
    assert (
        "ucb1 {share:.3f} {accuracy:.3f} {diversity:.3f} -".format(**result.get_member_rows()[0])
        in lines
    )
    assert any(line.startswith(f"2 300 300 {result.rewards[300:].mean():.3f}") for line in lines)


def test_run_reads_ratings_file_in_subprocess():
    process = run_cli(
        *(
            "run",
            RATINGS_PATH,
            "linucb",
            "--users",
            USERS_PATH,
            "--threshold=4",
            "--unrated=masked",
        ),
        *("--ignore=sugar", "--bins=2", "--simulated", "--horizon=500", "--json"),
        "--protocol=paper",
    )
    dataset = gg.Dataset.from_ratings(
        RATINGS_PATH,
        USERS_PATH,
        threshold=4,
        unrated="masked",
        ignore="sugar",
        bins=2,
        simulated=True,
    )
    expected = gg.run(gym.make("Table-v0", dataset=dataset), "linucb", horizon=500).summary()
    assert process.returncode == 0
    assert parse_strict_json(process.stdout).items() >= expected.items()
    assert (expected["env"], expected["simulated"]) == ("made-up-ratings", True)


def test_run_prints_file_name_without_interpreting_markup(run_command, tmp_path):
    path = tmp_path / "[red]pets.csv"
    path.write_text("legs;pet\n2;bird\n4;cat\n")
    status, output = run_command(path, "linucb", "--label=pet", "--horizon=100")
    assert status == 0 and output.startswith("linucb on [red]pets: 100 rounds")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["RSASM-Seson-v0", "ucb1"], "did you mean RSASM-Season-v0"),
        (["Control-v0", "linucbb"], "did you mean linucb"),
        (["Control-v0", "linucb:alfa=1"], "did you mean alpha"),
        (["Control-v0", "ucb1", "--drift=sensor-los"], "did you mean sensor-loss"),
        (["Control-v0", "ucb1", "--engine=compile"], "did you mean compiled"),
        (["Control-v0", "ucb1", "--horizon=0"], "horizon must be"),
        (["Control-v0", "ucb1", "--drop=2"], "drop must be"),
        (["Control-v0", "ucb1", "--threshold=0"], "--threshold needs a data file"),
        (["Table-v0", "ucb1"], "pass a data file"),
        (["absent.csv", "ucb1"], "there is no file absent.csv"),
        ([RATINGS_PATH, "ucb1"], "set threshold"),
        ([RATINGS_PATH, "ucb1", "--rating=ratings"], "did you mean rating"),
    ],
)
def test_run_reports_invalid_input_in_one_line(run_command, arguments, message):
    status, output = run_command(*arguments)
    assert status.startswith("error: ") and message in status
    assert "\n" not in status and not output


def test_run_writes_error_to_stderr_and_exits_non_zero():
    process = run_cli("run", "Control-v0", "linucbb")
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (1, "", 1)
