"""A warm start trains the compiled agents, without acting as rounds of the run."""

import copy

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import (
    EXP3,
    EXP4P,
    EpsilonBeginning,
    ForgettingLinUCB,
    ForgettingThompsonSampling,
    HybridLinUCB,
    LinUCB,
    Personal,
    SWLinUCB,
)
from gorthaur_gym.core.warm_start import WarmStartData


def reset_with_warm_start(agent, rewards, user_ids=None, horizon=100):
    rewards = np.asarray(rewards, float)
    data = WarmStartData(np.ones((len(rewards), 1), np.int8), rewards, user_ids=user_ids)
    agent.reset(gg.Problem(1, rewards.shape[1], horizon, warm_start_data=data), seed=0)
    return agent


def test_exp3_weights_warm_start_uniformly():
    agent = reset_with_warm_start(EXP3(gamma=0.1), [[1, 0.5, 0]] * 20)
    weights = np.exp(0.1 * np.array([20, 10, 0]))
    assert agent.probabilities([1]) == pytest.approx(0.9 * weights / weights.sum() + 0.1 / 3)


@pytest.mark.parametrize("second_expert", [[1], lambda context: 1])
def test_exp4p_weights_warm_start_uniformly(second_expert):
    agent = reset_with_warm_start(EXP4P([[0], second_expert]), [[1, 0]] * 10)
    minimum = np.sqrt(np.log(3) / (2 * 100))
    uniform, first, second = np.exp(minimum * np.array([5, 10, 0]))
    fraction = (first + uniform / 2) / (uniform + first + second)
    assert agent.probabilities([1])[0] == pytest.approx((1 - 2 * minimum) * fraction + minimum)


@pytest.mark.parametrize(("row_count", "expected"), [(4, [0.5, 0.5]), (5, [1, 0])])
def test_epsilon_beginning_counts_warm_start_as_exploration(row_count, expected):
    agent = reset_with_warm_start(EpsilonBeginning(epsilon=0.1), [[1, 0]] * row_count)
    assert agent.probabilities([1]).tolist() == expected


def test_forgetting_thompson_discounts_only_after_warm_start():
    agent = reset_with_warm_start(ForgettingThompsonSampling(half_life=1), [[1, 0]] * 8)
    assert agent.scores([1]) == pytest.approx([9 / 10, 1 / 10])
    agent.observe([1], 1, 0)
    assert agent.scores([1]) == pytest.approx([5 / 6, 1 / 7])


@pytest.mark.parametrize("agent", [ForgettingLinUCB(fading=0.9, alpha=1), SWLinUCB(1, window=2)])
def test_linucb_variant_equals_linucb_after_warm_start(agent):
    rewards = np.random.default_rng(0).random((1000, 2))
    expected = reset_with_warm_start(LinUCB(alpha=1), rewards).scores([1])
    assert reset_with_warm_start(agent, rewards).scores([1]) == pytest.approx(expected)


def test_hybrid_linucb_limits_warm_start_by_model_size():
    small, large = HybridLinUCB(), HybridLinUCB()
    small.reset(gg.Problem(1, 40))
    large.reset(gg.Problem(31, 40, arm_features=np.eye(40)))
    assert 10_000 < large.max_warm_start_pairs < 20_000 < 10**6 < small.max_warm_start_pairs


def test_personal_keeps_no_history_or_change_point_of_warm_start_users():
    rewards = np.repeat([[1.0]] * 38 + [[0.0]] * 2, 300, axis=1)  # two users resemble a change
    agent = reset_with_warm_start(Personal(), rewards, user_ids=list(range(40)))
    histories = agent.get_state()["parameters"]["histories"]
    assert (len(histories["users"]["keys"]), histories["regime"][0]) == (0, 0)
    assert agent.scores([1], user_id="new").min() > 0.7


def test_personal_looks_ahead_over_horizon_after_warm_start():
    def compute_scores(horizon):
        agent = reset_with_warm_start(Personal(alpha=0), [[0.5, 0.5]] * 500, range(500), horizon)
        agent.observe([1], 0, 1, user_id="new")
        return copy.deepcopy(agent).scores([1], user_id="new")

    # Both horizons are below the count of warm-start pairs.
    assert (compute_scores(500) > compute_scores(2) + 0.02).all()


@pytest.mark.parametrize("arm_count", [3, 40])  # both memory layouts
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("context_type", ["binary", "real"])
def test_linucb_warm_start_equals_observing_each_pair(arm_count, is_masked, context_type):
    rng = np.random.default_rng(0)
    contexts = (
        rng.integers(2, size=(30, 4)) if context_type == "binary" else rng.normal(size=(30, 4))
    )
    rewards, mask = rng.random((30, arm_count)), rng.random((30, arm_count)) < 0.5
    mask[:, 0] = False
    data = WarmStartData(contexts, rewards, mask if is_masked else None)
    agent, reference = LinUCB(alpha=1, ridge=2), LinUCB(alpha=1, ridge=2)
    agent.reset(gg.Problem(4, arm_count, context_type=context_type, warm_start_data=data))
    reference.reset(gg.Problem(4, arm_count, context_type=context_type))
    rows, arms = rng.permutation(np.argwhere(mask | (not is_masked))).T
    reference.fit(contexts[rows], arms, rewards[rows, arms])
    for context in [*contexts[:3]] * 2:
        assert agent.scores(context) == pytest.approx(reference.scores(context))
        assert agent.act(context) == reference.scores(context).argmax()
