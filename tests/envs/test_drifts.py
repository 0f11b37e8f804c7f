"""Each drift on a small table with known results, and compositions of drifts."""

import pickle
import tomllib
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import gorthaur_gym as gg
from gorthaur_gym.datasets.matrices import get_dense_rows, is_sparse
from gorthaur_gym.envs.drifts import (
    ArmLife,
    ArmTurnover,
    Drift,
    PopulationShift,
    RewardCycle,
    RewardNoise,
    RewardShift,
    SensorLoss,
    make_drift,
)
from gorthaur_gym.envs.stream import Stream
from support import make_small_dataset, make_small_env

CONTEXTS = [[1, 0, 1], [1, 0, 0], [0, 1, 1], [0, 1, 0]]
REWARDS = np.array([[1, 0, 0.5], [0.8, 0.2, 0], [0, 1, 0.1], [0.3, 0.4, 0.9]])
NAMES = {"feature_names": ["age=young", "age=old", "rain"], "arm_names": ["tea", "jam", "pie"]}
DATASET = gg.Dataset(CONTEXTS, REWARDS, **NAMES)


def make_env(*drifts, dataset=DATASET, horizon=100, **options):
    return gym.make("Table-v0", dataset=dataset, horizon=horizon, drifts=drifts, **options)


def get_world(env, round_index):
    return env.scenario.get_phase(round_index)[0]


def get_arrival_probabilities(env, round_index):
    weights = get_world(env, round_index).weights
    return weights / weights.sum()


def get_mask(env, round_index):
    return get_world(env, round_index).offered[0].tolist()


def test_reward_shift_permutes_rewards_abruptly():
    env = make_env(RewardShift(0.3))
    assert np.array_equal(get_world(env, 29).rewards, REWARDS)
    after = get_world(env, 30).rewards
    assert any(np.array_equal(after, np.roll(REWARDS, shift, axis=1)) for shift in (1, -1))
    assert env.scenario.marks == [30]


def test_reward_shift_interpolates_selected_arms():
    env = make_env(RewardShift(0.2, until=0.8, steps=4, arms=["tea", 2]))
    for round_index, progress in [(19, 0), (20, 0.25), (39, 0.25), (40, 0.5), (79, 0.75), (80, 1)]:
        expected = (1 - progress) * REWARDS + progress * REWARDS[:, ::-1]
        assert get_world(env, round_index).rewards == pytest.approx(expected)
    assert env.scenario.marks == [20, 80]


@pytest.mark.parametrize(
    ("steps", "progress"),
    [(1, [0, 0, 1, 1, 0, 0, 1, 1, 0, 0]), (2, [0, 0.5, 1, 0.5] * 2 + [0, 0.5])],
)
def test_reward_cycle_is_periodic(steps, progress):
    env = make_env(RewardCycle(0.4, steps, arms=[0, 1]))
    assert [
        get_world(env, round_index).rewards[0, 1] for round_index in range(0, 100, 10)
    ] == progress
    assert env.scenario.marks == [20, 40, 60, 80]


@pytest.mark.parametrize("to_matrix", [np.array, csr_array])
def test_reward_shift_permutes_only_available_arms(to_matrix):
    masks = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [1, 0, 1]])
    dataset = gg.Dataset(CONTEXTS, to_matrix(REWARDS * masks), offered=to_matrix(masks))
    permuted = get_dense_rows(
        get_world(make_env(RewardShift(0), dataset=dataset), 0).rewards, np.arange(4)
    )
    assert permuted.tolist() == [[0, 1, 0], [0.8, 0, 0], [0, 0.1, 1], [0.9, 0, 0.3]]


@pytest.mark.parametrize(
    ("groups", "before", "after"),
    [
        ({}, [0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]),
        ({"after": "rain"}, [0.25] * 4, [0.5, 0, 0.5, 0]),
        ({"before": "age=old", "after": [1, 0, 0, 3]}, [0, 0, 0.5, 0.5], [0.25, 0, 0, 0.75]),
    ],
)
def test_population_shift_interpolates_weights(groups, before, after):
    env = make_env(PopulationShift(0.2, until=0.6, steps=2, **groups))
    assert get_arrival_probabilities(env, 19) == pytest.approx(before)
    assert get_arrival_probabilities(env, 20) == pytest.approx(np.mean([before, after], axis=0))
    assert get_arrival_probabilities(env, 60) == pytest.approx(after)


