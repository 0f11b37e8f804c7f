import os

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import gorthaur_gym as gg
from gorthaur_gym.harness.benchmark import describe_untuned_agents, run_grid
from gorthaur_gym.harness.executors import serial
from tuning_support import USER_COUNT, FixedArm, make_ladder_env

COLUMNS = ["env", "agent", "seed", "accuracy", "tuned_settings"]


class BinaryOnly(FixedArm):
    def reset(self, problem, seed=None):
        if problem.context_type == "real":
            raise ValueError("BinaryOnly needs binary contexts")
        super().reset(problem, seed)


class ReadsVariable(FixedArm):
    def act(self, context, mask=None):
        return abs(int(os.environ["TEST_OFFSET"]) - self.arm)


def run_tuned(agents, envs=None, **options):
    envs = envs or {"short": make_ladder_env(), "once": make_ladder_env(arrival_order="shuffle")}
    return run_grid(envs, agents, **{"seeds": 2, "tuning_trials": 12, "jobs": 1} | options)


@pytest.fixture
def executed_seeds(monkeypatch):
    seeds = []

    def run_and_record(*arguments, seed, **options):
        if len(seeds) == int(os.environ.get("TEST_INTERRUPT_AFTER", -1)):
            raise KeyboardInterrupt
        seeds.append(seed)
        return gg.run(*arguments, seed=seed, **options)

    monkeypatch.setattr(serial, "run", run_and_record)
    return seeds


def test_evaluation_uses_stored_settings_under_one_label(tmp_path):
    untunable = {"kind": FixedArm(), "name": "plain", "search_space": {}}
    run_tuned([FixedArm(), untunable], out=tmp_path)
    results = gg.load_results(tmp_path)
    assert results.agents == ["FixedArm", "plain"] and results.missing == 0
    assert results.trials.groupby(["env", "agent"]).size().tolist() == [12, 12]
    assert describe_untuned_agents(results) == [
        "Not tuned (no search space, or all its settings are fixed): plain"
    ]
    run = results.runs.iloc[1]
    best = results.trials.query("is_best and env == 'short'").iloc[0]
    assert run["tuned_settings"] == best["settings"] and best["trial"] > 0
    spec = f"tuning_support:FixedArm:{run['tuned_settings']}"
    assert gg.run(make_ladder_env(), spec, seed=1).accuracy == run["accuracy"]


def test_interrupted_tuning_resumes(tmp_path, executed_seeds, monkeypatch):
    agents = ["epsilon-greedy"]
    expected = run_tuned(agents)
    run_count = len(executed_seeds)
    assert executed_seeds.count(10**9) == 2 * 12
    executed_seeds.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("TEST_INTERRUPT_AFTER", "13")
        run_tuned(agents, out=tmp_path)
    journal = next((tmp_path / "tuning").iterdir())
    journal.write_bytes(journal.read_bytes()[:-5])  # as after a kill during a write
    for _ in range(2):
        assert_frame_equal(run_tuned(agents, out=tmp_path).runs[COLUMNS], expected.runs[COLUMNS])
        assert len(executed_seeds) == run_count + 1


def test_changed_input_invalidates_stored_trials(tmp_path, monkeypatch):
    agents = [{"kind": ReadsVariable(), "search_space": {"arm": [0, 4]}}]
    for offset, expected in ((0, "arm=4"), (4, "arm=0")):
        monkeypatch.setenv("TEST_OFFSET", str(offset))
        run_tuned(agents, out=tmp_path)
        assert set(gg.load_results(tmp_path).runs["tuned_settings"]) == {expected}


def test_results_do_not_depend_on_executor():
    from distributed import Client

    expected = run_tuned([FixedArm()])
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(processes=False, protocol="inproc", set_as_default=False, **options) as client:
        on_cluster = run_tuned([FixedArm()], scheduler=client)
    for results in (on_cluster, run_tuned([FixedArm()], jobs=2)):
        assert_frame_equal(results.runs[COLUMNS], expected.runs[COLUMNS])
        assert_frame_equal(*(r.trials.drop(columns="seconds") for r in (results, expected)))


@pytest.mark.parametrize("search_space", [None, {}])
def test_incompatible_pair_costs_one_run(tmp_path, executed_seeds, search_space):
    envs = {"real": make_ladder_env(contexts=np.full((USER_COUNT, 1), 0.5))}
    run_tuned([{"kind": BinaryOnly(), "search_space": search_space}], envs, out=tmp_path)
    assert len(executed_seeds) == 1
    results = gg.load_results(tmp_path)
    assert results.skipped.values.tolist() == [
        ["real", "BinaryOnly", "BinaryOnly needs binary contexts"]
    ]
    assert not len(results.table) and not results.missing


def test_failed_tuning_fails_only_its_pair(executed_seeds):
    broken = {"kind": FixedArm(9, 0), "name": "broken", "search_space": {"arm": [9]}}
    results = run_tuned([broken, FixedArm()], [make_ladder_env()], tuning_trials=30)
    assert set(results.runs["agent"]) == {"FixedArm"} and executed_seeds.count(0) == 1
    assert results.failures["error"].str.startswith("all 13 tuning trials failed").tolist() == [
        1,
        1,
    ]
