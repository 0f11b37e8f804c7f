"""Serial benchmarks: result tables, labels, cache keys and argument validation."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_agents import UCB1, Frozen, GorthaurEXP3, LinUCB, load, save
from gorthaur_gym.core.metrics import compute_diversity
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.grid.tasks import Grid
from support import make_small_dataset, make_small_env

SEASON_ID = "sim/RSASM-Season-v0"


class ConstantAgent:
    def __init__(self, arm=0):
        self.arm = arm

    def reset(self, problem, seed=None):
        self.seed = seed

    def act(self, context, mask=None):
        return self.arm

    def observe(self, context, action, reward):
        pass


class SeedOneFailingAgent(ConstantAgent):
    def act(self, context, mask=None):
        return 1 // (self.seed - 1) * 0


def run_benchmark(envs=None, agents="ucb1", **options):
    return run_grid(envs or make_small_env(), agents, **{"seeds": 2, "jobs": 1} | options)


def test_benchmark_rows_equal_run_summaries():
    options = {"horizon": 300, "holdout": 0.2, "delay": 3, "drop": 0.1}
    table = gg.benchmark(
        [SEASON_ID, "Control-v0"], [LinUCB(), "ucb1"], seeds=[7, 3], jobs=1, **options
    )
    assert table["seed"].tolist() == [3, 7] * 4
    for row in table.to_dict("records"):
        summary = gg.run(row["env"], row["agent"], seed=row["seed"], **options).summary()
        expected = {key: value for key, value in summary.items() if value is not None}
        assert {key: row[key] for key in expected} == expected
    assert (table.groupby(["env", "seed"])["ceiling"].nunique() == 1).all()  # the same users


def test_long_tables_match_per_round_arrays():
    results = run_benchmark(SEASON_ID, ["ucb1", "gorthaur-exp3"], seeds=[4], horizon=2050)
    result = gg.run(SEASON_ID, "gorthaur-exp3", seed=4, horizon=2050)

    def select_portfolio_rows(table):
        return table[table["agent"] == "gorthaur-exp3"].iloc[:, 3:].reset_index(drop=True)

    curve, shares = (
        select_portfolio_rows(results.curves),
        select_portfolio_rows(results.member_curves),
    )
    assert len(curve) == 100
    assert curve["round"].iloc[-1] == 2050
    for start, point in zip([0, *curve["round"]], curve.itertuples(), strict=False):
        cumulative, window = slice(point.round), slice(start, point.round)
        for rounds, metrics in ((cumulative, point[2:4]), (window, point[4:6])):
            pulls = np.bincount(result.actions[rounds], minlength=result.n_arms)
            assert metrics == pytest.approx(
                (result.rewards[rounds].mean(), compute_diversity(pulls))
            )
        selected_members = np.array(result.member_names)[result.member_by_round[window]]
        for row in shares[shares["round"] == point.round].itertuples():
            assert row.share == pytest.approx(np.mean(selected_members == row.member), abs=1e-6)
    assert len(shares) == 100 * len(result.member_names)
    pd.testing.assert_frame_equal(select_portfolio_rows(results.members), result.members)
    pd.testing.assert_frame_equal(select_portfolio_rows(results.phases), result.phases)
    assert select_portfolio_rows(results.arms)["pulls"].tolist() == result.pulls.tolist()
    assert (
        tuple(select_portfolio_rows(results.arms)["name"]) == gym.make(SEASON_ID).dataset.arm_names
    )
    assert results.runs["marks"].tolist() == [(1025,)] * 2


def test_row_records_provenance():
    env = make_small_env(reward_noise=0.1, drifts=["sensor-loss:at=0.25"])
    row = run_benchmark(env, "linucb:alpha=2", delay=5).runs.iloc[0]
    settings = json.loads(row["env_settings"])
    assert (settings["reward_noise"], settings["delay"], settings["horizon"]) == (0.1, 5, 300)
    assert "at=0.25" in settings["drifts"][0]
    assert json.loads(row["agent_settings"])["alpha"] == 2
    assert json.loads(row["versions"])["numpy"] == np.__version__
    assert (row["checksum"], row["simulated"]) == (env.dataset.checksum, True)


def test_grid_disambiguates_labels_and_drops_duplicates():
    array_agents = [ConstantAgent(), ConstantAgent()]
    array_agents[0].table, array_agents[1].table = np.eye(2), -np.eye(2)
    agents = [
        ConstantAgent(1),
        ConstantAgent(2),
        ConstantAgent(1),
        "linucb:alpha={0.25,2}",
        LinUCB(alpha=2),
    ]
    assert run_benchmark(agents=agents).agents == [
        *("ConstantAgent:arm=1", "ConstantAgent:arm=2", "linucb:alpha=0.25", "linucb:alpha=2")
    ]
    assert run_benchmark(agents=array_agents).agents == ["ConstantAgent", "ConstantAgent #2"]
    assert run_benchmark(agents={"one": "ucb1", "two": "ucb1"}).runs["agent"].nunique() == 2
    results = run_benchmark([make_small_env(), make_small_env(reward_noise=0.5)])
    assert results.envs == ["table:reward_noise=0.0", "table:reward_noise=0.5"]


def test_benchmark_does_not_mutate_agents():
    agent = ConstantAgent()
    run_benchmark(agents=agent)
    assert vars(agent) == {"arm": 0}


def test_failed_run_is_recorded_and_retried(tmp_path):
    with pytest.warns(
        RuntimeWarning, match="1 of 6 runs failed.*SeedOneFailingAgent.*seed 1.*ZeroDivision"
    ):
        table = gg.benchmark(
            make_small_env(), [SeedOneFailingAgent(), "ucb1"], seeds=3, jobs=1, out=tmp_path
        )
    assert table["accuracy"].isna().tolist() == [False, True, *[False] * 4]
    stored = gg.load_results(tmp_path)
    assert len(stored.runs) == 5
    assert "self.seed - 1" in stored.failures["traceback"][0]
    assert run_benchmark(agents=[SeedOneFailingAgent(), "ucb1"], seeds=3, out=tmp_path).reused == 5


def test_tables_are_empty_when_all_runs_fail():
    results = run_benchmark(agents=ConstantAgent(99))
    assert len(results.failures) == 2
    for name in ("runs", "curves", "members", "member_curves", "arms", "phases"):
        assert getattr(results, name).empty


def train_agent(seed, agent_class=LinUCB):
    gg.run(make_small_env(), agent := agent_class(), seed=seed)
    return agent


def define_notebook_agent(replacement):
    template = """
