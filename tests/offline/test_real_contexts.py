"""Replay with real-valued contexts, user ids and arm features."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gorthaur_gym as gg
from gorthaur_agents import Frozen, LinUCB
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.offline.events import read_log
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.matching import align_logs
from gorthaur_gym.offline.reward_model import RewardModel
from support import run_cli

ROW_COUNT = 4000
SCALES, OFFSETS = np.array([1e-3, 1e5]), np.array([0, 1e6])


class ThresholdPolicy:
    """Selects arm 1 if the first feature is positive."""

    is_frozen = True

    def reset(self, problem, seed=None):
        pass

    def act(self, context, mask=None):
        return int(context[0] > 0)

    def observe(self, context, action, reward):
        pass


def make_log(scales=SCALES, offsets=OFFSETS):
    """Return a log in which the mean rewards are (1 − x)/2 and (1 + x)/2, for x in U(−1, 1).

    The value of `ThresholdPolicy`, which is optimal, is (1 + E|x|)/2 = 0.75.
    """
    rng = np.random.default_rng(0)
    features, actions = rng.uniform(-1, 1, (ROW_COUNT, 2)), rng.random(ROW_COUNT) < 0.3
    rewards = rng.random(ROW_COUNT) < (1 + np.where(actions, 1, -1) * features[:, 0]) / 2
    return Log(features * scales + offsets, actions, rewards, np.where(actions, 0.3, 0.7), n_arms=2)


@pytest.fixture
def table():
    log = make_log()
    return pd.DataFrame(log.contexts, columns=["x0", "x1"]).assign(
        action=log.actions, reward=log.rewards, propensity=log.propensities
    )


def assert_optimal_value(estimates):
    assert estimates.accuracy[1:].tolist() == pytest.approx([0.75] * (len(estimates) - 1), abs=0.04)


def test_replay_estimates_known_value():
    estimates = gg.replay(make_log(), ThresholdPolicy())
    assert_optimal_value(estimates)
    assert ((estimates.low < 0.75) & (estimates.high > 0.75))[1:].all()
    assert not estimates.uncovered.any()


def test_reward_model_is_invariant_to_feature_scale():
    log = make_log(1, 0)
    predictions = RewardModel(make_log()).predict(slice(None))
    assert predictions == pytest.approx(RewardModel(log).predict(slice(None)), abs=1e-4)
    assert np.abs(predictions[:, 1] - (1 + log.contexts[:, 0]) / 2).mean() < 0.03


def test_support_check_detects_threshold_on_real_feature():
    log = make_log(1, 0)
    is_excluded = log.contexts[:, 0] > 0.6  # 20% of the rows
    actions, propensities = np.where(is_excluded, [[0], [1]], [log.actions, log.propensities])
    estimates = gg.replay(
        replace(log, actions=actions, propensities=propensities), ThresholdPolicy()
    )
    assert estimates.uncovered[1] == pytest.approx(is_excluded.mean(), abs=0.02)
    assert estimates.accuracy[1:].isna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"contexts": np.full((ROW_COUNT, 1), np.nan)}, "finite"),
        ({"context_type": "binary"}, "only 0 and 1"),
        ({"user_ids": [1, 2]}, "user_ids must have shape"),
        ({"user_ids": [0.5] * ROW_COUNT}, "an integer or a string"),
        ({"arm_features": np.eye(3)}, "each of the 2 arms"),
    ],
)
def test_log_rejects_invalid_fields(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(make_log(), **changes)


def test_log_passes_arm_features_to_problem():
    log = replace(make_log(), arm_features=[[0.5], [2]], arm_categories=[[1], [0]])
    problem = log.slice_rows(10).build_problem(5)
    assert problem.context_type == "real"
    assert problem.arm_features.tolist() == [[0.5], [2]]
    assert problem.arm_categories.tolist() == [[1], [0]]


def test_read_log_standardizes_numbers_and_excludes_leakage(table):
    leaks = {"dwell": table.reward * table.x1, "price": 0.5 + table.action}
    events = read_log(table.assign(**leaks), numeric_encoding="standardize")
    assert events.left_out == {"dwell": "leaks the reward", "price": "follows from the action"}
    [log] = align_logs(events, [LinUCB()])
    expected = table[["x0", "x1"]].astype(float).apply(lambda x: (x - x.mean()) / x.std())
    assert log.contexts == pytest.approx(expected.to_numpy(), abs=1e-3)
    with pytest.raises(ValueError, match="did you mean standardize"):
        read_log(table, numeric_encoding="standardise")


def test_cli_accepts_numeric_encoding_and_user(table, tmp_path):
    table.assign(visitor=table.index).to_csv(path := tmp_path / "log.csv", index=False)
    options = ["--numeric-encoding", "standardize", "--user", "visitor", "--train", "0.5", "--json"]
    estimates = pd.DataFrame(json.loads(run_cli("replay", str(path), "linucb", *options).stdout))
    assert_optimal_value(estimates)
    expected = gg.replay(path, "linucb", train=0.5, numeric_encoding="standardize", user="visitor")
    assert estimates.high.tolist() == pytest.approx(expected.high.tolist())


def train_frozen_agent(dataset):
    gg.run(gym.make("Table-v0", dataset=dataset), agent := LinUCB(), horizon=1000)
    return Frozen(agent)


@pytest.mark.parametrize("has_encoder", [True, False])
def test_replay_aligns_columns_with_trained_agent(table, has_encoder):
    users = table[["x0", "x1"]].assign(label=(table.x0 > 0) * 1)[:300]
    dataset = (
        gg.Dataset.from_labels(users, numeric_encoding="standardize")
        if has_encoder
        else gg.Dataset(users[["x0", "x1"]].to_numpy(), np.eye(2)[users.label])
    )
    assert_optimal_value(gg.replay(table, train_frozen_agent(dataset)))


def test_replay_rejects_binary_agent_on_real_contexts(table):
    agent = train_frozen_agent(gg.Dataset(np.eye(2), np.eye(2)))
    encoder = Encoder.fit(table[["x0", "x1"]], numeric_encoding="standardize")
    for log in (make_log(), table, read_log(table, encoder=encoder)):
        with pytest.raises(ValueError, match="binary contexts"):
            gg.replay(log, agent)


class PythonWrapper:
    """Runs a compiled agent through the Python loop."""

    uses_user_id = True

    def __init__(self, name):
        self.agent = gg.make_agent(name)
        self.name = self.agent.name

    def reset(self, problem, seed=None):
        self.agent.reset(problem, seed)

    def act(self, context, mask=None, **keywords):
        return self.agent.act(context, mask, **keywords)

    def observe(self, context, action, reward, **keywords):
        self.agent.observe(context, action, reward, **keywords)

    def probabilities(self, context, mask=None, **keywords):
        return self.agent.probabilities(context, mask, **keywords)

    def withdraw(self):
        self.agent.withdraw()


@pytest.mark.parametrize("train", [0, 0.5])
def test_both_loops_pass_user_ids(train):
    users, actions = np.random.default_rng(0).integers(3, size=(2, 900))
    table = pd.DataFrame({"visitor": users, "action": actions, "reward": users == actions})
    options = {"train": train, "seeds": 1, "uniform": True}
    compiled, python = (
        gg.replay(table, agent, user="visitor", **options)
        for agent in ("personal", PythonWrapper("personal"))
    )
    assert_frame_equal(compiled, python)
    assert (compiled.accuracy[1:] > 0.85).all()
    assert (gg.replay(table, "personal", ignore="visitor", **options).accuracy < 0.5).all()


def test_replay_omits_user_ids_for_agent_without_keyword():
    assert_optimal_value(
        gg.replay(replace(make_log(), user_ids=range(ROW_COUNT)), ThresholdPolicy())
    )
