"""`SlateScores` and the trees make the same choices as a scan of all scores."""

import copy

import numpy as np
import pytest

import gorthaur_gym as gg

pytestmark = pytest.mark.kernels
ARM_COUNT = 300


def make_trained_agent(spec, round_count=400):
    rng, agent = np.random.default_rng(0), gg.make_agent(spec)
    features = rng.normal(size=(ARM_COUNT, 3))
    agent.reset(gg.Problem(4, ARM_COUNT, arm_features=features), seed=0)
    for context in rng.integers(2, size=(round_count, 4)):
        action = agent.act(context)
        agent.observe(context, action, float(rng.random() < action / ARM_COUNT / 2))
    return agent


@pytest.mark.parametrize("round_count", [0, 400])
@pytest.mark.parametrize(
    "spec",
    [
        *("linucb", "sw-linucb", "hybrid-linucb", "ucb1", "most-popular", "interactive-cf"),
        *("personal", "gorthaur-exp3:members=[linucb,sw-linucb,ucb1]"),
    ],
)
def test_slate_equals_separate_masked_decisions(spec, round_count):
    agent, rng = make_trained_agent(spec, round_count), np.random.default_rng(1)
    reference = copy.deepcopy(agent)
    for context in rng.integers(2, size=(10, 4)):
        mask = (rng.random(ARM_COUNT) < rng.choice([0.5, 1])).astype(np.int8)
        for decision in agent.decide_slate(context, 20, mask):
            probabilities = reference.probabilities(context, mask)
            assert decision.action == reference.act(context, mask)
            assert decision.probability == pytest.approx(probabilities[decision.action])
            mask[decision.action] = 0


@pytest.mark.parametrize("spec", ["ucb1", "epsilon-greedy", "exp3:gamma=0.5", "linucb"])
def test_decisions_match_probabilities_of_full_scan(spec):
    agent, rng = make_trained_agent(spec, 0), np.random.default_rng(1)
    for round_index in range(4000):
        if round_index % 1000 == 999:
            agent.retire_arms(agent.scores([1, 0, 0, 0]).argsort()[-5:])
            agent.add_arms(5)
        probabilities = agent.probabilities([1, 0, 0, 0])
        decision = agent.decide([1, 0, 0, 0])
        assert abs(decision.probability - probabilities[decision.action]) < 1e-12
        action = decision.action if round_index % 3 else rng.integers(ARM_COUNT)
        agent.observe([1, 0, 0, 0], action, float(rng.random() < action / ARM_COUNT))


@pytest.mark.parametrize("spec", ["ucb1", "epsilon-greedy", "exp3:gamma=0.5"])
def test_tree_draws_same_arms_as_scan(spec):
    agent, masked, rng = gg.make_agent(spec), gg.make_agent(spec), np.random.default_rng(1)
    agent.reset(gg.Problem(1, ARM_COUNT), seed=0)
    masked.reset(gg.Problem(1, ARM_COUNT + 1), seed=0)
    mask = (np.arange(ARM_COUNT + 1) < ARM_COUNT).astype(np.int8)
    for _ in range(3000 if spec != "exp3:gamma=0.5" else 0):
        action, reward = agent.act([1]), float(rng.random() < 0.3)
        assert masked.act([1], mask) == action
        agent.observe([1], action, reward)
        masked.observe([1], action, reward)
    for _ in range(300):  # EXP3's update depends on the arm count, so it is compared untrained
        assert masked.act([1], mask) == agent.act([1])
