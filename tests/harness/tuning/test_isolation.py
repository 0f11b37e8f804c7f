"""Tuning touches no test user, no held-out user and no evaluation seed."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.harness.simulation.user_split import split_env
from tuning_support import FixedArm, make_ladder_env

USER_COUNT, SEEDS, TRIAL_COUNT = 40, [0, 1, 1000], 3
recorded_runs = []


class Recorder(FixedArm):
    """Logs each run's seed and users. A user's context is the one-hot vector of its index."""

    uses_warm_start_data = True

    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        data = problem.warm_start_data
        warm_users = set() if data is None else set(data.contexts.argmax(axis=1).tolist())
        recorded_runs.append({"seed": seed, "warm": warm_users, "acted": set(), "observed": set()})

    def act(self, context, mask=None):
        recorded_runs[-1]["acted"].add(int(context.argmax()))
        arm = super().act(context, mask)
        return arm if mask is None or mask[arm] else int(mask.argmax())

    def observe(self, context, action, reward):
        recorded_runs[-1]["observed"].add(int(context.argmax()))


def make_dataset():
    users = np.arange(USER_COUNT).repeat(2)  # two rows per user
    rewards = np.random.default_rng(0).random((len(users), 5))
    return gg.Dataset(np.eye(USER_COUNT)[users], rewards, users=users, timestamps=users % 7)


@pytest.fixture
def record_benchmark():
    """Return a function that returns the runs of tuning and those of the evaluation."""
    recorded_runs.clear()

    def run_benchmark(env_options, **options):
        env = gym.make("Table-v0", dataset=make_dataset(), horizon=1000, **env_options)
        table = gg.benchmark(
            [env], [Recorder()], seeds=SEEDS, tuning_trials=TRIAL_COUNT, jobs=1, **options
        )
        assert table["error"].isna().all()
        runs = recorded_runs
        assert len(runs) > TRIAL_COUNT + len(SEEDS)  # the finalists run again
        return runs[: -len(SEEDS)], runs[-len(SEEDS) :]

    return run_benchmark


@pytest.mark.parametrize(
    ("env_options", "options"),
    [
        ({}, {"holdout": 0.25}),
        ({}, {"holdout": 0.25, "tuning_metric": "new_user_accuracy"}),
        ({"warm_start_fraction": 0.5}, {}),
        ({"warm_start_fraction": 0.5, "episode_length": 3, "arrival_order": "shuffle"}, {}),
        ({"arrival_order": "shuffle"}, {}),
        ({"arrival_order": "shuffle"}, {"holdout": 0.25, "tuning_metric": "new_user_accuracy"}),
        ({"episode_length": 3}, {}),
        ({"arrival_order": "time"}, {}),
        ({"arrival_order": "time", "warm_start_fraction": 0.5}, {}),
        ({"arrival_order": "shuffle", "episode_length": 3}, {"holdout": 0.25}),
        ({"warm_start_fraction": 0.5, "slate_size": 2}, {"holdout": 0.25}),
    ],
    ids=str,
)
def test_tuning_sees_no_test_user_and_no_evaluation_seed(record_benchmark, env_options, options):
    trials, evaluations = record_benchmark(env_options, **options)
    assert [run["seed"] for run in evaluations] == SEEDS
    assert {run["seed"] for run in trials}.isdisjoint(SEEDS)
    tuning_users = set().union(*(run["warm"] | run["acted"] for run in trials))
    assert len(tuning_users) >= USER_COUNT / 5
    for run in evaluations:
        # With returning users, the test users are the held-out ones, who give no feedback.
        test_users = run["acted"] if env_options else run["acted"] - run["observed"]
        assert len(test_users) >= USER_COUNT / 4
        assert test_users.isdisjoint(tuning_users)


@pytest.mark.parametrize("env_options", [{"slate_size": 2}, {"episode_length": 3}], ids=str)
def test_tuning_sees_no_held_out_user_under_interactive_protocol(record_benchmark, env_options):
    trials, evaluations = record_benchmark(env_options, holdout=0.25)
    tuning_users = set().union(*(run["acted"] for run in trials))
    for run in evaluations:
        assert len(run["acted"] - tuning_users) == USER_COUNT / 4


@pytest.mark.parametrize("options", [{}, {"warm_start_fraction": 0.5}, {"episode_length": 2}])
def test_tuning_precedes_evaluation_in_time_order(options):
    rng = np.random.default_rng(0)
    users = np.arange(USER_COUNT).repeat(5)
    timestamps = users + rng.integers(8, size=len(users))  # the users' visits overlap
    dataset = gg.Dataset(None, rng.random((len(users), 5)), users=users, timestamps=timestamps)
    env = gym.make("Table-v0", dataset=dataset, arrival_order="time", **options)
    tuning, evaluation = (part.unwrapped.scenario for part in split_env(env, None, 0))
    assert timestamps[tuning.arrival_rows].max() <= timestamps[evaluation.arrival_rows].min()
    assert set(users[tuning.arrival_rows]).isdisjoint(users[evaluation.arrival_rows])


def test_returning_users_are_shared_but_seeds_are_not(record_benchmark):
    trials, evaluations = record_benchmark({})
    assert min(run["seed"] for run in trials) == 10**9
    assert all(len(run["acted"]) == USER_COUNT for run in trials + evaluations)


@pytest.mark.parametrize("options", [{"warm_start_fraction": 0.5}, {"arrival_order": "shuffle"}])
def test_trials_do_not_depend_on_test_users_data(options):
    def tune(dataset):
        env = gym.make("Table-v0", dataset=dataset, horizon=200, **options)
        return gg.tune_agent(env, FixedArm(), metric="regret", trial_count=10)

    def invert_rewards(rows):
        return replace(dataset, rewards=np.where(rows[:, None], 1 - rewards, rewards))

    dataset = make_dataset()
    expected, rewards = tune(dataset), dataset.rewards
    is_test_row = expected.evaluation_env.unwrapped.scenario.get_phase(0)[0].weights > 0
    assert tune(invert_rewards(is_test_row)).trials["value"].equals(expected.trials["value"])
    assert not tune(invert_rewards(~is_test_row)).trials["value"].equals(expected.trials["value"])


@pytest.mark.parametrize(
    ("horizon", "expected"), [(10, (10, 10)), (40, (20, 40)), (60, (12, 48)), (None, (12, 48))]
)
def test_rows_that_arrive_once_are_divided_by_horizon(horizon, expected):
    env = make_ladder_env(100, arrival_order="shuffle")
    runs = [gg.run(part, FixedArm(), horizon=horizon) for part in split_env(env, horizon, 0)]
    assert tuple(len(run.actions) for run in runs) == expected
    assert env.unwrapped.horizon == 60


def test_options_that_would_leak_are_rejected():
    with pytest.raises(ValueError, match="tuning uses the seed 1000000000"):
        gg.benchmark([make_ladder_env()], [FixedArm()], seeds=[10**9], tuning_trials=2)
    with pytest.raises(ValueError, match="split='validation'"):
        gg.tune_agent(make_ladder_env(warm_start_fraction=0.5, split="validation"), FixedArm())
    tuned = gg.tune_agent(make_ladder_env(), FixedArm(), trial_count=1, holdout=0.2)
    with pytest.raises(ValueError, match="only 12 were kept out of tuning"):
        gg.run(tuned.evaluation_env, tuned.agent, holdout=0.5)
