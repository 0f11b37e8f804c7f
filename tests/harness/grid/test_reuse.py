"""Which stored runs a benchmark reuses, and which ones a results directory returns."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen, GorthaurEXP3, LinUCB, save
from gorthaur_gym.envs.ids import get_presets
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.executors import serial
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint
from support import COMPILED_AGENTS

DATASET = gg.Dataset([[0], [1]], [[1, 0], [1, 0]])  # arm 0 has accuracy 1, and arm 1 has 0


class ConstantAgent:
    def __init__(self, arm=0):
        self._choice = arm

    def reset(self, problem, seed=None):
        pass

    def act(self, context, mask=None):
        return self._choice

    def observe(self, context, action, reward):
        pass


class LoadingAgent(ConstantAgent):
    def __init__(self, read_arm):
        self.read_arm = read_arm

    def reset(self, problem, seed=None):
        self._choice = int(self.read_arm(seed))


def create_constant_agent(arm):
    return ConstantAgent(arm)


def read_npy(seed):
    return np.load(Path("models") / "w.npy")


def query_database(statement):
    with closing(sqlite3.connect("w.db")) as connection:
        return connection.execute(statement).fetchone()


def read_module(seed):
    import arm_module

    del sys.modules["arm_module"]
    return arm_module.ARM


INPUTS = {
    "numpy": (lambda arm: np.save("models/w.npy", arm), read_npy),
    "pyarrow": (
        lambda arm: pq.write_table(pa.table({"arm": [arm]}), "w.parquet"),
        lambda seed: pq.read_table("w.parquet")["arm"][0].as_py(),
    ),
    "sqlite": (
        lambda arm: query_database(f"pragma user_version = {arm}"),
        lambda seed: query_database("pragma user_version")[0],
    ),
    "environment variable": (
        lambda arm: os.environ.update(TEST_ARM=str(arm)),
        lambda seed: os.getenv("TEST_ARM"),
    ),
    "module": (
        lambda arm: Path("arm_module.py").write_text(f"ARM = {arm}" + "\n" * arm),
        read_module,
    ),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TEST_ARM", "0")
    Path("models").mkdir()


@pytest.fixture
def executed_seeds(monkeypatch):
    seeds = []

    def run_and_count(*arguments, seed, **options):
        seeds.append(seed)
        return gg.run(*arguments, seed=seed, **options)

    monkeypatch.setattr(serial, "run", run_and_count)
    return seeds


def run_benchmark(agents, envs=DATASET, **options):
    return run_grid(envs, agents, **{"seeds": 3, "horizon": 20, "jobs": 1, "out": "out"} | options)


def load_accuracies():
    return gg.load_results("out").runs.groupby(["env", "agent"])["accuracy"].mean().to_dict()


@pytest.mark.parametrize("is_member", [False, True])
@pytest.mark.parametrize("source", INPUTS)
def test_reuse_detects_changed_agent_input(source, is_member):
    write_arm, read_arm = INPUTS[source]
    agent = GorthaurEXP3([LoadingAgent(read_arm)]) if is_member else LoadingAgent(read_arm)
    for arm in (0, 1):
        write_arm(arm)
        for expected_reused in (0, 3):
            results = run_benchmark(agent)
            assert results.reused == expected_reused
            assert results.runs["accuracy"].tolist() == [1 - arm] * 3
            assert gg.load_results("out").runs["accuracy"].tolist() == [1 - arm] * 3
    assert gg.load_results("out").superseded["accuracy"].tolist() == [1] * 3


def test_reuse_detects_changed_file_of_one_seed():
    agent = LoadingAgent(lambda seed: Path(f"{seed}.txt").read_text())
    for arms in ("000", "001", "000"):
        for seed, arm in enumerate(arms):
            Path(f"{seed}.txt").write_text(arm)
        expected = [1 - int(arm) for arm in arms]
        assert run_benchmark(agent).runs["accuracy"].tolist() == expected
        assert gg.load_results("out").runs["accuracy"].tolist() == expected


def test_reuse_detects_changed_drift_input(monkeypatch):
    class ExternalDrift(gg.drifts.Drift):
        def changes(self):
            return [0]

        def apply(self, environment_state, time):
            return environment_state.offering(np.arange(2) == int(os.environ["TEST_ARM"]))

    for arm in (0, 1):
        monkeypatch.setenv("TEST_ARM", str(arm))
        run_benchmark("ucb1", [{"data": DATASET, "drifts": [ExternalDrift()]}])
        assert load_accuracies() == {("table + ExternalDrift", "ucb1"): 1 - arm}


def test_reuse_never_mixes_seeds_of_different_inputs(monkeypatch):
    agent = LoadingAgent(INPUTS["environment variable"][1])
    run_benchmark(agent)
    monkeypatch.setenv("TEST_ARM", "1")
    assert run_benchmark(agent, seeds=[7]).runs["seed"].tolist() == [7]
    assert set(gg.load_results("out").runs["accuracy"]) == {0}
    assert run_benchmark(agent).runs["accuracy"].tolist() == [0] * 3


def test_reuse_survives_transient_failure(monkeypatch):
    agent = LoadingAgent(INPUTS["environment variable"][1])
    run_benchmark(agent)
    monkeypatch.setenv("TEST_ARM", "not a number")
    assert len(run_benchmark(agent).failures) == 3
    monkeypatch.setenv("TEST_ARM", "0")
    assert run_benchmark(agent).reused == 3
    assert len(gg.load_results("out").runs) == 3


def test_reuse_separates_versions_of_environment(monkeypatch):
    def flip_reward(reward):
        return abs(reward - int(os.getenv("TEST_ARM")))

    envs = {"env": gym.wrappers.TransformReward(gym.make("Table-v0", dataset=DATASET), flip_reward)}
    run_benchmark({"a": ConstantAgent(), "b": ConstantAgent()}, envs)
    monkeypatch.setenv("TEST_ARM", "1")
    run_benchmark({"a": ConstantAgent(), "c": ConstantAgent()}, envs)
    assert load_accuracies() == {("env", "a"): 0, ("env", "c"): 0, ("env #2", "b"): 1}


def test_reuse_executes_one_seed_for_third_party_code_only(executed_seeds):
    agents = ["ucb1", "gorthaur-exp3", ConstantAgent()]
    run_benchmark(agents, "sim/RSASM-Season-v0")
    executed_seeds.clear()
    assert run_benchmark(agents, "sim/RSASM-Season-v0").reused == 9
    assert executed_seeds == [0]


def test_builtin_agents_and_ids_need_no_verification():
    agents = [agent_class() for agent_class in COMPILED_AGENTS]
    envs = [env_id for env_id in get_presets() if env_id.startswith("sim/")]
    grid = Grid(envs, agents, 1)
    assert [entry.label for entry in grid.envs + grid.agents if entry.is_third_party] == []


def test_reuse_follows_content_of_agent_file(executed_seeds):
    for best_arm, expected_run_count in ((0, 3), (None, 0), (1, 3)):
        if best_arm is not None:
            dataset = gg.Dataset([[0], [1]], np.eye(2)[[best_arm] * 2])
            gg.run(gym.make("Table-v0", dataset=dataset), agent := LinUCB(), horizon=200)
            save(agent, "a.agent")
        executed_seeds.clear()
        runs = run_benchmark(["frozen:agent=a.agent"]).runs
        assert len(executed_seeds) == expected_run_count
        assert runs["accuracy"].tolist() == [0 if best_arm else 1] * 3


@pytest.mark.parametrize(
    ("create_spec", "expected_labels"),
    [
        (lambda arm: f"{__name__}:ConstantAgent:arm={arm}", ["ConstantAgent:arm={}"] * 2),
        (lambda arm: f"{__name__}:create_constant_agent:arm={arm}", ["ConstantAgent:arm={}"] * 2),
        (
            lambda arm: {"kind": f"{__name__}:ConstantAgent", "arm": arm},
            ["ConstantAgent:arm={}"] * 2,
        ),
        (
            lambda arm: f"gorthaur-exp3:members=[{__name__}:ConstantAgent:arm={arm}]",
            [f"gorthaur-exp3:members=[{__name__}:ConstantAgent:arm={{}}]"] * 2,
        ),
        (ConstantAgent, ["ConstantAgent:choice=0", "ConstantAgent"]),
    ],
)
def test_labels_distinguish_settings_across_commands(create_spec, expected_labels):
    for arm in (0, 1):
        run_benchmark([create_spec(arm)])
    expected = {("table", label.format(arm)): 1 - arm for arm, label in enumerate(expected_labels)}
    assert load_accuracies() == expected


@pytest.mark.parametrize("wrap_agent", [Frozen, lambda agent: GorthaurEXP3([agent])])
def test_results_keep_agents_that_differ_in_nested_settings(wrap_agent):
    for arm in (0, 1):
        run_benchmark(wrap_agent(ConstantAgent(arm)))
    assert sorted(load_accuracies().values()) == [0, 1]


def test_results_keep_label_with_different_settings_in_each_environment():
    for env, arm in zip("abc", (0, 1, 0), strict=True):
        run_benchmark({"tuned": ConstantAgent(arm), "base": ConstantAgent()}, {env: DATASET})
    assert load_accuracies() == {
        **{(env, "base"): 1 for env in "abc"},
        **{("a", "tuned"): 1, ("b", "tuned"): 0, ("c", "tuned"): 1},
    }


def test_results_keep_runs_with_earlier_options():
    def load_round_counts():
        runs = gg.load_results("out").runs
        return runs.groupby(["env", "rounds"]).size().to_dict()

    run_benchmark("ucb1", seeds=2)
    assert run_benchmark(["ucb1", "random"]).reused == 2
    assert run_benchmark("ucb1", horizon=10).reused == 0
    assert load_round_counts() == {("table", 10): 3, ("table:horizon=20", 20): 6}
    assert run_benchmark("ucb1").reused == 3
    assert load_round_counts() == {("table", 20): 6, ("table:horizon=10", 10): 3}


def test_fingerprint_covers_order_of_rows_with_equal_timestamps():
    datasets = [
        gg.Dataset(None, np.eye(2), timestamps=np.zeros(2, int), tie_breakers=np.array(order))
        for order in ([0, 1], [0, 1], [1, 0])
    ]
    first, equal, reordered = (Fingerprint(dataset).digest for dataset in datasets)
    assert first == equal != reordered
