import json
import sys
from dataclasses import replace

import gymnasium as gym
import pytest

import gorthaur_gym as gg
from gorthaur_gym.cli import main
from gorthaur_gym.harness.executors import serial
from support import ROOT, make_small_dataset
from tuning_support import FixedArm, make_ladder_env

AGENT_SOURCE = """
import os

class Mine:
    def __init__(self, arm=0): self.arm = arm
    def reset(self, problem, seed=None): pass
    def act(self, context, mask=None): return self.arm + int(os.environ.get("TEST_OFFSET", 0))
    def observe(self, context, action, reward): pass
"""
DRIFT = "sensor-loss:at=0.2,until=0.4"
GRID = """
seeds = 2
horizon = 60
tuning_trials = 5
envs = ["Control-v0", "sim/RSASM-v0"]
agents = ["epsilon-greedy", {kind = "repeated_agent:Mine", search_space = {arm = [1, 2]}}]
"""


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def call_main(command):
        monkeypatch.setattr(sys, "argv", ["gorthaur", *command.split(), "-j", "1"])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().out

    return call_main


def test_repeat_needs_only_the_directory_and_detects_differences(
    run_command, tmp_path, monkeypatch
):
    (tmp_path / "repeated_agent.py").write_text(AGENT_SOURCE)
    (tmp_path / "grid.toml").write_text(GRID)
    status, output = run_command("bench grid.toml -o study --tables")
    assert status == 0 and "Tuning on Control-v0: validation accuracy" in output
    assert gg.load_results("study").runs["tuned_settings"][0].replace(",", ", ") in output
    assert any(r"\toprule" in path.read_text() for path in tmp_path.glob("study/tables/*.tex"))
    run_command("bench -e Control-v0 -a random --seeds 2 --horizon 60 -o study")
    (tmp_path / "repeated_agent.py").unlink()
    (tmp_path / "grid.toml").unlink()
    del sys.modules["repeated_agent"]

    assert "pass --allow-pickle" in run_command("repeat study")[0]
    assert not (tmp_path / "study-repeat").exists()
    status, output = run_command("repeat study --allow-pickle")
    assert status == 0 and "10 of 10 runs have the same" in output
    monkeypatch.setenv("TEST_OFFSET", "1")
    status, _ = run_command("repeat study --allow-pickle -o changed")
    assert "runs differ; the first is Mine on" in status


def test_each_repeat_executes_every_run_of_built_in_agents(run_command, tmp_path, monkeypatch):
    agents = "-a linucb:alpha={1,2} -a lee:members=[linucb:alpha=1,ucb1]"
    run_command(f"bench -e Control-v0 --drift {DRIFT} {agents} --seeds 1 --horizon 60 -o study")
    seeds = []

    def record_run(*arguments, seed, **options):
        seeds.append(seed)
        return gg.run(*arguments, seed=seed, **options)

    monkeypatch.setattr(serial, "run", record_run)
    for name in "study-repeat", "study-repeat-2":
        assert run_command("repeat study")[0] == 0
        assert len(gg.load_results(tmp_path / name).runs) == 3
    assert len(seeds) == 6


@pytest.mark.parametrize(
    ("part", "spec"),
    [
        ("agents", "marker:Agent"),
        ("agents", "marker{,}:Agent:x=1"),
        ("agents", "lee:members=[ucb1, marker:Agent]"),
        ("agents", r'lee:members=["marker\u003aagent"]'),
        ("agents", {"kind": "lee", "grid": {"members": [["marker:Agent"]]}}),
        ("agents", {"kind": "lee", "search_space": {"members": [["marker:Agent"]]}}),
        ("agents", {"kind": "saved", "path": "a.agent", "allow_pickle": True}),
        ("envs", "marker:Env-v0"),
        ("envs", {"id": "Control-v0", "drifts": [{"kind": "marker:Drift"}]}),
    ],
    ids=str,
)
def test_repeat_imports_no_named_module_without_flag(run_command, tmp_path, part, spec):
    (tmp_path / "marker.py").write_text("open('imported', 'w').close()")
    gg.benchmark("Control-v0", "random", seeds=1, horizon=20, jobs=1, out="study")
    (path,) = tmp_path.glob("study/grids/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {part: {"x": {"spec": spec}}}))
    assert "pass --allow-pickle" in run_command("repeat study")[0]
    assert not (tmp_path / "imported").exists()


def test_repeat_restores_python_objects_without_built_in_data(run_command, tmp_path):
    env = gym.make("sim/RSASM-v0", horizon=80, reward_noise=0.1)
    gg.run(env, FixedArm())
    metrics = {"first": lambda result: result.rewards[0]}
    envs = [env, make_ladder_env()]
    gg.benchmark(envs, [FixedArm()], seeds=2, metrics=metrics, tuning_trials=3, jobs=1, out="study")
    (path,) = tmp_path.glob("study/grids/*.json")
    assert len(json.loads(path.read_text())["envs"]["sim/RSASM-v0"]["pickle"]) < 8000
    status, output = run_command("repeat study --allow-pickle")
    assert status == 0 and "4 of 4 runs" in output


def test_repeat_names_what_is_not_stored(run_command):
    dataset = replace(make_small_dataset(), simulated=False, name="customers")
    gg.benchmark([dataset], [FixedArm()], seeds=1, horizon=20, jobs=1, out="study")
    assert "customers was not stored" in run_command("repeat study")[0]
    assert "must differ" in run_command("repeat study -o study")[0]
    assert "no stored grid" in run_command(f"repeat {ROOT}/tests/fixtures/results-v1 -o new")[0]
