"""The protocol options of `gorthaur run`, `gorthaur bench` and grid files."""

import json

import gymnasium as gym
import pytest
from typer.testing import CliRunner

import gorthaur_gym as gg
from gorthaur_gym.cli import app, bench, run  # noqa: F401  (the modules register their commands)
from gorthaur_gym.envs.protocol import Protocol
from gorthaur_gym.harness.grid.entries import make_env_entry
from gorthaur_gym.harness.grid.specs import build_env, expand_spec
from gorthaur_gym.harness.grid_file import read_grid
from support import ROOT

FLAGS = [
    *("--no-repeats", "--slate-size=2", "--click-model=cascade", "--episode-length=5"),
    *("--fatigue=3,2", "--warm-start-fraction=0.1", "--split=validation", "--horizon=200"),
]
PROTOCOL = Protocol(False, 2, "cascade", 5, gg.Fatigue(3, 2), 0.1, "validation")


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_run_and_bench_match_python_api(tmp_path):
    expected = gg.run(gym.make("sim/RSASM-v0", horizon=200, **vars(PROTOCOL)), "ucb1").accuracy
    output = invoke_command("run", "sim/RSASM-v0", "ucb1", "--json", *FLAGS)
    assert json.loads(output)["accuracy"] == expected
    options = "--seeds=1", "--jobs=1", "--out", tmp_path
    invoke_command("bench", "-e", "sim/RSASM-v0", "-a", "ucb1", *options, *FLAGS)
    runs = gg.load_results(tmp_path).runs
    assert runs["accuracy"].tolist() == [expected]
    assert "slate_size=2 + click_model=cascade" in runs["env"][0]


def test_run_rejects_malformed_fatigue():
    with pytest.raises(ValueError, match="WINDOW,MAX_REPEATS"):
        invoke_command("run", "sim/RSASM-v0", "ucb1", "--fatigue=4", "--episode-length=5")


@pytest.mark.parametrize("fatigue", ['"3,2"', "[3, 2]", "{window = 3, max_repeats = 2}"])
def test_grid_file_sets_protocol(tmp_path, fatigue):
    path = tmp_path / "grid.toml"
    path.write_text(
        f'[[envs]]\nid = "sim/RSASM-v0"\nepisode_length = 5\nfatigue = {fatigue}\n'
        "grid = {slate_size = [1, 2]}"
    )
    label, env = build_env(None, expand_spec(read_grid(path)["envs"][0])[1])
    assert label == "sim/RSASM-v0 + slate_size=2 + episode_length=5 + fatigue=3,2 (simulated)"
    expected = Protocol(slate_size=2, episode_length=5, fatigue=gg.Fatigue(3, 2))
    assert env.scenario.protocol == expected


def test_data_file_accepts_protocol():
    spec = {"data": ROOT / "examples/data/made-up-ratings.csv", "threshold": 4, "slate_size": 2}
    assert build_env(None, spec)[1].slate_size == 2


def test_cache_key_depends_on_protocol_and_horizon():
    def compute_key(horizon=500, **options):
        env = gym.make("sim/MovieLens-ColdStart-v0", **options)
        run_options = {"horizon": horizon, "holdout": 0, "drop": 0, "delay": 0}
        return make_env_entry("env", env, run_options).key

    keys = [compute_key(), compute_key(), compute_key(600), compute_key(click_model="cascade")]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
