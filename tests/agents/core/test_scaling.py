"""Features stay usable after outliers and changes of units."""

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import HybridLinUCB, LinUCB
from gorthaur_agents.core.row_scaling import add_sample, apply_scaler, scale_rows
from gorthaur_agents.core.scaling import FeatureScaler
from gorthaur_gym.core.warm_start import WarmStartData

ROUND_COUNT, TEST_COUNT = 8000, 1000
CONTEXTS = np.random.default_rng(0).normal(size=(ROUND_COUNT, 3))
LABELS = CONTEXTS.argmax(axis=1)  # the largest feature names the arm
# By name: the rounds that are corrupted, and the factor and offset of their first feature.
CORRUPTIONS = {
    "first round": (0, 0, 99999),
    "round 100": (100, 0, 99999),
    "late": (5000, 0, -1e30),
    "repeated": (slice(0, -TEST_COUNT, 50), 0, 99999),
    "stuck sensor": (slice(20, 220), 0, 99999),
    "larger units": (slice(3000, None), 1e-4, 0),
    "smaller units": (slice(3000, None), 1e4, 0),
    "new origin": (slice(3000, None), 1, 1e4),
}


def corrupt_contexts(corruption, scale=1.0):
    rows, factor, offset = CORRUPTIONS[corruption]
    contexts = CONTEXTS.copy()
    contexts[rows, 0] = contexts[rows, 0] * factor + offset
    return (contexts * scale).astype(np.float32)


def play_rounds(agent, contexts):
    """Return the accuracy in the last rounds."""
    rewards = []
    for context, label in zip(contexts, LABELS[-len(contexts) :], strict=True):
        action = agent.act(context)
        rewards.append(float(action == label))
        agent.observe(context, action, rewards[-1])
    return np.mean(rewards[-TEST_COUNT:])


@pytest.mark.parametrize("name", ["linucb", "hybrid-linucb", "kernel-ucb"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("scale", [1, 1e-9, 1e6])
def test_agent_keeps_using_corrupted_feature(name, corruption, scale):
    agent = gg.make_agent(name)
    agent.reset(gg.Problem(3, 3, context_type="real"), seed=0)
    assert play_rounds(agent, corrupt_contexts(corruption, scale)) > 0.95


@pytest.mark.parametrize("corruption", ["first round", "round 100", "repeated"])
def test_warm_start_and_fit_keep_feature_with_outliers(corruption):
    contexts, rewards = corrupt_contexts(corruption), np.eye(3)[LABELS]
    data, arms = WarmStartData(contexts[:3000], rewards[:3000]), np.arange(3000) % 3
    warm_agent, fitted_agent = LinUCB(), LinUCB()
    warm_agent.reset(gg.Problem(3, 3, context_type="real", warm_start_data=data), seed=0)
    fitted_agent.reset(gg.Problem(3, 3, context_type="real"), seed=0)
    fitted_agent.fit(data.contexts, arms, arms == LABELS[:3000])
    for agent in warm_agent, fitted_agent:
        assert play_rounds(agent, contexts[-TEST_COUNT:]) > 0.93  # 0.75 without the feature


@pytest.mark.parametrize("outlier_fraction", [0, 0.01, 0.15])
@pytest.mark.parametrize("is_online", [False, True])
def test_scaled_rows_are_standard_scores_of_inliers(outlier_fraction, is_online):
    is_outlier = np.random.default_rng(1).random(ROUND_COUNT) < outlier_fraction
    matrix = np.where(is_outlier[:, None], 1e12, 500 + 40 * CONTEXTS)
    rows = np.array(scale_rows(matrix, FeatureScaler.create(3) if is_online else None))
    assert np.abs(rows - CONTEXTS)[~is_outlier].mean() < 0.1


def test_sparse_feature_recovers_from_outlier_as_first_value():
    rng = np.random.default_rng(2)
    column = rng.uniform(50, 150, ROUND_COUNT) * (rng.random(ROUND_COUNT) < 0.02)
    scaler = FeatureScaler.create(1)
    for value in [0, 1e9, *column]:
        add_sample(scaler, np.array([value]))
    zero, typical = (apply_scaler(scaler, np.array([value]))[0] for value in (0, 100))
    assert 1 < typical - zero < 3


@pytest.mark.parametrize("noise", [0, 5])
def test_slowly_varying_feature_keeps_its_range(noise):
    scaler = FeatureScaler.create(1)
    for value in 200 + 100 * np.sin(np.arange(ROUND_COUNT) / 600) + noise * CONTEXTS[:, 0]:
        add_sample(scaler, np.array([value]))
    low, high = (apply_scaler(scaler, np.array([value]))[0] for value in (110, 290))
    assert -2.5 < low < -0.7 < 0.7 < high < 2.5


def rank_new_items(agent, old_features, new_features):
    """Train on items whose first half has reward 0. Return the scores of two new ones."""
    arms = np.arange(agent.problem.n_arms)[-len(old_features) :].repeat(20)
    agent.fit(np.ones((len(arms), 1)), arms, arms > arms.mean())
    agent.add_arms(2, arm_features=new_features)
    return agent.scores([1])[-2:]


@pytest.mark.parametrize(("item_count", "outlier_count"), [(12, 1), (200, 1), (200, 20)])
def test_hybrid_keeps_item_feature_with_outliers(item_count, outlier_count):
    prices = np.linspace(1, 9, item_count)[:, None]
    prices[-outlier_count:] = 99999
    agent = HybridLinUCB(alpha=0, ridge=1)
    agent.reset(gg.Problem(1, item_count, arm_features=prices))
    cheap_score, expensive_score = rank_new_items(agent, prices, [[2], [8]])
    assert expensive_score > cheap_score + 0.3


@pytest.mark.parametrize(("factor", "offset"), [(1e3, 0), (1e-3, 0), (1, 500)])
def test_hybrid_follows_item_feature_into_new_units(factor, offset):
    prices = np.linspace(1, 9, 100)[:, None]
    agent = HybridLinUCB(alpha=0, ridge=1)
    agent.reset(gg.Problem(1, 100, arm_features=prices))
    agent.add_arms(100, arm_features=prices * factor + offset)
    agent.retire_arms(range(100))
    new_prices = np.array([[2], [8]]) * factor + offset
    cheap_score, expensive_score = rank_new_items(agent, prices, new_prices)
    assert expensive_score > cheap_score + 0.3
