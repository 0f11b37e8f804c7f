"""The table environment's contract, and its stream."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from scipy.sparse import csr_array, random_array

import gorthaur_gym as gg
from gorthaur_gym.envs.reward_table import BatchLookup, RewardTable
from gorthaur_gym.envs.stream import Stream
from support import make_small_dataset, make_small_env


def make_env(dataset, **options):
    return gym.make("Table-v0", dataset=dataset, **options)


def collect_steps(env, actions, seed=0):
    return [env.reset(seed=seed), *map(env.step, actions)]


def test_episode_ends_truncated_at_horizon():
    env = make_small_env(horizon=5)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    _, *steps = collect_steps(env, [0] * 5)
    assert [step[2:4] for step in steps] == [(False, False)] * 4 + [(False, True)]
    assert all(type(step[1]) is float and step[0].dtype == np.int8 for step in steps)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_step_rewards_previous_context():
    env = gym.make("Control-v0", horizon=9000)  # more than two blocks
    context, _ = env.reset(seed=0)
    for round_index in range(9000):
        is_optimal = round_index % 2
        context, reward, *_ = env.step((context.argmax() + 1 - is_optimal) % 4)
        assert reward == is_optimal


@pytest.mark.parametrize("action", [-1, 5, 1.5, 1.0, None, "1", np.array([1, 2])])
def test_step_rejects_invalid_action_without_advancing(action):
    env, reference_env = make_small_env(), make_small_env()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="from 0 to 4"):
        env.step(action)
    assert data_equivalence(env.step(np.int64(1)), collect_steps(reference_env, [1])[1])


def test_stream_is_independent_of_actions():
    actions = np.random.default_rng(0).integers(5, size=200)
    steps_by_arm = [collect_steps(make_small_env(masked=True), [arm] * 200)[1:] for arm in range(5)]
    for round_index, step in enumerate(collect_steps(make_small_env(masked=True), actions)[1:]):
        assert data_equivalence(step, steps_by_arm[actions[round_index]][round_index])
        assert data_equivalence(step[0], steps_by_arm[0][round_index][0])


@pytest.mark.parametrize(("noise", "expected"), [(0, 0.2), (0.25, 0.35), (0.5, 0.5), (1, 0.8)])
def test_reward_rate_includes_noise(noise, expected):
    env = make_env(gg.Dataset(None, [[0.2]]), reward_noise=noise)
    rewards = [step[1] for step in collect_steps(env, [0] * 10_000)[1:]]
    assert np.mean(rewards) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("to_matrix", [np.array, csr_array])
def test_masked_arm_yields_zero_despite_mutated_mask(to_matrix):
    env = make_env(gg.Dataset([[1]], [[1, 1]], offered=to_matrix([[1, 0]])))
    context, info = env.reset(seed=0)
    for _ in range(3):
        assert context.tolist() == [1]
        assert info["action_mask"].tolist() == [1, 0]
        context[:], info["action_mask"][:], env.action_masks()[:] = 0, 1, 1
        assert env.action_masks().tolist() == [1, 0]
        context, reward, _, _, info = env.step(1)
        assert (reward, info["masked_action"]) == (0, True)
    _, reward, _, _, info = env.step(0)
    assert (reward, info["masked_action"]) == (1, False)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_reward_lookup_matches_for_sparse_and_dense(noise):
    rewards = random_array((30, 40), density=0.1, rng=0).toarray()
    rewards[[0, 7, -1]] = 0
    rewards[1] = 0.5
    for to_matrix in (np.array, csr_array):
        get_probability = RewardTable.from_matrix(to_matrix(rewards), noise).make_lookup()
        probabilities = [[get_probability(row, arm) for arm in range(40)] for row in range(30)]
        assert probabilities == pytest.approx(rewards * (1 - noise) + (1 - rewards) * noise)
        rows, arms = np.indices(rewards.shape)
        batch_lookup = BatchLookup(to_matrix(rewards), noise, rows)
        assert [
            batch_lookup.get_probabilities(row, arms[row]).tolist() for row in range(30)
        ] == probabilities


@pytest.mark.parametrize("engine", ["compiled", "step"])
def test_run_matches_for_sparse_and_dense(engine):
    dense = make_small_dataset(masked=True)
    rewards = dense.rewards * (dense.rewards > 0.5)
    results = [
        gg.run(
            make_env(
                gg.Dataset(dense.contexts, to_matrix(rewards), offered=to_matrix(dense.offered)),
                reward_noise=0.1,
            ),
            "linucb",
            horizon=500,
            engine=engine,
        )
        for to_matrix in (np.array, csr_array)
    ]
    assert np.array_equal(results[0].actions, results[1].actions)
    assert np.array_equal(results[0].rewards, results[1].rewards)


def test_stream_is_independent_of_block_size():
    scenario = make_small_env(drifts="population-shift:at=0.3,until=0.8").scenario
    samples = [
        np.hstack([(block.rows, block.reward_uniforms) for block in Stream(scenario, 7, size)])
        for size in (1, 7, 1000)
    ]
    assert samples[0].shape == (2, 300)
    assert np.array_equal(samples[0], samples[1])
    assert np.array_equal(samples[0], samples[2])


def test_large_sparse_env_has_bounded_memory():
    rewards = random_array((100_000, 10_000), density=1e-4, rng=0)  # 8 GB if it were dense
    dataset = gg.Dataset(None, rewards)
    tracemalloc.start()
    try:
        drifts = ["arm-turnover", "reward-shift:at=0"]
        env = make_env(dataset, horizon=500_000_000, reward_noise=0.1, drifts=drifts)
        env.reset(seed=0)
        for _ in range(300):
            env.step(0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * 2**20


def test_render_shows_action_and_context():
    names = {"feature_names": ["young", "old"], "arm_names": ["tea", "cake"]}
    env = make_env(
        gg.Dataset([[0, 1]], [[0, 1]], name="Café", **names), horizon=9, render_mode="ansi"
    )
    collect_steps(env, [1])
    assert env.render() == "Café: 1 of 9 rounds\naction: cake, reward 1\ncontext: old\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**10}, "500,000,000"),
        ({"horizon": 10.5}, "integer"),
        ({"reward_noise": 1.5}, "reward_noise"),
        ({"dataset": None}, "requires a Dataset"),
    ],
)
def test_make_rejects_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("Table-v0", **{"dataset": make_small_dataset()} | options)
