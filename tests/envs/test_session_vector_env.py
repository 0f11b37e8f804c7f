"""The native vector environment of interactive protocols, against `SyncVectorEnv`."""

import copy
import pickle

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import data_equivalence

from protocol_support import ALL_OPTIONS, COMBINATIONS, build_options, parametrize_combinations


def make_envs(mode=None, **options):
    return gym.make_vec("Table-v0", 3, vectorization_mode=mode, **build_options(**options))


def assert_same_steps(envs, expected_envs, step_count):
    envs.action_space.seed(0)
    for _ in range(step_count):
        actions = envs.action_space.sample()
        assert data_equivalence(envs.step(actions), expected_envs.step(actions), exact=True)


@parametrize_combinations
def test_step_and_reset_match_sync_across_runs(options):
    native, sync = make_envs(**options), make_envs("sync", **options)
    assert not isinstance(native, gym.vector.SyncVectorEnv)
    assert native.action_space == sync.action_space
    assert native.observation_space == sync.observation_space
    for seed, step_count in [(5, 230), (None, 4), (None, 0), ([1, None, 2], 70), (None, 3)]:
        assert data_equivalence(native.reset(seed=seed), sync.reset(seed=seed), exact=True)
        assert_same_steps(native, sync, step_count)
        assert (native.action_masks() == sync.call("action_masks")).all()


@pytest.mark.parametrize("render_mode", ["ansi", "ansi_list", "rgb_array"])
def test_render_matches_sync(render_mode):
    options = COMBINATIONS["all-drifts"] | {"render_mode": render_mode, "horizon": 10}
    native, sync = make_envs(**options), make_envs("sync", **options)
    for envs in (native, sync):
        envs.reset(seed=0)
    for _ in range(8):
        assert_same_steps(native, sync, 2)
        assert data_equivalence(native.render(), sync.render(), exact=True)


def test_max_episode_steps_matches_sync():
    options = {"episode_length": 9, "fatigue": "3,1", "max_episode_steps": 4}
    native, sync = make_envs(**options), make_envs("sync", **options)
    assert data_equivalence(native.reset(seed=0), sync.reset(seed=0), exact=True)
    assert_same_steps(native, sync, 90)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_copy_resumes_independently(clone):
    envs = make_envs(**COMBINATIONS["all-drifts"])
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    assert_same_steps(clone(envs), envs, 100)


def test_invalid_call_changes_nothing():
    envs, expected_envs = make_envs(**ALL_OPTIONS), make_envs(**ALL_OPTIONS)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(envs.action_space.sample())
    for each in (envs, expected_envs):
        each.reset(seed=0)
    for actions in ([0, 1, 2], [[0, 1], [0, 1], [0, 8]], [[0, 1], [0, -1], [0, 1]]):
        with pytest.raises(ValueError, match="3×2 integers from 0 to 7"):
            envs.step(actions)
    assert_same_steps(envs, expected_envs, 5)
