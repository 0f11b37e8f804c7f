"""Real-valued contexts and user ids in the adapters."""

import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import MABWiserAgent, RiverAgent, SB3Agent, VowpalWabbitAgent, load, save
from gorthaur_agents.adapters.payloads import PayloadRuntime
from gorthaur_gym.compiled.runtime import MATCH_OLDEST
from support import play_rounds

parametrize_adapters = pytest.mark.parametrize(
    "make",
    [
        RiverAgent,
        MABWiserAgent,
        partial(SB3Agent, "DQN", buffer_size=1000),
        partial(SB3Agent, "A2C", n_steps=16),
        pytest.param(VowpalWabbitAgent, marks=pytest.mark.vowpal_wabbit),
    ],
)


def make_badly_scaled_env():
    """The best of two arms follows from a tiny feature; the other features are large noise."""
    scores = np.random.default_rng(0).normal(size=(200, 3))
    contexts = scores * [1e-3, 1e4, 10] + [0, 5e4, 2000]
    dataset = gg.Dataset(contexts, np.eye(2)[(scores[:, 0] > 0) * 1], simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=500)


@parametrize_adapters
def test_default_agent_learns_from_badly_scaled_features(make):
    assert gg.run(make_badly_scaled_env(), make()).rewards[-200:].mean() > 0.85


@parametrize_adapters
def test_saved_agent_keeps_scaler_and_ignores_invalid_input(make, tmp_path):
    env, agent = make_badly_scaled_env(), make()
    agent.reset(gg.Problem.of(env), seed=0)
    play_rounds(agent, env, *env.reset(seed=0), 48)
    save(agent, path := tmp_path / "adapter.agent")
    context = [0, 5e4, 2000]
    for invalid in ([np.nan, 0, 0], [0, np.inf, 0], [1e39, 0, 0], [0.5, 0.5]):
        with pytest.raises(ValueError, match="context must"):
            agent.act(invalid)
        with pytest.raises(ValueError, match="context must"):
            agent.observe(invalid, 0, 1)
    with pytest.raises(ValueError, match="reward must"):
        agent.observe(context, 0, 2)
    with pytest.raises(ValueError, match="user_id must"):
        agent.observe(context, 0, 1, user_id=1.5)
    agents = agent, load(path, allow_pickle=True)
    for candidate in agents:
        candidate.observe(context, candidate.act(context, user_id="ann"), 1, user_id="ann")
    runs = [play_rounds(candidate, env, *env.reset(seed=1), 40)[0] for candidate in agents]
    assert runs[0] == runs[1]
    assert len({pickle.dumps(candidate.get_state()["scaler"]) for candidate in agents}) == 1


def test_mabwiser_keeps_well_scaled_contexts():
    rng, agent = np.random.default_rng(0), MABWiserAgent()
    contexts, rewards = rng.normal(size=(50, 3)), rng.random(50)
    agent.reset(gg.Problem(3, 1, context_type="real"), seed=0)
    for context, reward in zip(contexts, rewards, strict=True):
        agent.observe(context, 0, reward)
    features = np.c_[contexts, np.ones(50)]
    expected = np.linalg.solve(np.eye(4) + features.T @ features, rewards @ features)
    assert agent.learner.mab._imp.arm_to_model[0].beta == pytest.approx(expected, abs=1e-6)


def test_pending_decisions_distinguish_real_contexts():
    runtime = PayloadRuntime(gg.Problem(2, 2, context_type="real"))
    for payload, context in enumerate(np.float32([[0.5, 0], [0.25, 0]])):
        runtime.open_decision(context, 0, payload)
    assert runtime.close_decision(np.float32([0.75, 0]), 0, MATCH_OLDEST) is None
    assert runtime.close_decision(np.float32([0.25, -0.0]), 0, MATCH_OLDEST).payload == 1


def test_delayed_feedback_matches_decision_after_rescaling():
    agent, contexts = SB3Agent("A2C"), np.random.default_rng(0).normal(1e4, 1e3, size=(20, 2))
    agent.reset(gg.Problem(2, 2, context_type="real"), seed=0)
    for context, action in zip(contexts, list(map(agent.act, contexts)), strict=True):
        agent.observe(context, action, 1)
    assert agent.get_state()["feedback_count"] == 20
