"""The calls in the tutorials of Gymnasium and Stable-Baselines3."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import vector

import gorthaur_gym as gg
from id_support import get_env_options, make_action, parametrize_ids  # noqa: F401
from support import make_small_dataset

SEASON_ID = "sim/RSASM-Season-v0"


def collect_vector_steps(envs, step_count, seed=0):
    return [envs.reset(seed=seed), *(envs.step(np.array([0, 1])) for _ in range(step_count))]


@parametrize_ids
def test_id_supports_every_render_mode(id_, get_env_options, capsys):  # noqa: F811
    frames, options = {}, get_env_options(id_)
    for mode in ("ansi", "ansi_list", "rgb_array", "rgb_array_list", "human"):
        with warnings.catch_warnings(action="error"):
            env = gym.make(id_, render_mode=mode, **options)
        env.reset(seed=0)
        env.step(make_action(env.action_space, 1))
        printed = capsys.readouterr().out
        frames[mode] = env.render()
    assert frames["ansi_list"][1:] == [frames["ansi"]]
    assert (frames["human"], printed) == (None, "\n".join([*frames["ansi_list"], ""]))
    first, second = frames["rgb_array_list"]
    assert (first.shape, first.dtype) == ((240, 416, 3), np.uint8)
    assert np.array_equal(second, frames["rgb_array"])
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("arm_count", [2, 100_000])
@pytest.mark.parametrize(("reward", "color"), [(1, (0, 158, 115)), (0, (213, 94, 0))])
def test_image_colors_selected_arm_by_reward(arm_count, reward, color):
    dataset = gg.Dataset(None, np.full((1, arm_count), reward), name="寿司 $x^$ " * 40)
    env = gym.make("Table-v0", dataset=dataset, render_mode="rgb_array")
    env.reset(seed=0)
    assert not (env.render() == color).all(axis=2).any()
    env.step(arm_count - 1)
    assert (env.render() == color).all(axis=2).any()


def test_render_escapes_control_characters_in_names():
    dataset = gg.Dataset(None, [[1]], arm_names=["thé\x1b[2J\n"])
    env = gym.make("Table-v0", dataset=dataset, render_mode="ansi")
    env.reset(seed=0)
    env.step(0)
    assert env.render().splitlines()[1] == r"action: thé\x1b[2J\n, reward 1"


@parametrize_ids
def test_sb3_trains_evaluates_and_renders(id_, get_env_options):  # noqa: F811
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_checker import check_env
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    options = get_env_options(id_) | {"horizon": 5}
    if "Fatigue" in id_:  # a window that ends no episode before the horizon
        options["fatigue"] = gg.Fatigue(4, 4)
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(id_, render_mode="rgb_array", **options), skip_render_check=False)
    vec_env = make_vec_env(id_, 4, seed=0, env_kwargs=options)
    model = sb3.A2C("MlpPolicy", vec_env).learn(20)
    assert evaluate_policy(model, vec_env, 4, return_episode_rewards=True)[1] == [5] * 4
    assert vec_env.render().shape == (480, 832, 3)


def test_sb3_builds_model_from_id():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO("MlpPolicy", "sim/RSASM-v0", n_steps=64, n_epochs=1).learn(64)
    assert model.get_env().render().shape == (240, 416, 3)


@pytest.mark.parametrize("mode", [None, "sync", "async"])
def test_make_vec_max_episode_steps_equals_horizon(mode):
    expected = collect_vector_steps(gym.make_vec(SEASON_ID, 2, horizon=10), 23)
    envs = gym.make_vec(SEASON_ID, 2, vectorization_mode=mode, max_episode_steps=10)
    steps, seeds = collect_vector_steps(envs, 23), envs.np_random_seed
    envs.close()
    assert data_equivalence(steps, expected, exact=True)
    assert seeds == (0, 1)


@pytest.mark.parametrize(
    ("options", "expected_horizon"),
    [
        ({"max_episode_steps": 60_000}, 60_000),
        ({"max_episode_steps": 10, "horizon": 20}, 10),
        ({"max_episode_steps": 20, "horizon": 10}, 10),
        ({"max_episode_steps": -1}, 50_000),
    ],
)
def test_make_derives_horizon_from_max_episode_steps(options, expected_horizon):
    env = gym.make("Table-v0", dataset=make_small_dataset(), **options)
    envs = gym.make_vec("Control-v0", 2, **options)
    horizons = {env.unwrapped.horizon, gym.make(env.spec).unwrapped.horizon, envs.horizon}
    assert horizons | {gym.make_vec(envs.spec).horizon} == {expected_horizon}


@pytest.mark.parametrize("render_mode", ["rgb_array", "rgb_array_list", "ansi_list"])
def test_vector_render_equals_sync(render_mode):
    frames = []
    for mode in (None, "sync"):
        envs = gym.make_vec("Situations-v0", 2, mode, render_mode=render_mode, horizon=3)
        collect_vector_steps(envs, 6)
        frames.append([envs.render(), envs.render()])
    assert data_equivalence(*frames, exact=True)


def test_vector_human_mode_prints_each_sub_environment(capsys):
    collect_vector_steps(gym.make_vec("Control-v0", 2, render_mode="human"), 1)
    assert capsys.readouterr().out.count("1 of 50,000 rounds") == 2


@pytest.mark.parametrize(
    "wrap",
    [
        vector.NormalizeReward,
        vector.FlattenObservation,
        vector.DictInfoToList,
        lambda envs: vector.ClipReward(envs, 0.2, 0.8),
    ],
)
def test_vector_wrapper_equals_sync(wrap):
    native, sync = (
        collect_vector_steps(wrap(gym.make_vec("Situations-v0", 2, mode, horizon=4)), 10)
        for mode in (None, "sync")
    )
    assert data_equivalence(native, sync, exact=True)


def test_make_vec_applies_wrappers():
    wrappers = [gym.wrappers.TimeAwareObservation]
    envs = gym.make_vec("Control-v0", 2, "sync", wrappers=wrappers, max_episode_steps=5)
    assert collect_vector_steps(envs, 3)[-1][0][:, -1].tolist() == [3, 3]


@pytest.mark.parametrize("seed", [np.uint8(255), np.array([255, 256]), [np.int64(255), 256]])
def test_vector_reset_accepts_numpy_integers(seed):
    envs = gym.make_vec(SEASON_ID, np.int8(2), horizon=np.int8(127))
    expected = collect_vector_steps(gym.make_vec(SEASON_ID, 2, horizon=127), 3, 255)
    assert data_equivalence(collect_vector_steps(envs, 3, seed), expected)
    assert envs.np_random_seed == (255, 256)


def test_vector_np_random_seed_repeats_unseeded_run():
    envs = gym.make_vec(SEASON_ID, 2)
    steps = collect_vector_steps(envs, 3, None)
    assert data_equivalence(collect_vector_steps(envs, 3, envs.np_random_seed), steps)


def test_reset_accepts_numpy_integers():
    env = gym.make(SEASON_ID)
    context, _ = env.reset(seed=np.int64(3), options={"horizon": np.int8(1)})
    assert (env.np_random_seed, env.step(0)[3]) == (3, True)
    assert np.array_equal(context, env.reset(seed=3, options={"horizon": 1})[0])
