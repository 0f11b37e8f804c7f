"""MixedEffectsUCB's posterior, and its search of a large catalogue."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import gorthaur_gym as gg
from gorthaur_agents import MixedEffectsUCB


@pytest.mark.parametrize("reward", [0, 1])
def test_first_update_matches_numerical_posterior(reward):
    agent = MixedEffectsUCB()
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.observe([0], 0, reward)
    effects = np.linspace(-4, 4, 4001)
    # The noise, the intercept and the user's effect have the variances 1, 1 and 0.2.
    weights = norm.pdf(effects, scale=0.4) * norm.cdf((2 * reward - 1) * effects / 2.2**0.5)
    mean = np.average(effects, weights=weights)
    stored = agent.get_state()["parameters"]["item_effects"]
    assert stored["means"] == pytest.approx([mean, 0])
    variance = np.average((effects - mean) ** 2, weights=weights)
    assert stored["variances"] == pytest.approx([variance, 0.16])


def test_click_of_selective_user_counts_for_more():
    agent = MixedEffectsUCB(alpha=0)
    agent.reset(gg.Problem(1, 42), seed=0)
    agent.fit([[0]] * 40, range(2, 42), [0, 1] * 20, user_ids=["selective", "eager"] * 20)
    agent.fit([[0]] * 2, [0, 1], [1, 1], user_ids=["selective", "eager"])
    scores = agent.scores([0], user_id="new")
    assert scores[0] > scores[1]


def test_agent_beats_most_popular_where_few_of_many_items_are_good():
    rates = np.where(np.arange(1000) % 50, 0.02, 0.4)
    env = gym.make("Table-v0", dataset=gg.Dataset(None, [rates], simulated=True), slate_size=5)
    mixed, popular = (
        np.mean([gg.run(env, name, horizon=400, seed=seed).accuracy for seed in range(3)])
        for name in ("mixed-effects-ucb", "most-popular")
    )
    assert mixed > 1.3 * popular
