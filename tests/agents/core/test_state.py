"""The state contract: logical state, member ownership, settings and cancelled decisions."""

import copy
import dataclasses

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import (
    EXP4P,
    LEE,
    UCB1,
    GorthaurEXP3,
    GorthaurTarget,
    GorthaurWheel,
    LinTS,
    LinUCB,
    Personal,
    load,
    save,
)
from gorthaur_gym.core.capabilities import Capabilities, get_capabilities
from gorthaur_gym.offline.evaluation import run_rejection_sampling
from gorthaur_gym.offline.log import Log
from saved_agent_cases import MOSS, GreedyPythonAgent
from support import PythonAgentWrapper, make_small_env, parametrize_agents

CONTEXT = [1, 0, 1, 0, 0, 1]


def train(agent, **shape):
    gg.run(make_small_env(**shape), agent, seed=3)
    return agent


def play_on(agent):
    return gg.run(make_small_env(), agent, seed=1, reset=False).actions.tolist()


@parametrize_agents
def test_set_state_reproduces_agent(make):
    source, target = train(make()), train(make(), seed=9)
    decision = source.decide(CONTEXT)
    state = source.get_state()
    target.set_state(state)
    np.testing.assert_equal(target.get_state(), state)
    for agent in (source, target):
        agent.observe(CONTEXT, decision.action, 1, decision=decision)
    assert play_on(target) == play_on(source)


def test_state_of_linucb_is_its_ridge_solution():
    agent = LinUCB(intercept=False)
    agent.reset(gg.Problem(2, 2))
    agent.fit([[1, 0], [1, 1]], actions=[0, 0], rewards=[1, 0])
    # A = [[3, 1], [1, 2]] and b = [1, 0].
    theta = agent.get_state()["parameters"]["linear"]["model"]["theta"]
    assert theta[0, :2] == pytest.approx([0.4, -0.2])


@pytest.mark.parametrize(
    ("source", "shape", "message"),
    [
        (GorthaurEXP3(["ucb1", "linucb"]), {"n_arms": 4}, r"expected \[6, 5\]"),
        (GorthaurEXP3(["ucb1"]), {}, r"members=\[UCB1\], but"),
        (GorthaurEXP3(["ucb1", "exp3"]), {}, r"members=\[UCB1,EXP3\], but"),
        (GorthaurEXP3(["ucb1", "linucb:ridge=2"]), {}, "ridge=2, but this agent has ridge=1"),
    ],
)
def test_set_state_rejects_mismatch_without_changes(source, shape, message):
    agent = train(GorthaurEXP3(["ucb1", "linucb"]))
    expected_state = agent.get_state()
    with pytest.raises(ValueError, match=message):
        agent.set_state(train(source, seed=9, **shape).get_state())
    np.testing.assert_equal(agent.get_state(), expected_state)


def test_add_arms_keeps_all_histories():
    agent = Personal(trust=0.9, neighbours=False)
    agent.reset(gg.Problem(12, 2), seed=0)
    contexts = np.arange(4096)[:, None] >> np.arange(12) & 1
    agent.fit(contexts, np.zeros(4096, int), np.ones(4096))
    agent.add_arms(8190)
    users = agent.get_state()["parameters"]["histories"]["users"]
    assert len(users["keys"]) == 4096
    assert sorted(users["access_times"]) == list(range(1, 4097))


@pytest.mark.parametrize(
    "reuse",
    [
        lambda members: train(GorthaurWheel(members), n_arms=3),
        lambda members: [train(member, n_arms=3) for member in members],
    ],
)
def test_portfolio_keeps_training_when_members_are_reused(reuse, tmp_path):
    members = [LinUCB(), LinTS(), GreedyPythonAgent(), LEE([UCB1(), MOSS()])]
    portfolio = train(GorthaurEXP3(members))
    assert list(portfolio.members) == members
    expected_actions = play_on(copy.deepcopy(portfolio))
    reuse(members)
    save(portfolio, tmp_path / "a.agent")
    assert play_on(load(tmp_path / "a.agent", allow_pickle=True)) == expected_actions
    assert play_on(portfolio) == expected_actions


