from dataclasses import replace

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import EGGreedy, EpsilonBeginning, EpsilonDecreasing, EpsilonGreedy
from support import make_small_env

parametrize_baselines = pytest.mark.parametrize(
    "agent_class", [EpsilonGreedy, EpsilonBeginning, EpsilonDecreasing, EGGreedy]
)


@pytest.mark.parametrize("per_situation", [False, True])
@pytest.mark.parametrize(
    ("agent", "horizon", "epsilon"),
    [
        (EpsilonGreedy(0.3), None, lambda t: 0.3),
        (EpsilonBeginning(0.25), 200, lambda t: float(t <= 50)),
        (EpsilonBeginning(0.25, assumed_horizon=100), None, lambda t: float(t <= 25)),
        (EpsilonDecreasing(20), None, lambda t: min(1, 20 / t)),
    ],
)
def test_epsilon_agents_match_reference_probabilities(agent, horizon, epsilon, per_situation):
    agent = replace(agent, per_situation=per_situation, borrow=0)
    agent.reset(gg.Problem(1, 4, horizon), seed=0)
    rng, pull_counts, reward_sums = np.random.default_rng(0), np.zeros((2, 4)), np.zeros((2, 4))
    for t in range(1, 201):
        context, mask = t % 2, np.append(rng.integers(2, size=3), 1)
        case = context * per_situation
        means = np.where(mask, reward_sums[case] / pull_counts[case].clip(min=1), -1)
        is_best = np.isclose(means, means.max())
        probabilities = epsilon(t) * mask / mask.sum() + (1 - epsilon(t)) * is_best / is_best.sum()
        decision = agent.decide([context], mask)
        if t > 2:  # both situations now have a case
            assert agent.probabilities([context], mask) == pytest.approx(probabilities)
            assert 0 < decision.probability == pytest.approx(probabilities[decision.action])
        reward = float(rng.random() < 0.5)
        agent.observe([context], decision.action, reward)
        pull_counts[case, decision.action] += 1
        reward_sums[case, decision.action] += reward


def test_eg_greedy_importance_weights_reward():
    agent = EGGreedy([0, 1], rate=0.5, floor=0.2)
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.observe([1], 0, 1)  # matches no decision, so the weights are unchanged
    assert agent.probabilities([1]) == pytest.approx([0.75, 0.25])
    while agent.act([1]) == 0:
        pass
    agent.observe([1], 1, 0.5)  # only ε = 1 can have chosen arm 1
    weight = np.exp(0.5 * 0.5 / 0.5)
    assert agent.probabilities([1])[1] == pytest.approx((0.8 * weight / (1 + weight) + 0.1) / 2)


def test_eg_greedy_converges_to_best_epsilon():
    agent = EGGreedy([0, 1], rate=1, per_situation=True)
    assert gg.run("Control-v0", agent, horizon=100_000).accuracy > 0.95
    assert agent.state.probabilities == pytest.approx([0.975, 0.025])


@parametrize_baselines
def test_per_situation_controls_use_of_context(agent_class):
    pooled, contextual = (
        gg.run("Control-v0", agent_class(per_situation=flag)) for flag in (False, True)
    )
    assert pooled.accuracy == pytest.approx(0.25, abs=0.02)
    assert contextual.accuracy > 0.85


@parametrize_baselines
def test_per_situation_actions_match_across_engines(agent_class):
    agent, env = agent_class(per_situation=True, max_cases=16), make_small_env(masked=True)
    compiled, stepped = (gg.run(env, agent, engine=engine) for engine in ("compiled", "step"))
    assert compiled.actions.tolist() == stepped.actions.tolist()


@pytest.mark.parametrize(
    ("agent_class", "setting", "value"),
    [
        (EpsilonGreedy, "epsilon", 1.5),
        (EpsilonGreedy, "per_situation", "yes"),
        (EpsilonGreedy, "max_cases", 2),
        (EpsilonBeginning, "assumed_horizon", 0),
        (EpsilonDecreasing, "epsilon0", -1),
        (EGGreedy, "epsilons", []),
        (EGGreedy, "epsilons", 0.1),
        (EGGreedy, "epsilons", [0.1, 2]),
        (EGGreedy, "floor", 0),
    ],
)
def test_epsilon_agents_reject_invalid_settings(agent_class, setting, value):
    with pytest.raises(ValueError, match=setting):
        agent_class(**{setting: value})