def test_stream_samples_rows_by_weight():
    env = make_env(PopulationShift(0, after=[1, 0, 2, 5]), horizon=40_000)
    rows = np.hstack([block.rows for block in Stream(env.scenario, 0)])
    assert np.bincount(rows) / len(rows) == pytest.approx([1 / 8, 0, 2 / 8, 5 / 8], abs=0.007)
    assert 1 not in rows


@pytest.mark.parametrize(
    ("features", "feature_mask"),
    [(None, [0, 0, 0]), ("age", [0, 0, 1]), (["age=old", 2], [1, 0, 0])],
)
def test_sensor_loss_zeroes_features_and_keeps_rewards(features, feature_mask):
    env = make_env(SensorLoss(0.2, until=0.6, features=features))
    for round_index, expected_mask in [(19, 1), (20, feature_mask), (59, feature_mask), (60, 1)]:
        assert np.array_equal(
            get_world(env, round_index).contexts, DATASET.contexts * expected_mask
        )
        assert np.array_equal(get_world(env, round_index).rewards, REWARDS)


def test_arm_life_limits_availability():
    env = make_env(ArmLife(0.3, arms="jam"), ArmLife(until=0.7, arms=["pie"]))
    assert [get_mask(env, round_index) for round_index in (29, 30, 70)] == [
        [1, 0, 1],
        [1, 1, 1],
        [1, 1, 0],
    ]


def test_selection_rejects_ambiguous_numeric_name():
    dataset = gg.Dataset(CONTEXTS, REWARDS, arm_names=["1", "2", "3"])
    with pytest.raises(ValueError, match=r'an index or a name.*"1"'):
        make_env("arm-life:at=0.5,arms=[1]", dataset=dataset)
    assert get_mask(make_env('arm-life:at=0.5,arms=["1"]', dataset=dataset), 0) == [0, 1, 1]


def test_arm_turnover_makes_each_arm_available_once():
    env = make_small_env(100, drifts=ArmTurnover(share=0.2, steps=4), n_arms=20)
    masks = np.array([get_mask(env, round_index) for round_index in range(0, 100, 20)])
    assert masks.sum(axis=1).tolist() == [4] * 5
    assert masks.sum(axis=0).tolist() == [1] * 20


def test_scenario_excludes_rows_without_available_arms():
    dataset = gg.Dataset([[1], [0]], np.ones((2, 2)), offered=[[1, 0], [1, 1]])
    env = make_env(ArmLife(until=0.5, arms=0), dataset=dataset)
    assert [get_arrival_probabilities(env, round_index).tolist() for round_index in (49, 50)] == [
        [0.5, 0.5],
        [0, 1],
    ]


