"""Both loops under the interactive protocols."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import UCB1, GorthaurEXP3, LinUCB, RandomAgent
from protocol_support import (
    ALL_OPTIONS,
    COMBINATIONS,
    decode_row,
    make_env,
    parametrize_combinations,
)
from support import PythonAgentWrapper, parametrize_compiled_agents

parametrize_feedback = pytest.mark.parametrize(
    "feedback", [{}, {"delay": 3, "drop": 0.3}], ids=["immediate", "delayed"]
)


class RecordingAgent:
    """Plays the available arm at `index`, and records its feedback and the episodes' ends."""

    def __init__(self, index=0):
        self.index = index

    def reset(self, problem, seed=None):
        self.problem, self.feedback, self.terminations = problem, [], []

    def act(self, context, mask=None):
        return np.flatnonzero(mask)[self.index]

    def observe(self, context, action, reward):
        self.feedback.append((context, action, reward))

    def end_episode(self, terminated):
        self.terminations.append(terminated)


def assert_same_results(result, expected):
    for name in ("actions", "rewards", "member_by_round"):
        assert np.array_equal(getattr(result, name), getattr(expected, name)), name


def assert_same_loops(env, make, **options):
    engines = "compiled", "step"
    assert_same_results(*(gg.run(env, make(), seed=2, engine=each, **options) for each in engines))


@parametrize_combinations
@parametrize_feedback
def test_loops_match_for_agent_and_portfolio(options, feedback):
    env = make_env(**options)
    assert_same_loops(env, LinUCB, **feedback)
    assert_same_loops(env, lambda: GorthaurEXP3([LinUCB(), UCB1(), RandomAgent()]), **feedback)


@parametrize_combinations
@parametrize_feedback
def test_three_method_agent_matches_compiled_loop(options, feedback):
    env = make_env(**options | {"expose_user_id": False, "warm_start_fraction": 0})
    expected = gg.run(env, UCB1(), engine="compiled", **feedback)
    assert_same_results(gg.run(env, PythonAgentWrapper(UCB1()), **feedback), expected)


@parametrize_compiled_agents
def test_loops_match_for_every_agent(make):
    assert_same_loops(make_env(**ALL_OPTIONS | {"fatigue": None}), make, delay=2)


def test_loops_match_across_blocks():
    assert_same_loops(make_env(**COMBINATIONS["cascade"], horizon=800), UCB1, delay=5, drop=0.2)


def test_portfolio_credits_each_slot_to_its_member():
    members = [RecordingAgent(0), RecordingAgent(-1)]
    dataset = gg.Dataset(None, [[0, 0, 0, 1, 1, 1]])
    env = gym.make("Table-v0", dataset=dataset, slate_size=3, horizon=200)
    result = gg.run(env, GorthaurEXP3(members))
    member_indices = np.ravel(result.member_by_round)
    assert np.array_equal(member_indices, np.ravel(result.actions) >= 3)
    assert 0.6 < member_indices[-300:].mean() < 1


def test_agent_observes_warm_start_and_examined_slots_only():
    env = make_env(slate_size=3, click_model="cascade", warm_start_fraction=0.5)
    gg.run(env, agent := RecordingAgent())
    warm_start, online = agent.feedback[:160], agent.feedback[160:]
    warm_rows = {decode_row(context) for context, _, _ in warm_start}
    rows = env.source.state.rows
    assert len(warm_rows) == 20
    assert warm_rows.isdisjoint(rows)
    rewards = env.dataset.rewards
    expected = [
        (row, arm, rewards[row, arm])
        for row in rows
        for arm in range(3)
        if not rewards[row, :arm].any()
    ]
    assert [(decode_row(context), arm, reward) for context, arm, reward in online] == expected


def test_end_episode_reports_whether_user_left():
    dataset = gg.Dataset(None, [[1]], arm_categories=[[1]])
    env = gym.make("Table-v0", dataset=dataset, episode_length=5, fatigue="4,1", horizon=8)
    gg.run(env, agent := RecordingAgent())
    assert agent.terminations == [True, True, False]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_step_limit_caps_episodes_instead_of_run(is_wrapped):
    options = {"episode_length": 9, "arrival_order": "shuffle", "horizon": 1000}
    env = make_env(**options, max_episode_steps=None if is_wrapped else 2)
    env = gym.wrappers.TimeLimit(env, 2) if is_wrapped else env
    gg.run(env, agent := RecordingAgent())
    assert (agent.problem.episode_length, agent.problem.horizon) == (2, 80)
    assert sorted(decode_row(each[0]) for each in agent.feedback) == sorted([*range(40)] * 2)


def test_monitor_records_each_user():
    monitor = pytest.importorskip("stable_baselines3.common.monitor")
    env = monitor.Monitor(make_env(episode_length=4, horizon=10))
    result = gg.run(env, "ucb1")
    assert env.get_episode_lengths() == [4, 4, 2]
    assert sum(env.get_episode_rewards()) == result.rewards.sum()


@pytest.mark.parametrize("engine", ["compiled", "step"])
def test_delay_beyond_pending_decision_limit_raises(engine):
    with pytest.raises(ValueError, match="delay=20000 with slate_size=3"):
        gg.run(make_env(slate_size=3), "ucb1", delay=20_000, engine=engine)
