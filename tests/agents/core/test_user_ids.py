"""User ids in agents and in both loops."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen, GorthaurEXP3, GorthaurTarget, LinUCB, Personal
from saved_agent_cases import GreedyPythonAgent
from support import parametrize_agents

USERS = [f"user {index}" for index in range(12)]


def make_env(**options):
    """Return a table in which all users have one context, and each likes one of four arms."""
    dataset = gg.Dataset(None, np.tile(np.eye(4), (3, 1)), users=USERS, simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=2000, **options)


class UserRecordingAgent(GreedyPythonAgent):
    uses_user_id = True

    def reset(self, problem, seed=None):
        super().reset(problem, seed)
        self.acted_users, self.observed_users = [], []

    def act(self, context, mask=None, user_id=None):
        self.acted_users.append(user_id)
        return super().act(context, mask)

    def observe(self, context, action, reward, user_id=None):
        self.observed_users.append(user_id)


@pytest.mark.parametrize("agent", ["personal", "gorthaur-target"])
def test_user_ids_separate_users_with_equal_contexts(agent):
    assert gg.run(make_env(), agent).accuracy < 0.35
    step, compiled = (
        gg.run(make_env(expose_user_id=True), agent, engine=engine, delay=2)
        for engine in ("step", "compiled")
    )
    assert compiled.accuracy > 0.95
    assert np.array_equal(step.actions, compiled.actions)


@parametrize_agents
def test_every_method_accepts_user_id(make):
    agent = make()
    agent.reset(gg.Problem(1, 3), seed=0)
    decision = agent.decide([1], user_id="ada")
    with pytest.raises(ValueError, match="another user_id"):
        agent.observe([1], decision.action, 1, decision=decision, user_id="bob")
    agent.observe([1], decision.action, 1, decision=decision, user_id="ada")
    assert agent.act([1], [0, 1, 0], user_id=np.int64(7)) == 1
    assert sorted(agent.recommend([1], 3, user_id=7)) == [0, 1, 2]
    assert agent.scores([1], user_id="ada").shape == (3,)


@pytest.mark.parametrize("user_id", [1.5, True, b"7", [7]])
def test_invalid_user_id_raises(user_id):
    agent = LinUCB()
    agent.reset(gg.Problem(1, 2))
    with pytest.raises(ValueError, match="user_id must be an integer or a string"):
        agent.act([1], user_id=user_id)


def test_history_follows_user_across_contexts():
    agent = Personal()
    agent.reset(gg.Problem(2, 3), seed=0)
    agent.fit([[1, 0]] * 4, [0, 2, 0, 2], [1, 0, 0, 1], user_ids=[7, 7, 8, 8])
    frozen = Frozen(agent)
    assert [frozen.scores([0, 1], user_id=user).argmin() for user in ("7", "8")] == [2, 0]


def test_harness_passes_user_id_only_to_agents_that_declare_it():
    agent, member = UserRecordingAgent(), UserRecordingAgent()
    for candidate in (agent, GorthaurEXP3([member, GreedyPythonAgent()])):
        gg.run(make_env(expose_user_id=True), candidate, delay=5)
    assert set(agent.acted_users) == set(member.acted_users) == set(USERS)
    assert agent.observed_users == member.observed_users == agent.acted_users[:-5]


def test_histories_are_bounded():
    agent = GorthaurTarget(members=[Personal(max_contexts=64)])
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.fit(np.ones((5000, 1)), np.zeros(5000, int), np.ones(5000), user_ids=range(5000))
    assert len(agent.members[0].get_state()["parameters"]["histories"]["users"]["keys"]) == 64