def test_step_raises_if_no_arm_is_available():
    env = make_env(ArmLife(until=0.5, arms=[0, 1, 2]), horizon=4)
    env.reset(seed=0)
    env.step(0)
    with pytest.raises(ValueError, match="at 50% of the horizon, no row"):
        env.step(0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_reward_noise_composes_independently():
    env = make_env(RewardNoise(0.5, until=0.8, chance=0.2), reward_noise=0.1)
    noises = [get_world(env, round_index).noise for round_index in (49, 50, 80)]
    assert noises == pytest.approx([0.1, 0.1 * 0.8 + 0.9 * 0.2, 0.1])


@pytest.mark.parametrize("horizon", [50, 50_000])
def test_rsasm_change_points_scale_with_horizon(horizon):
    def measure_phases(name, measure):
        scenario = gym.make(f"sim/RSASM-{name}-v0", horizon=horizon).scenario
        return {block.start / horizon: measure(block) for block in Stream(scenario, 0, horizon)}

    def has_active_features(block):
        return block.get_contexts().any()

    assert measure_phases("Season", lambda block: set(block.rows // 1076)) == {0: {0}, 0.5: {1}}
    assert measure_phases("LS10kT", has_active_features) == {0: True, 0.2: False}
    assert measure_phases("LS10k30k", has_active_features) == {0: True, 0.2: False, 0.6: True}


def test_make_appends_drifts_to_preset():
    env = gym.make("sim/RSASM-Season-v0", horizon=100, drifts="sensor-loss:at=0.8")
    assert env.scenario.marks == [50, 80]


@dataclass(frozen=True)
class ScaleRewards(Drift):
    factor: float = 0.5

    def changes(self):
        return [0.5]

    def apply(self, world, time):
        return world.but(rewards=world.rewards * self.factor) if time >= 0.5 else world


@pytest.mark.parametrize("engine", ["compiled", "step"])
def test_run_applies_and_evaluates_custom_drift(engine):
    env = make_env(ScaleRewards(0), dataset=gg.Dataset(None, [[1.0]]))
    result = gg.run(env, "ucb1", engine=engine)
    assert result.rewards.tolist() == [1] * 50 + [0] * 50
    assert (result.marks, result.references["ceiling"]) == ([50], 0.5)


def test_world_rejects_mutation_and_invalid_rewards():
    with pytest.raises(ValueError, match="read-only"):
        get_world(make_env(), 0).rewards[0, 0] = 0
    with pytest.raises(ValueError, match="from 0 to 1"):
        get_world(make_env(ScaleRewards(3)), 50)


def test_make_drift_accepts_string_and_mapping():
    toml = 'kind = "sensor-loss"\nat = 0.2\nuntil = 0.6\nfeatures = ["age=old", 2]'
    drift = SensorLoss(0.2, 0.6, features=["age=old", 2])
    assert make_drift(tomllib.loads(toml)) == drift
    assert make_drift("Sensor-Loss: at=0.2, until=0.6, features=[age=old, 2]") == drift
    assert make_drift("sensor-loss:features=[rain,age=old]").features == ("rain", "age=old")
    assert make_drift("gorthaur_gym.envs.drifts:RewardNoise:chance=0.3") == RewardNoise(chance=0.3)
    assert pickle.loads(pickle.dumps(drift)) == drift


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sensor-los", "did you mean sensor-loss"),
        ("sensor-loss:untl=0.5", "did you mean until"),
        ("sensor-loss:at=10000", "fraction of the horizon"),
        ("sensor-loss:at=0.6,until=0.2", "until"),
        ("sensor-loss:0.2", "key=value"),
        ("sensor-loss:features=rian", "did you mean rain"),
        ("arm-life:arms=3", "from 0 to 2"),
        ("arm-life", "arms must be one or more"),
        ("reward-shift:arms=tea", "at least two arms"),
        ("reward-cycle:period=0", "period"),
        ("population-shift:after=[1,2]", "must have 4 weights"),
        ("population-shift:after=[0,0,0,0]", "at least one row"),
        ("nowhere:Drift", "cannot load"),
        ("pathlib:Path", "not a subclass of Drift"),
        ({"at": 0.5}, "requires the key 'kind'"),
    ],
)
def test_make_rejects_invalid_drift(spec, message):
    with pytest.raises(ValueError, match=message):
        make_env(spec)


start_times = st.sampled_from([0, 0.1, 1 / 3, 0.5])
interval_strategies = {"at": start_times, "until": st.sampled_from([None, 0.501, 0.7, 1])}
drift_strategy = st.one_of(
    st.builds(RewardShift, **interval_strategies, steps=st.integers(2, 4)),
    st.builds(RewardCycle, period=st.sampled_from([0.3, 1, 2]), steps=st.integers(1, 2)),
    st.builds(
        PopulationShift, **interval_strategies, after=st.just("feature 1"), steps=st.integers(2, 4)
    ),
    st.builds(SensorLoss, **interval_strategies, features=st.sampled_from([None, 0, (1, 3)])),
    st.builds(ArmLife, **interval_strategies, arms=st.integers(0, 1)),
    st.builds(ArmTurnover, share=st.sampled_from([0.8, 1]), steps=st.integers(1, 3)),
    st.builds(RewardNoise, **interval_strategies, chance=st.sampled_from([0.1, 0.5, 1])),
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(drift_strategy, min_size=1, max_size=3), st.booleans(), st.sampled_from([1, 7, 80]))
def test_composed_drifts_match_across_engines_and_sparse_tables(drifts, masked, horizon):
    dense = make_small_dataset(masked=masked)
    masks = csr_array(dense.offered) if masked else None
    sparse = gg.Dataset(dense.contexts, csr_array(dense.rewards), offered=masks)
    envs = [make_env(*drifts, dataset=dataset, horizon=horizon) for dataset in (dense, sparse)]
    expected, *results = (
        gg.run(env, "linucb", engine=engine) for env in envs for engine in ("compiled", "step")
    )
    assert is_sparse(get_world(envs[1], horizon - 1).rewards)
    assert expected.regret >= 0
    for result in results:
        assert np.array_equal(result.actions, expected.actions)
        assert np.array_equal(result.rewards, expected.rewards)
        assert result.regret == pytest.approx(expected.regret)