@pytest.mark.parametrize("make_agent", [LinUCB, GorthaurTarget, GreedyPythonAgent])
def test_loaded_agent_starts_from_its_training(make_agent, tmp_path):
    path = tmp_path / "shop.agent"
    save(train(make_agent()), path)
    agent = load(path, allow_pickle=True)
    expected_scores = agent.scores(CONTEXT)
    result = gg.run(make_small_env(), agent, holdout=0.2)
    from_file = gg.run(make_small_env(), gg.make_agent(str(path), allow_pickle=True), holdout=0.2)
    assert result.actions.tolist() == from_file.actions.tolist()
    assert result.new_user_accuracy is None
    portfolio = GorthaurEXP3([agent])
    portfolio.reset(gg.Problem(6, 5))
    assert np.array_equal(portfolio.scores(CONTEXT), expected_scores)
    assert np.array_equal(agent.scores(CONTEXT), expected_scores)


def test_assigning_setting_after_reset_raises():
    agent = LinUCB()
    agent.alpha = 2
    train(agent)
    with pytest.raises(AttributeError, match="cannot set alpha after reset"):
        agent.alpha = 0
    assert agent.name == "linucb:alpha=2"
    assert dataclasses.replace(agent, alpha=0).name == "linucb:alpha=0"


def test_mutating_list_argument_after_reset_has_no_effect():
    experts = [[0], [1]]
    agent = train(EXP4P(experts))
    experts[0][0] = 4
    assert agent.name == "exp4p:experts=[[0],[1]]"


@pytest.mark.parametrize("members", [["personal"], ["lints", PythonAgentWrapper(LinUCB())]])
def test_replay_counts_only_accepted_decisions(members):
    rng = np.random.default_rng(0)
    columns = rng.integers(10, size=5000), rng.integers(2, size=5000), np.full(5000, 0.1)
    log = Log(rng.integers(2, size=(5000, 3)), *columns, n_arms=10)
    agent = GorthaurTarget(0.8, members)
    agent.reset(log.build_problem(500), seed=0)
    _, accepted = run_rejection_sampling(agent, log, rng)
    parameters = agent._get_local_state()["parameters"]
    assert 400 < len(accepted) < 600
    assert parameters["controller"]["pull_counts"].tolist() == np.bincount(accepted).tolist()
    assert parameters["selector"]["round_count"] == len(accepted)


def test_withdraw_restores_penalties_once():
    agent = train(GorthaurTarget(0.9))
    expected_prices = agent.prices
    agent.act(CONTEXT)
    assert not np.array_equal(agent.prices, expected_prices)
    for _ in range(2):
        agent.withdraw()
        assert np.array_equal(agent.prices, expected_prices)


def test_decision_of_overridden_act_accepts_its_reward():
    class ShiftedUCB1(UCB1):
        def act(self, context, mask=None):
            return (super().act(context, mask) + 1) % 5

    agent = train(ShiftedUCB1())
    decision = agent.decide(CONTEXT)
    agent.observe(CONTEXT, decision.action, 1, decision=decision)
    assert decision.probability is None
    assert agent.get_state()["parameters"]["round_count"] == 301


def test_capabilities_are_declared_or_inferred():
    class DeclaringAgent(GreedyPythonAgent):
        capabilities = Capabilities(learns_from_others=False)

    assert get_capabilities(DeclaringAgent()) == Capabilities(learns_from_others=False)
    assert get_capabilities(GreedyPythonAgent()) == Capabilities(has_scores=True)
    assert get_capabilities(GorthaurEXP3()).is_compiled
    assert not get_capabilities(GorthaurEXP3([GreedyPythonAgent()])).is_compiled
