"""Seeded property tests over all agents, with any small dataset under any drifts."""

import gymnasium as gym
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import gorthaur_gym as gg
from gorthaur_gym.envs import drifts
from support import parametrize_compiled_agents


def assert_finite(state):
    if isinstance(state, dict | list):
        for child in state.values() if isinstance(state, dict) else state:
            assert_finite(child)
    elif isinstance(state, np.ndarray):
        assert np.isfinite(state).all()


@st.composite
def generate_environment(draw):
    row_count, feature_count = draw(st.integers(1, 30)), draw(st.sampled_from([1, 2, 5, 20, 130]))
    arm_count = draw(st.sampled_from([1, 2, 3, 9, 70]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    contexts = rng.random((row_count, feature_count)) < draw(st.sampled_from([0, 0.1, 0.5, 1]))
    rewards = rng.random((row_count, arm_count)) * 2 - draw(st.sampled_from([-1, 0.5, 1.5, 2]))
    action_mask = rng.random((row_count, arm_count)) < 0.4
    action_mask[:, 0] = True
    array_type = draw(st.sampled_from([np.asarray, csr_array]))
    dataset = gg.Dataset(
        contexts,
        array_type(rewards.clip(0, 1)),
        offered=array_type(action_mask) if draw(st.booleans()) else None,
        simulated=True,
    )
    choices = [drifts.SensorLoss(0.2, until=0.6), drifts.RewardNoise(0.5, chance=0.3)]
    if arm_count > 1:
        choices += [drifts.RewardShift(0.2, 0.8), drifts.RewardCycle(0.3, steps=2)]
        choices += [drifts.ArmLife(0.3, until=0.7, arms=[1])]
    if row_count > 1:
        choices.append(drifts.PopulationShift(0.5))
    return gym.make(
        "Table-v0",
        dataset=dataset,
        horizon=draw(st.integers(1, 250)),
        drifts=draw(st.lists(st.sampled_from(choices), max_size=3, unique_by=id)),
        reward_noise=draw(st.sampled_from([0, 0.2, 1])),
    )


@parametrize_compiled_agents
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    env=generate_environment(),
    seed=st.integers(0, 2**40),
    delay=st.sampled_from([0, 0, 1, 30]),
    drop=st.sampled_from([0, 0, 0.5, 1]),
)
def test_run_is_valid_finite_and_identical_across_engines(make, env, seed, delay, drop):
    agent, options = make(), {"seed": seed, "delay": delay, "drop": drop}
    result = gg.run(env, agent, engine="compiled", **options)  # raises for a masked arm
    assert np.array_equal(result.actions, gg.run(env, make(), engine="step", **options).actions)
    assert 0 <= result.actions.min() <= result.actions.max() < env.action_space.n
    assert 0 <= result.accuracy <= 1
    assert -1e-12 <= result.diversity <= 1
    assert 0 <= result.regret <= len(result.actions)
    references = result.references
    assert (
        max(references["uniform"], references["best_arm"])
        <= references["ceiling"] + 1e-12
        <= 1 + 1e-9
    )
    assert_finite(agent.get_state())
    assert np.isfinite(agent.scores(env.reset(seed=0)[0])).all()
