"""Real-valued contexts in the environment, the drifts and the oracle."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg


def make_env(contexts, rewards=None, **options):
    rewards = np.eye(len(contexts)) if rewards is None else rewards
    dataset = gg.Dataset(contexts, rewards, feature_names=["x", "y"], context_type="real")
    return gym.make("Table-v0", dataset=dataset, **options)


def test_sensor_loss_preserves_other_real_features():
    env = make_env([[-2.5, 1e30]], horizon=2, drifts="sensor-loss:at=0.5,features=y")
    contexts = [env.reset(seed=0)[0], env.step(0)[0]]
    assert np.array_equal(contexts, np.float32([[-2.5, 1e30], [-2.5, 0]]))
    assert all(
        context.dtype == np.float32 and context in env.observation_space for context in contexts
    )
    assert gg.Problem.of(env).context_type == "real"


def test_world_but_rejects_non_finite_contexts():
    world, _ = make_env([[0.5, 1]]).scenario.get_phase(0)
    with pytest.raises(ValueError, match="finite"):
        world.but(contexts=[[np.nan, 1]])


def test_population_shift_rejects_real_feature():
    make_env([[0.5, 1], [-2, 0]], drifts="population-shift:after=y")
    with pytest.raises(ValueError, match="'x' is real-valued"):
        make_env([[0.5, 1], [-2, 0]], drifts="population-shift:after=x")


@pytest.mark.parametrize(
    ("contexts", "expected"),
    [([[0.5, 1], [0.25, 1]], 1), ([[-1, -1], [1, 1]], 1), ([[0.0, 2], [-0.0, 2]], 0.5)],
)
def test_ceiling_groups_only_equal_contexts(contexts, expected):
    assert gg.ceiling(make_env(contexts)) == expected


def test_render_shows_values_and_signs():
    env = make_env([[-0.25, 3]], render_mode="ansi")
    env.reset()
    assert "context: x=-0.25, y=3\n" in env.render()
    env.render_mode = "rgb_array"
    frame = env.render()
    assert not np.array_equal(frame[90, 18], frame[90, 50])
