"""NeighborUCB learns non-linear rewards, forgets, and finds the features that matter."""

import math

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import NeighborUCB


def make_stream(contexts, labels):
    rewards, times = np.eye(2)[labels.astype(int)], np.arange(len(labels))
    dataset = gg.Dataset(contexts, rewards, timestamps=times, simulated=True)
    return gym.make("Table-v0", dataset=dataset, arrival_order="time")


def test_first_success_gives_hand_computed_scores():
    agent = NeighborUCB(alpha=0)
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.observe([1], 0, 1)
    # The first update sees only the intercept, with variance 0.03, error 1/2 and curvature 1/4.
    intercept = 0.03 * 0.5 / (1 + 0.25 * 0.03)
    logits = np.array([0.65 * math.log(1.15 / 0.15), 0]) + intercept
    assert agent.scores([1]) == pytest.approx(1 / (1 + np.exp(-logits)))


def test_agent_recovers_when_non_linear_rule_reverses():
    contexts = np.random.default_rng(0).normal(size=(3000, 2))
    labels = (np.hypot(*contexts.T) > 1.2) ^ (np.arange(3000) >= 2000)
    rewards = gg.run(make_stream(contexts, labels), NeighborUCB()).rewards
    assert rewards[1500:2000].mean() > 0.92
    assert rewards[2500:].mean() > 0.8


def test_metric_learning_ignores_irrelevant_features():
    contexts = np.random.default_rng(0).normal(size=(3000, 12))
    env = make_stream(contexts, contexts[:, 0] * contexts[:, 1] > 0)
    learned, fixed = (gg.run(env, NeighborUCB(learning_rate=rate)).accuracy for rate in (0.1, 0))
    assert learned > fixed + 0.1


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-60, 0), (2.0**60, 0), (1, 1000)])
def test_units_of_a_feature_do_not_matter(scale, offset):
    contexts = np.random.default_rng(0).normal(size=(1000, 2))
    labels = np.hypot(*contexts.T) > 1.2
    expected = gg.run(make_stream(contexts, labels), NeighborUCB()).accuracy
    env = make_stream(contexts * [scale, 1] + [offset, 0], labels)
    assert gg.run(env, NeighborUCB()).accuracy == pytest.approx(expected, abs=0.02)


def test_observation_beyond_memory_is_forgotten():
    agent = NeighborUCB(memory=8)
    agent.reset(gg.Problem(1, 3), seed=0)
    agent.fit([[1]] * 8, [0] + [2] * 7, [1] + [0] * 7)
    assert agent.scores([1])[0] > agent.scores([1])[1]
    agent.observe([1], 2, 0)
    assert agent.scores([1])[0] == agent.scores([1])[1]
