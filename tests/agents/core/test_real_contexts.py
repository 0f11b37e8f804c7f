"""Real-valued contexts in the compiled agents."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import GorthaurEXP3, LinearizedEpsilonGreedy, LinUCB, load, save
from saved_agent_cases import MOSS
from support import COMPILED_AGENTS, PythonAgentWrapper

FEATURE_COUNT, ARM_COUNT, ROW_COUNT = 11, 4, 2000
RNG = np.random.default_rng(0)
CONTEXTS = RNG.normal(size=(ROW_COUNT, FEATURE_COUNT)).astype(np.float32)
LABELS = (CONTEXTS @ RNG.normal(size=(FEATURE_COUNT, ARM_COUNT))).argmax(axis=1)
PROBLEM = gg.Problem(FEATURE_COUNT, ARM_COUNT, context_type="real")
REAL_AGENTS = [cls for cls in COMPILED_AGENTS if cls is not LinearizedEpsilonGreedy]


def make_env(contexts=CONTEXTS, horizon=300):
    dataset = gg.Dataset(contexts, np.eye(ARM_COUNT)[LABELS], simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=horizon)


@pytest.mark.parametrize("intercept", [True, False])
def test_linucb_scores_match_ridge_solution(intercept):
    contexts = CONTEXTS * (RNG.random(CONTEXTS.shape) < 0.7)
    actions, rewards = RNG.integers(ARM_COUNT, size=ROW_COUNT), RNG.random(ROW_COUNT)
    agent = LinUCB(alpha=0.7, ridge=2, intercept=intercept)
    agent.reset(PROBLEM)
    agent.fit(contexts, actions, rewards)
    design = np.c_[contexts, np.full(ROW_COUNT, intercept)].astype(float)
    for arm, score in enumerate(agent.scores(contexts[0])):
        rows, x = design[actions == arm], design[0]
        inverse = np.linalg.inv(2 * np.eye(FEATURE_COUNT + 1) + rows.T @ rows)
        mean = x @ inverse @ rows.T @ rewards[actions == arm]
        assert score == pytest.approx(mean + 0.7 * np.sqrt(x @ inverse @ x), abs=1e-9)


def test_linucb_chooses_highest_score_while_scaling_changes():
    agent = LinUCB(ties="first")
    agent.reset(PROBLEM)
    for row in RNG.integers(40, size=600):  # returning contexts use the cached bounds
        context = CONTEXTS[row] * 1e4
        expected_action = agent.scores(context).argmax()
        assert agent.act(context) == expected_action
        agent.observe(context, int(expected_action), float(expected_action == LABELS[row]))


@pytest.mark.parametrize("name", ["linucb", "lints", "personal"])
@pytest.mark.parametrize(
    ("scale", "offset"), [(np.logspace(-6, 9, FEATURE_COUNT), 0), (1e-3, 0), (1, 1e4), (1, 12)]
)
def test_default_agent_tolerates_badly_scaled_features(name, scale, offset):
    baseline, scaled = (
        gg.run(make_env(contexts, horizon=3000), name).accuracy
        for contexts in (CONTEXTS, CONTEXTS * scale + offset)
    )
    assert baseline > 0.8
    assert scaled > baseline - 0.07


@pytest.mark.parametrize("agent_class", REAL_AGENTS, ids=lambda cls: cls.kind)
def test_loops_agree_and_saved_agent_resumes(agent_class, tmp_path):
    env, agent = make_env(CONTEXTS * 100), agent_class()
    step, compiled = (gg.run(env, agent, engine=engine, delay=3) for engine in ("step", "compiled"))
    assert np.array_equal(step.actions, compiled.actions)
    save(agent, tmp_path / "real.agent")
    runs = [gg.run(env, a, seed=1, reset=False) for a in (agent, load(tmp_path / "real.agent"))]
    assert np.array_equal(runs[0].actions, runs[1].actions)


def test_python_member_receives_real_contexts():
    portfolios = GorthaurEXP3([LinUCB()]), GorthaurEXP3([PythonAgentWrapper(LinUCB())])
    compiled, mixed = (gg.run(make_env(), portfolio).actions for portfolio in portfolios)
    assert np.array_equal(compiled, mixed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("values", "message"),
    [([np.nan] * 11, "finite"), ([0] * 10 + [np.inf], "finite"), ([0.5] * 10, "shape")],
)
def test_invalid_context_raises_without_changes(values, message, dtype):
    agent, context = GorthaurEXP3(), np.array(values, dtype)
    gg.run(make_env(), agent)
    expected_state = agent.get_state()
    with pytest.raises(ValueError, match=message):
        agent.act(context)
    with pytest.raises(ValueError, match=message):
        agent.observe(context, 0, 1)
    with pytest.raises(ValueError, match=message):
        agent.fit([CONTEXTS[0][: len(context)], context], [0, 0], [1, 1])
    np.testing.assert_equal(agent.get_state(), expected_state)


def test_binary_problem_rejects_real_context():
    agent = LinUCB()
    agent.reset(gg.Problem(2, 2))
    with pytest.raises(ValueError, match="only 0 and 1"):
        agent.act(np.array([0.5, 1], np.float32))


@pytest.mark.parametrize("agent", [LinearizedEpsilonGreedy(), MOSS(), GorthaurEXP3([MOSS()])])
def test_binary_only_agent_raises_at_reset(agent):
    with pytest.raises(ValueError, match="needs binary contexts"):
        agent.reset(PROBLEM)
