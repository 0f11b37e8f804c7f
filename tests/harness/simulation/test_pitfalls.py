"""Regression tests of every agent for defects reported in other bandit libraries."""

import copy
import random

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import EXP3, UCB1, LinTS, LinUCB, RandomAgent, SWLinUCB, ThompsonSampling
from support import make_small_env, parametrize_agents

CONTEXT = [1, 0, 1, 0, 0, 1]
INVALID_CONTEXTS = [
    *([value, 0, 0, 0, 0, 0] for value in (np.nan, np.inf, 2, -1, 0.5, 257, "1")),
    *(np.array(value, np.int8) for value in ([2] * 6, [-1] * 6, [1] * 5, [1] * 7, [[1] * 6])),
    None,
]
INVALID_MASKS = [
    [0] * 5,
    [1] * 4,
    np.zeros(5, np.int8),
    np.full(5, 2, np.int8),
    np.ones(6, np.int8),
]


def make_reset_agent(make):
    agent = make()
    agent.reset(gg.Problem(6, 5, 300), seed=0)
    return agent


def have_equal_continuations(*agents):
    runs = [gg.run(make_small_env(), agent, reset=False).actions for agent in agents]
    return np.array_equal(*runs)


def test_exp3_does_not_overflow():
    dataset = gg.Dataset([[1]], [[0.8, 0.2, 0.2, 0.2, 0.2]], simulated=True)
    agent = EXP3(gamma=0.5)
    gg.run(gym.make("Table-v0", dataset=dataset), agent, horizon=10**6)
    assert np.isfinite(agent.state.weights.values).all()
    assert agent.probabilities([1]) == pytest.approx([0.6, 0.1, 0.1, 0.1, 0.1])
    assert agent.probabilities([1], mask=[0, 1, 1, 0, 0]).sum() == pytest.approx(1)


@parametrize_agents
def test_observe_learns_without_prior_action(make):
    agent = make_reset_agent(make)
    for _ in range(60):
        for arm in range(5):
            agent.observe(CONTEXT, arm, arm == 3)
    scores = agent.scores(CONTEXT)
    assert scores.argmax() == 3 or (make is RandomAgent and np.ptp(scores) == 0)


@parametrize_agents
def test_tied_estimates_give_finite_scores_and_valid_probabilities(make):
    agent = make_reset_agent(make)
    for _ in range(3):
        assert np.isfinite(agent.scores(CONTEXT)).all()
        for mask in (None, [0, 1, 1, 0, 1]):
            try:
                probabilities = agent.probabilities(CONTEXT, mask)
            except NotImplementedError:
                continue
            assert probabilities.min() >= 0
            assert probabilities @ (mask or [1] * 5) == pytest.approx(1) == probabilities.sum()
        agent.observe(CONTEXT, agent.act(CONTEXT), 0)


@parametrize_agents
def test_agent_rejects_invalid_input_without_state_change(make):
    agent, reference_agent = make_reset_agent(make), make_reset_agent(make)
    agent.act(CONTEXT)
    reference_agent.act(CONTEXT)
    calls = [
        *((agent.act, context) for context in INVALID_CONTEXTS),
        *((agent.scores, context) for context in INVALID_CONTEXTS),
        *((agent.observe, context, 0, 1) for context in INVALID_CONTEXTS),
        *((agent.act, CONTEXT, mask) for mask in INVALID_MASKS),
        *((agent.observe, CONTEXT, action, 1) for action in (-1, 5, 1.5, None)),
        *(
            (agent.observe, CONTEXT, 0, reward)
            for reward in (np.nan, np.inf, -0.1, 1.1, "1", None, [1, 1])
        ),
    ]
    for method, *arguments in calls:
        with pytest.raises(ValueError, match=r"context|mask|action|reward"):
            method(*arguments)
    assert have_equal_continuations(agent, reference_agent)


@parametrize_agents
def test_scores_accepts_array_like_context(make):
    strided = np.repeat(np.array(CONTEXT, np.int8), 2)[::2]
    contexts = [tuple(CONTEXT), np.array(CONTEXT, bool), np.array(CONTEXT, np.float32), strided]
    agent = make()
    gg.run(make_small_env(), agent)
    for context in contexts:
        assert np.array_equal(agent.scores(context), agent.scores(CONTEXT))


@parametrize_agents
def test_scores_and_probabilities_have_no_side_effects(make):
    agent = make()
    gg.run(make_small_env(), agent)
    reference_agent = copy.deepcopy(agent)
    for method in (agent.scores, agent.probabilities):
        try:
            assert np.array_equal(method(CONTEXT), method(CONTEXT))
        except NotImplementedError:
            assert method == agent.probabilities
    assert have_equal_continuations(agent, reference_agent)


@parametrize_agents
def test_run_is_deterministic_and_preserves_global_rng_state(make):
    initial_states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    agent = make()
    first, other, repeated = (
        gg.run(make_small_env(), agent, seed=seed).actions for seed in (1, 2, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert initial_states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


@parametrize_agents
def test_act_before_reset_raises(make):
    with pytest.raises(RuntimeError, match="call reset"):
        make().act(CONTEXT)


@pytest.mark.parametrize("make", [LinUCB, SWLinUCB, LinTS])
@pytest.mark.parametrize("ridge", [0, -1, np.nan, "1"])
def test_linear_agent_rejects_non_positive_ridge(make, ridge):
    with pytest.raises(ValueError, match="ridge"):
        make(ridge=ridge)


def test_ucb1_scores_match_formula():
    agent = make_reset_agent(UCB1).fit([CONTEXT] * 7, [0, 1, 2, 3, 4, 0, 0], [1, 0, 1, 0, 0, 0, 1])
    expected = np.array([2 / 3, 0, 1, 0, 0]) + np.sqrt(2 * np.log(7) / np.array([3, 1, 1, 1, 1]))
    assert agent.scores(CONTEXT) == pytest.approx(expected)


@pytest.mark.parametrize("counts", [(0, 0, 0, 0), (2, 0, 0, 5), (40, 60, 450, 550), (0, 30, 1, 90)])
def test_thompson_sampling_samples_beta_posteriors(counts):
    agent = ThompsonSampling()
    agent.reset(gg.Problem(1, 2), seed=0)
    actions, rewards = np.repeat([0, 0, 1, 1], counts), np.repeat([1, 0, 1, 0], counts)
    agent.fit(np.ones((len(actions), 1)), actions, rewards)
    shapes = 1 + np.reshape(counts, (2, 2)).T
    expected = np.random.default_rng(1).beta(*shapes, (200_000, 2)).argmax(axis=1).mean()
    assert np.mean([agent.act([1]) for _ in range(20_000)]) == pytest.approx(expected, abs=0.012)
