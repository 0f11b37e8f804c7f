"""The priors and exploration coefficients of the context-free agents."""

import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import gorthaur_gym as gg
from gorthaur_agents import UCB1, ForgettingThompsonSampling, ThompsonSampling


def test_ucb1_scales_its_bonus_by_alpha():
    agent = UCB1(alpha=0.25)
    agent.reset(gg.Problem(1, 2))
    agent.fit([[1]] * 5, actions=[0, 0, 0, 0, 1], rewards=[1, 1, 1, 0, 0])
    bonus = 0.25 * math.sqrt(2 * math.log(5))
    assert agent.scores([1]) == pytest.approx([0.75 + bonus / 2, bonus])


@pytest.mark.parametrize("agent_class", [ThompsonSampling, ForgettingThompsonSampling])
def test_thompson_samples_from_posterior_of_given_prior(agent_class):
    agent = agent_class(prior_successes=0.5, prior_failures=20)
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.observe([1], action=0, reward=1)
    assert agent.scores([1]) == pytest.approx([1.5 / 21.5, 0.5 / 20.5])
    expected_share = stats.beta(0.5, 20).expect(stats.beta(1.5, 20).cdf)
    share = np.mean([agent.act([1]) for _ in range(10_000)])
    assert share == pytest.approx(expected_share, abs=0.015)


@pytest.mark.parametrize(
    ("agent_class", "settings"),
    [(UCB1, {"alpha": 0.03}), (ThompsonSampling, {"prior_successes": 0.3, "prior_failures": 30})],
)
def test_search_space_has_settings_for_low_click_rates(agent_class, settings):
    rates = np.random.default_rng(0).beta(0.3, 12, (1, 500))
    env = gym.make("Table-v0", dataset=gg.Dataset([[1]], rates, simulated=True), horizon=8000)
    for name, value in settings.items():
        assert agent_class.search_space[name].low < value < agent_class.search_space[name].high
    assert gg.run(env, agent_class(**settings)).accuracy > 2 * gg.run(env, agent_class()).accuracy
