import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents.bandits.exp4p import EXP4P
from support import make_small_env

RULES = [[2], [0, 1, 0], [1, 2, 2, 0, 1]]


def advise_mixture(context):
    return [0.5, 0.5, 0] if context[0] else [0.1, 0.2, 0.7]


def compute_advice(context):
    arms = [2, 1 if context[0] else 0, 2 if context[1] else 0 if context[2] else 1]
    return np.array([np.full(3, 1 / 3), advise_mixture(context), *np.eye(3)[arms]])


@pytest.mark.parametrize("horizon", [300, None])
def test_exp4p_matches_published_algorithm(horizon):
    agent, rng, weights = (
        EXP4P([*RULES, advise_mixture], delta=0.1),
        np.random.default_rng(0),
        np.ones(5),
    )
    agent.reset(gg.Problem(3, 3, horizon), seed=0)
    for round_number in range(1, 301):
        context, horizon_estimate = rng.integers(2, size=3), horizon or round_number
        advice, min_probability = (
            compute_advice(context),
            min(np.sqrt(np.log(5) / (3 * horizon_estimate)), 1 / 3),
        )
        probabilities = (
            1 - 3 * min_probability
        ) * weights @ advice / weights.sum() + min_probability
        assert agent.probabilities(context) == pytest.approx(probabilities)

        action = agent.act(context) if round_number % 3 else int(rng.integers(3))
        reward = rng.random() * (action == context[0])
        agent.observe(context, action, reward)
        gains, variances = (
            advice[:, action] * reward / probabilities[action],
            advice @ (1 / probabilities),
        )
        bonus = np.sqrt(np.log(5 / 0.1) / (3 * horizon_estimate))
        weights *= np.exp(min_probability / 2 * (gains + bonus * variances))


def test_exp4p_ignores_advice_for_masked_arm():
    agent = EXP4P([[0], [1]])
    agent.reset(gg.Problem(1, 3, horizon=100), seed=0)
    min_probability = np.sqrt(np.log(3) / 300)
    expected = (1 - 2 * min_probability) * np.array([0, 0.8, 0.2]) + [
        0,
        min_probability,
        min_probability,
    ]
    assert agent.probabilities([1], mask=[0, 1, 1]) == pytest.approx(expected)


def test_exp4p_sampled_rules_use_context():
    assert gg.run("Control-v0", EXP4P()).accuracy > 0.4  # any constant policy has accuracy 0.25


def test_exp4p_callable_expert_matches_equivalent_rule():
    by_rule = gg.run(make_small_env(masked=True), EXP4P([[0, 1, 2]]))
    by_function = gg.run(
        make_small_env(masked=True), EXP4P([lambda context: 1 if context[0] else 2])
    )
    assert (by_rule.engine, by_function.engine) == ("compiled", "step")
    assert by_rule.actions.tolist() == by_function.actions.tolist()


@pytest.mark.parametrize("experts", [0, [], "all", [[0, 1]], [[-1]], [[0.5]], [[3]], [[2, 0, 0]]])
def test_exp4p_rejects_invalid_experts(experts):
    with pytest.raises(ValueError, match="expert"):
        EXP4P(experts).reset(gg.Problem(2, 3))


@pytest.mark.parametrize("advice", [[0.5, 0.6], [1.5, -0.5], [1], [np.nan, 1], 2])
def test_exp4p_rejects_invalid_advice(advice):
    agent = EXP4P([lambda context: advice])
    agent.reset(gg.Problem(1, 2))
    with pytest.raises(ValueError, match="must"):
        agent.act([1])
