"""The components of Personal, on synthetic environments with known reward probabilities."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import gorthaur_gym as gg
from gorthaur_agents import ForgettingThompsonSampling, Personal
from gorthaur_agents.core.state import iterate_leaves
from gorthaur_agents.personal.histories import CONCENTRATIONS

RNG = np.random.default_rng(0)
USER_CONTEXTS = RNG.integers(2, size=(400, 24))
USER_REWARDS = RNG.random((400, 8)) < 0.3


def make_table_env(contexts, rewards, horizon=8000, **options):
    dataset = gg.Dataset(contexts, rewards, simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=horizon, **options)


def compute_accuracy_gain(env, **ablation):
    """Return the accuracy of the default agent minus that with the `ablation` settings."""
    return gg.run(env, Personal()).accuracy - gg.run(env, Personal(**ablation)).accuracy


def test_history_is_beta_posterior_with_population_prior():
    agent = Personal(alpha=0, trust=0.25, features=False, neighbours=False, look_ahead=False)
    agent.reset(gg.Problem(1, 2), seed=0)
    agent.fit([[1]] * 4, [0] * 4, [1, 1, 0, 1])
    prior = agent.scores([0])[0]
    assert agent.scores([1])[0] == pytest.approx((3 * prior + 3) / (3 + 4))


def test_population_model_approximates_batch_logistic_regression():
    x = RNG.integers(2, size=(5000, 4))
    rewards = RNG.random(5000) < expit(x @ [1.5, -1, 0.5, 0] - 0.5)
    agent = Personal(trust=0, forgetting=False)
    agent.reset(gg.Problem(4, 1), seed=0)
    agent.fit(x, np.zeros(5000, int), rewards)
    design = np.c_[x, np.ones(5000)]
    batch = minimize(
        lambda w: (np.logaddexp(0, design @ w) - rewards * (design @ w)).sum(), [0] * 5
    )
    assert agent.state.population.model.theta[:, 0] == pytest.approx(batch.x, abs=0.06)


@pytest.mark.parametrize(
    ("rewards", "low", "high"), [(USER_REWARDS, 0, 0.1), (0.3 + 0 * USER_REWARDS, 10, 1e3)]
)
def test_prior_strength_adapts_to_context_informativeness(rewards, low, high):
    agent = Personal()
    gg.run(make_table_env(USER_CONTEXTS, rewards), agent)
    assert low < CONCENTRATIONS[agent.state.histories.prior_weights.argmax()] < high


def test_histories_improve_accuracy_for_returning_users():
    assert compute_accuracy_gain(make_table_env(USER_CONTEXTS, USER_REWARDS), trust=0) > 0.3


def test_features_improve_cold_start_accuracy():
    contexts = RNG.integers(2, size=(50_000, 24))
    assert (
        compute_accuracy_gain(
            make_table_env(contexts, np.eye(4)[contexts[:, :2] @ [1, 2]]), features=False
        )
        > 0.4
    )


def test_neighbours_improve_accuracy_with_irrelevant_feature():
    days = np.eye(6, dtype=int).repeat(400, axis=0)
    env = make_table_env(np.c_[np.tile(USER_CONTEXTS, (6, 1)), days], np.tile(USER_REWARDS, (6, 1)))
    assert compute_accuracy_gain(env, neighbours=False) > 0.1


def test_look_ahead_reduces_regret_for_frequent_context():
    env = make_table_env([[1]], [np.linspace(0.1, 0.8, 60)], horizon=30_000)
    regrets = [
        np.mean([gg.run(env, Personal(look_ahead=flag), seed=seed).regret for seed in range(5)])
        for flag in (True, False)
    ]
    assert regrets[0] < regrets[1] / 2


def test_forgetting_changes_accuracy_only_after_drift():
    assert (
        compute_accuracy_gain(
            make_table_env(USER_CONTEXTS, USER_REWARDS, 20_000, drifts=[gg.drifts.RewardShift()]),
            forgetting=False,
        )
        > 0.03
    )
    assert (
        compute_accuracy_gain(make_table_env(USER_CONTEXTS, USER_REWARDS, 20_000), forgetting=False)
        == 0
    )


def test_memory_is_bounded_and_keeps_recent_contexts():
    agent = Personal(max_contexts=64)
    agent.reset(gg.Problem(24, 8), seed=0)
    before = [getattr(leaf, "nbytes", 0) for leaf in iterate_leaves(agent.state)]
    gg.run(make_table_env(USER_CONTEXTS, USER_REWARDS), agent, reset=False)
    assert [getattr(leaf, "nbytes", 0) for leaf in iterate_leaves(agent.state)] == before
    agent.fit([[1] * 24] * 30, [5] * 30, [1] * 30)
    assert agent.scores([1] * 24).argmax() == 5


def test_add_arms_preserves_histories_with_smaller_capacity():
    agent = Personal(look_ahead=False)
    gg.run(make_table_env(USER_CONTEXTS, USER_REWARDS), agent)
    before = [agent.scores(context) for context in USER_CONTEXTS]
    agent.add_arms(500)
    assert np.allclose([agent.scores(context)[:8] for context in USER_CONTEXTS], before)


def test_forgetting_thompson_sampling_reduces_regret_under_drift():
    env = make_table_env([[1]], [[0.9, 0.5, 0.1]], 20_000, drifts=[gg.drifts.RewardCycle(0.25)])
    result = gg.run(env, ForgettingThompsonSampling(half_life=200))
    assert result.regret < gg.run(env, "thompson-sampling").regret / 2