import numpy as np
LIMIT = 2
def get_arm(): return 1
class NotebookAgent:
    def __init__(self): self.rng, self.arm = np.random.default_rng(), 0
    def reset(self, problem, seed=None): self.rng = np.random.default_rng(seed)
    def act(self, context, mask=None): return min(get_arm() + 0, LIMIT)
    def observe(self, context, action, reward): pass
"""
    namespace = {"__name__": "__main__"}
    exec(template.replace(*replacement), namespace)
    return namespace["NotebookAgent"]()


def get_task_key(env=None, agent="ucb1", **options):
    return (
        Grid({"env": env or make_small_env()}, {"agent": agent}, 1, **options).list_tasks()[0].key
    )


KEY_FACTORIES = {
    "setting": lambda x: get_task_key(agent=LinUCB(alpha=1 + x * 1e-14)),
    "member": lambda x: get_task_key(agent=GorthaurEXP3([UCB1(), ConstantAgent(x)])),
    "learned state": lambda x: get_task_key(agent=Frozen(train_agent(x))),
    "portfolio's learned state": lambda x: get_task_key(agent=Frozen(train_agent(x, GorthaurEXP3))),
    "method": lambda x: get_task_key(agent=define_notebook_agent(("+ 0", f"+ {x}"))),
    "function": lambda x: get_task_key(agent=define_notebook_agent(("return 1", f"return {x}"))),
    "global": lambda x: get_task_key(agent=define_notebook_agent(("LIMIT = 2", f"LIMIT = {x}"))),
    "attribute": lambda x: get_task_key(agent=define_notebook_agent(("(), 0", f"(), {x}"))),
    "data": lambda x: get_task_key(make_small_dataset(seed=x)),
    "source column": lambda x: get_task_key(
        gg.Dataset.from_labels(
            pd.DataFrame({"age": [*range(40), 40 + x], "y": [*"ab" * 20, "a"]}), "y"
        )
    ),
    "drift": lambda x: get_task_key(make_small_env(drifts=[f"sensor-loss:at=0.{x + 1}"])),
    "noise": lambda x: get_task_key(make_small_env(reward_noise=x / 10)),
    "wrapper": lambda x: get_task_key(
        gym.wrappers.TransformReward(make_small_env(), lambda reward: reward * x)
    ),
    "env horizon": lambda x: get_task_key(make_small_env(horizon=100 + x)),
    "horizon": lambda x: get_task_key(horizon=100 + x),
    "holdout": lambda x: get_task_key(holdout=x / 10),
    "delay": lambda x: get_task_key(delay=x),
    "drop": lambda x: get_task_key(drop=x / 10),
}


@pytest.mark.parametrize("parameter", KEY_FACTORIES)
def test_task_key_is_deterministic_and_depends_on_parameter(parameter):
    assert KEY_FACTORIES[parameter](0) == KEY_FACTORIES[parameter](0) != KEY_FACTORIES[parameter](1)


def test_task_key_ignores_comments_and_previous_run_state():
    assert get_task_key(agent=define_notebook_agent(("class", "# new\n\nclass"))) == get_task_key(
        agent=define_notebook_agent(("", ""))
    )
    gg.run(env := make_small_env(), "ucb1")
    assert get_task_key(env) == get_task_key()


def test_benchmark_accepts_numpy_integers(tmp_path):
    options = {"seeds": 2, "horizon": 200, "delay": 3, "jobs": 1}
    expected = run_benchmark(out=tmp_path, **options).runs
    for convert in (np.int64, np.uint8, np.array):
        converted = {name: convert(value) for name, value in options.items()}
        results = run_benchmark(out=tmp_path, **converted)
        assert results.reused == 2
        pd.testing.assert_frame_equal(results.runs, expected)
    agents = [{"kind": "linucb", "grid": {"alpha": np.arange(2, 4)}}]
    runs = run_benchmark(
        [{"id": "Control-v0", "horizon": np.int32(50)}], agents, seeds=np.arange(3, 5)
    ).runs
    assert runs[["agent", "seed", "rounds"]].to_numpy().tolist() == [
        [f"linucb:alpha={alpha}", seed, 50] for alpha in (2, 3) for seed in (3, 4)
    ]


def test_benchmark_equals_run_for_wrappers_and_trained_agents(tmp_path):
    save(train_agent(5), tmp_path / "saved.agent")
    envs = {
        "limited": gym.make("Table-v0", dataset=make_small_dataset(), max_episode_steps=150),
        "halved": gym.wrappers.TransformReward(make_small_env(), lambda reward: reward / 2),
    }
    agents = {
        "frozen": Frozen(train_agent(5)),
        "file": str(tmp_path / "saved.agent"),
        "loaded": load(tmp_path / "saved.agent"),
        "new": "ucb1",
    }
    run_benchmark(envs, agents, seeds=[1], holdout=0.2, out=tmp_path / "results")
    rows = gg.load_results(tmp_path / "results").runs.to_dict("records")
    assert len(rows) == 8
    for row in rows:
        summary = gg.run(envs[row["env"]], agents[row["agent"]], seed=1, holdout=0.2).summary()
        assert row["omitted_metrics"] == summary.pop("omitted_metrics")
        if row["agent"] in ("frozen", "file"):
            assert "trained" in row["omitted_metrics"]
        for name in summary.keys() - {"env", "agent"}:
            assert pd.isna(row[name]) if summary[name] is None else row[name] == summary[name]


def test_benchmark_in_threads_equals_run(tmp_path):
    env, agent = make_small_env(), LinUCB()

    def compute_regret(seed):
        return run_benchmark(env, agent, seeds=[seed], out=tmp_path).runs["regret"].item()

    with ThreadPoolExecutor(4) as executor:
        regrets = list(executor.map(compute_regret, range(8)))
    assert regrets == [gg.run(env, "linucb", seed=seed).regret for seed in range(8)]
    assert gg.load_results(tmp_path).runs["regret"].tolist() == regrets


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": []}, "at least one agent"),
        ({"agents": "linubc"}, "did you mean linucb"),
        ({"agents": "linucb:alpha={1,-1}"}, "alpha must be"),
        ({"agents": ConstantAgent(threading.Lock())}, "cannot be copied"),
        ({"envs": [{"id": "Control-v0", "noise": 1}]}, "did you mean reward_noise"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 2.5}, "seeds must be"),
        ({"seeds": [-1]}, "a seed must be"),
        ({"seeds": "9-3"}, "cannot parse the seeds"),
        ({"seeds": range(10**12)}, "to 1,000,000"),
        ({"seeds": 10**6, "agents": ["ucb1", "random"]}, "number of runs"),
        ({"horizon": 0}, "horizon must be"),
        ({"drop": 2}, "drop must be"),
        ({"jobs": 0}, "jobs must be"),
    ],
)
def test_invalid_argument_raises_before_writing(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        run_benchmark(out=tmp_path / "results", **arguments)
    assert not list(tmp_path.iterdir())
