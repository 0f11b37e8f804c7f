"""Both loops produce the same trajectory, and the compiled loop never bypasses user code."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import (
    UCB1,
    EpsilonGreedy,
    GorthaurEXP3,
    GorthaurTarget,
    GorthaurWheel,
    LinTS,
    LinUCB,
)
from gorthaur_gym.envs.table import TableEnv
from support import (
    PythonAgentWrapper,
    make_small_dataset,
    make_small_env,
    parametrize_agents,
    parametrize_compiled_agents,
    play_rounds,
)

DRIFTS = [gg.drifts.RewardShift(0.3), gg.drifts.SensorLoss(0.5, until=0.7)]


@parametrize_compiled_agents
@pytest.mark.parametrize(
    ("env_options", "run_options"),
    [
        ({}, {}),
        ({"masked": True, "reward_noise": 0.1, "drifts": DRIFTS}, {"holdout": 0.2}),
        ({"n_arms": 40, "n_features": 3, "horizon": 1200}, {"delay": 7, "drop": 0.3}),
    ],
    ids=["default", "masks-and-drifts", "delayed-feedback"],
)
def test_compiled_loop_matches_python_loop(make, env_options, run_options):
    compiled_result, python_result = (
        gg.run(make_small_env(**env_options), make(), seed=4, engine=engine, **run_options)
        for engine in ("auto", "step")
    )
    assert (compiled_result.engine, python_result.engine) == ("compiled", "step")
    assert np.array_equal(compiled_result.actions, python_result.actions)
    assert np.array_equal(compiled_result.member_by_round, python_result.member_by_round)
    assert compiled_result.summary() | {"engine": "step"} == python_result.summary()


@parametrize_agents
def test_run_matches_manual_loop(make):
    env, agent = make_small_env(masked=True), make()
    agent.reset(gg.Problem.of(env), seed=4)
    actions = play_rounds(agent, env, *env.reset(seed=4), 300)[0]
    assert actions == gg.run(env, make(), seed=4).actions.tolist()


@pytest.mark.parametrize("portfolio", [GorthaurEXP3, GorthaurWheel, GorthaurTarget])
@pytest.mark.parametrize("share_rewards", [True, False])
def test_python_member_matches_compiled_member(portfolio, share_rewards):
    settings = {"diversity": 0.9} if portfolio is GorthaurTarget else {}
    # A stack grades LinTS by its `predict` kernel, which the wrapper hides.
    member_class = EpsilonGreedy if portfolio is GorthaurTarget else LinTS
    compiled, mixed = (
        gg.run(
            make_small_env(masked=True),
            portfolio(members=[UCB1(), member], share_rewards=share_rewards, **settings),
        )
        for member in (member_class(), PythonAgentWrapper(member_class()))
    )
    assert (compiled.engine, mixed.engine) == ("compiled", "step")
    assert np.array_equal(compiled.actions, mixed.actions)


class FirstArmAgent(LinUCB):
    def act(self, context, mask=None):
        return 0


class ZeroRewardEnv(TableEnv):
    def step(self, action):
        context, _, *rest = super().step(action)
        return context, 0.0, *rest


def test_run_calls_wrapper():
    env = gym.wrappers.TransformReward(make_small_env(), lambda reward: 0.25)
    assert gg.run(env, "linucb").accuracy == 0.25


def test_run_calls_overridden_step():
    assert gg.run(ZeroRewardEnv(make_small_dataset(), horizon=50), "linucb").accuracy == 0


@pytest.mark.parametrize(
    "wrap",
    [
        lambda agent: agent,
        lambda agent: GorthaurEXP3([agent]),
        lambda agent: GorthaurWheel([GorthaurEXP3([agent])]),
    ],
)
def test_run_calls_overridden_act(wrap):
    assert not gg.run(make_small_env(), wrap(FirstArmAgent())).actions.any()


def test_run_calls_patched_instance_method():
    agent, calls = LinUCB(), []
    agent.observe = lambda *arguments: calls.append(arguments)
    gg.run(make_small_env(), agent)
    assert len(calls) == 300


def test_compiled_engine_reports_fallback_reason():
    with pytest.raises(ValueError, match="overrides a method"):
        gg.run(make_small_env(), FirstArmAgent(), engine="compiled")
