"""The "auto" exploration defaults of the linear agents and Personal."""

import math

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import expit

import gorthaur_gym as gg
from gorthaur_agents import LinUCB, load, save

# The explicit settings that "auto" equals when there are enough rounds per coefficient.
FULL_EXPLORATION = {
    "linucb": "alpha=1",
    "lints": "v=0.35",
    "sw-linucb": "alpha=0.75",
    "forgetting-linucb": "alpha=0.5",
    "personal": "alpha=0.9",
}


def make_catalogue_env(arm_count, horizon):
    """Return a simulated table whose arms have long-tailed reward probabilities."""
    rng = np.random.default_rng(0)
    contexts = np.eye(5, dtype=np.int8)[rng.integers(5, size=(2000, 6))].reshape(2000, 30)
    logits = rng.normal(-4, 1.4, arm_count) + contexts @ rng.normal(0, 0.1, (30, arm_count))
    dataset = gg.Dataset(contexts, expit(logits), simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=horizon)


def compute_mean_accuracy(env, agent, seed_count):
    return np.mean([gg.run(env, agent, seed=seed).accuracy for seed in range(seed_count)])


@pytest.mark.parametrize(
    ("arm_count", "horizon", "expected_alpha"),
    [(10, 50_000, 1.0), (1000, 16_000, 0.325), (1000, 1600, 0.2125), (1000, None, 0.590625)],
)
def test_auto_alpha_follows_arm_count_and_horizon(arm_count, horizon, expected_alpha):
    agent = LinUCB()
    agent.reset(gg.Problem(n_features=15, n_arms=arm_count, horizon=horizon))
    # An arm without data scores α·‖x‖, and x includes the intercept.
    assert agent.scores([1] + [0] * 14) == pytest.approx(expected_alpha * math.sqrt(2))


@pytest.mark.parametrize(("name", "setting"), FULL_EXPLORATION.items())
def test_auto_equals_full_exploration_on_small_catalogue(name, setting):
    env = make_catalogue_env(arm_count=8, horizon=2000)
    assert np.array_equal(gg.run(env, name).actions, gg.run(env, f"{name}:{setting}").actions)


@pytest.mark.parametrize(("name", "setting"), FULL_EXPLORATION.items())
def test_auto_beats_full_exploration_on_large_catalogue(name, setting):
    env = make_catalogue_env(arm_count=500, horizon=10_000)
    baseline_accuracy = compute_mean_accuracy(env, f"{name}:{setting}", seed_count=3)
    assert compute_mean_accuracy(env, name, seed_count=3) > baseline_accuracy + 0.03


@pytest.mark.parametrize("name", [*FULL_EXPLORATION, "gorthaur-exp3", "gorthaur-target"])
def test_auto_agent_resumes_identically_after_add_arms_and_load(name, tmp_path):
    agent = gg.make_agent(name)
    gg.run(make_catalogue_env(arm_count=40, horizon=1500), agent)
    agent.add_arms(60)
    save(agent, tmp_path / "auto.agent")
    loaded_agent = load(tmp_path / "auto.agent")
    env = make_catalogue_env(arm_count=100, horizon=500)
    expected_actions = gg.run(env, agent, reset=False).actions
    assert np.array_equal(gg.run(env, loaded_agent, reset=False).actions, expected_actions)


@pytest.mark.parametrize("spec", ["linucb:alpha=paper", "lints:v=high", "personal:alpha=Auto"])
def test_exploration_setting_rejects_unknown_keyword(spec):
    with pytest.raises(ValueError, match=r"must be 'auto'.* or a number"):
        gg.make_agent(spec)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "min_accuracy"), [("linucb", 0.55), ("lints", 0.50), ("gorthaur-exp3", 0.45)]
)
def test_default_agent_reaches_min_accuracy_on_movielens(name, min_accuracy):
    assert compute_mean_accuracy(gym.make("MovieLens-v0"), name, seed_count=3) >= min_accuracy


@pytest.mark.real_data
def test_target_matches_informed_policy_on_new_movielens_users():
    # 57% of the held-out users share their context with a known user. The best policy for the
    # known users, computed from all their rewards, therefore scores 0.473 on the held-out ones.
    env = gym.make("MovieLens-v0")
    results = [gg.run(env, "gorthaur-target", seed=seed, holdout=0.2) for seed in range(5)]
    assert np.mean([result.new_user_accuracy for result in results]) >= 0.473 - 0.02


@pytest.mark.real_data
def test_target_with_user_ids_matches_best_arm_on_new_movielens_users():
    env = gym.make("MovieLens-v0", expose_user_id=True)
    results = [gg.run(env, "gorthaur-target", seed=seed, holdout=0.2) for seed in range(10)]
    best_arm_accuracy = env.unwrapped.dataset.rewards.mean(axis=0).max()
    assert np.mean([result.new_user_accuracy for result in results]) >= best_arm_accuracy - 0.02
