"""The native vector environment, against Gymnasium's `SyncVectorEnv`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from scipy.sparse import csr_array

import gorthaur_gym as gg
from support import make_small_dataset

MASKED = make_small_dataset(masked=True)
SPARSE = gg.Dataset(
    MASKED.contexts,
    csr_array(MASKED.rewards * (MASKED.rewards > 0.4)),
    offered=csr_array(MASKED.offered),
)
DRIFTS = ["population-shift:at=0.2,until=0.7", "sensor-loss:at=0.5", "arm-turnover", "reward-cycle"]


def make_envs(env_count, dataset=MASKED, **options):
    return gym.make_vec("Table-v0", env_count, dataset=dataset, **options)


def assert_same_steps(env_count, step_count, seed, **options):
    native, sync = (
        make_envs(env_count, **options),
        make_envs(env_count, vectorization_mode="sync", **options),
    )
    assert native.observation_space == sync.observation_space
    assert native.action_space == sync.action_space
    assert data_equivalence(native.reset(seed=seed), sync.reset(seed=seed), exact=True)
    for actions in np.random.default_rng(0).integers(5, size=(step_count, env_count)):
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)
    assert np.array_equal(native.action_masks(), sync.call("action_masks"))
    assert data_equivalence(native.reset(), sync.reset(), exact=True)


@pytest.mark.parametrize(
    "dataset", [make_small_dataset(), MASKED, SPARSE], ids=["all", "mask", "sparse"]
)
@pytest.mark.parametrize(
    "options", [{}, {"reward_noise": 0.2, "drifts": DRIFTS}], ids=["", "drift"]
)
def test_step_matches_sync_across_episodes(dataset, options):
    assert_same_steps(3, 130, [9, 2, 4], dataset=dataset, horizon=50, **options)


def test_step_matches_sync_across_blocks():
    assert_same_steps(128, 270, 0, dataset=make_small_dataset(), horizon=1000)


def test_step_matches_sync_with_horizon_one():
    assert_same_steps(1, 5, 0, horizon=1)


def test_autoreset_step_is_excluded_from_episode_statistics():
    envs = RecordEpisodeStatistics(make_envs(2, gg.Dataset(None, [[1.0]]), horizon=4))
    envs.reset(seed=0)
    infos = [envs.step([0, 0])[4] for _ in range(9)]
    episodes = [(info["episode"]["r"][0], info["episode"]["l"][0]) for info in infos if info]
    assert episodes == [(4, 4), (4, 4)]


def test_step_returns_independent_arrays():
    envs, reference_envs = make_envs(3, horizon=20), make_envs(3, horizon=20)
    envs.reset(seed=0)
    reference_envs.reset(seed=0)
    for _ in range(25):
        *arrays, info = step = envs.step([0, 1, 2])
        assert data_equivalence(step, reference_envs.step([0, 1, 2]))
        for array in [*arrays, *info.values()]:
            array[:] = array == 0


@pytest.mark.parametrize(
    "actions", [[0, -1], [0, 5], [0, 1.5], [0], 1, [[0, 1]], np.array([0, -1], np.int8), [0, None]]
)
def test_step_rejects_invalid_actions_without_advancing(actions):
    envs, reference_envs = make_envs(2), make_envs(2)
    envs.reset(seed=0)
    reference_envs.reset(seed=0)
    with pytest.raises(ValueError, match="2 integers from 0 to 4"):
        envs.step(actions)
    assert data_equivalence(envs.step(np.array([1, 2], np.uint8)), reference_envs.step([1, 2]))


def test_vector_env_rejects_invalid_usage():
    with pytest.raises(gym.error.ResetNeeded):
        make_envs(2).step([0, 0])
    with pytest.raises(ValueError, match="num_envs=2 entries"):
        make_envs(2).reset(seed=[1])
    with pytest.raises(ValueError, match=r"reset_mask.*sync"):
        make_envs(2).reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(ValueError, match="num_envs"):
        make_envs(0)
