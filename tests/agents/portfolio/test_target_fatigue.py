"""Gorthaur-Target learns from terminations how much variety users need."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget

CATEGORIES = np.repeat(np.eye(8), 3, axis=0)
MEAN_REWARDS = np.linspace(0.9, 0.3, 24)


def make_env(categories=CATEGORIES, **options):
    dataset = gg.Dataset([[1]], [MEAN_REWARDS], arm_categories=categories, simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=3000, episode_length=30, **options)


@pytest.mark.parametrize(("window", "max_repeats"), [(4, 1), (2, 0), (8, 2), (5, 0)])
def test_fatigue_rule_is_learned(window, max_repeats):
    env = make_env(fatigue=gg.Fatigue(window, max_repeats))
    agent = GorthaurTarget(members=["thompson-sampling"])
    summary = gg.run(env, agent).summary()
    assert summary["episode_length"] > 25
    # The optimum cycles through the best categories, with `max_repeats + 1` items of each.
    best_rewards = np.repeat(MEAN_REWARDS[::3], max_repeats + 1)[: window + 1]
    assert summary["accuracy"] > best_rewards.mean() - 0.08


def test_fatigue_is_learned_from_slates():
    env = make_env(fatigue=gg.Fatigue(4, 1), slate_size=2)
    assert gg.run(env, GorthaurTarget()).summary()["episode_length"] > 25


def test_fatigue_model_changes_no_action_without_terminations():
    actions = [
        gg.run(make_env(c), GorthaurTarget(0, ["personal"])).actions for c in (CATEGORIES, None)
    ]
    np.testing.assert_array_equal(*actions)


def test_random_terminations_cost_little_reward():
    agent, rng, rewards = GorthaurTarget(members=["ucb1"]), np.random.default_rng(0), []
    agent.reset(gg.Problem(1, 24, arm_categories=CATEGORIES, episode_length=30), seed=0)
    agent.fit([[1]] * 12_000, np.tile(np.arange(24), 500), np.tile(MEAN_REWARDS, 500))
    for _ in range(300):
        length = rng.geometric(0.1)
        for _ in range(min(length, 30)):
            arm = agent.act([1])
            agent.observe([1], arm, MEAN_REWARDS[arm])
            rewards.append(MEAN_REWARDS[arm])
        agent.end_episode(length <= 30)
    assert np.mean(rewards) > 0.85  # alternating two categories gives 0.86 at most
