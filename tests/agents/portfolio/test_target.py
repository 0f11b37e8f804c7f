"""Gorthaur-Target meets its diversity constraint at little cost in accuracy."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget, MemberError, RandomAgent
from gorthaur_gym.core.metrics import compute_diversity
from support import PythonAgentWrapper, ScriptedAgent, make_small_env


def make_linear_rewards_env(horizon=20_000, **dataset_options):
    dataset = gg.Dataset([[1]], [np.linspace(0.8, 0.1, 8)], simulated=True, **dataset_options)
    return gym.make("Table-v0", dataset=dataset, horizon=horizon)


@pytest.mark.parametrize("target", [0.3, 0.6, 0.9, 1.0])
@pytest.mark.parametrize("member", ["personal", "thompson-sampling", "linucb:alpha=1.5"])
def test_target_is_met_near_accuracy_bound(target, member):
    result = gg.run(make_linear_rewards_env(), GorthaurTarget(target, [member]))
    assert result.target_status == "met"
    assert target - 0.001 <= result.diversity <= target + 0.01
    assert (
        result.references["ceiling"] - result.regret / 20_000
        > gg.ceiling(make_linear_rewards_env(), target) - 0.02
    )


def test_target_is_met_early_and_held_under_drift():
    env = gym.make("sim/RSASM-LS10k30k-v0", horizon=20_000)
    actions = gg.run(env, GorthaurTarget(0.8)).actions
    for stop in range(5000, 20_001, 500):
        assert compute_diversity(np.bincount(actions[:stop], minlength=18)) > 0.79


def test_target_is_held_without_horizon_or_feedback():
    agent = GorthaurTarget(0.7)
    agent.reset(gg.Problem(1, 6), seed=0)
    agent.fit([[1]] * 60, list(range(6)) * 10, [1, 0, 0, 0, 0, 0] * 10)
    pull_counts = np.bincount([agent.act([1]) for _ in range(5000)], minlength=6)
    assert compute_diversity(pull_counts) == pytest.approx(0.705, abs=0.005)
    assert pull_counts.argmax() == agent.prices.argmax() == 0


@pytest.mark.parametrize("member", ["personal", "thompson-sampling", "lints"])
def test_zero_target_applies_no_penalty(member):
    agent = GorthaurTarget(0, [member])
    assert gg.run(make_linear_rewards_env(), agent).actions[-5000:].mean() < 0.2
    assert not agent.prices.any()


def test_impossible_target_is_reported(caplog):
    result = gg.run(make_linear_rewards_env(horizon=3), GorthaurTarget(0.9))
    assert result.target_status == "impossible"
    assert "is impossible with 3 rounds on 8 arms" in caplog.text


def test_target_that_masks_rule_out_is_reported(caplog):
    offered = np.vstack([np.ones(4), np.tile([1, 0, 0, 0], (9, 1))])
    dataset = gg.Dataset(None, np.full((10, 4), 0.5), offered=offered, simulated=True)
    result = gg.run(gym.make("Table-v0", dataset=dataset, horizon=500), GorthaurTarget(0.9))
    assert result.target_status == "impossible"
    assert "is impossible with the available arms" in caplog.text


def test_target_ignores_arms_that_are_never_available():
    env = make_linear_rewards_env(offered=[[1, 1, 1, 0, 0, 0, 0, 0]])
    assert gg.run(env, GorthaurTarget(0.7)).diversity == pytest.approx(0.7, abs=0.015)


def test_feasible_unreached_target_is_reported_as_missed():
    agent = ScriptedAgent(lambda context, feedback_count: 0)
    agent.diversity_target = 0.5
    assert gg.run(make_linear_rewards_env(horizon=100), agent).target_status == "missed"


def test_target_follows_member_that_adapts_to_drift():
    env = gym.make("Control-v0", horizon=20_000, drifts=[gg.drifts.RewardShift(0.5)])
    result = gg.run(env, GorthaurTarget(0.5, ["random", "linucb:alpha=0.1", "personal"]))
    assert np.mean(result.member_by_round[10_000:12_000] == 2) > 0.7
    assert result.members.share[0] < 0.02


@pytest.mark.parametrize("wrap", [lambda agent: agent, PythonAgentWrapper])
def test_scores_equal_member_scores_minus_penalties(wrap):
    member = gg.make_agent("linucb")
    agent = GorthaurTarget(0.9, [wrap(member)])
    gg.run(make_linear_rewards_env(horizon=2000), agent)
    assert agent.scores([1]) == pytest.approx(member.scores([1]) - agent.prices)


def test_target_requires_valid_member_scores():
    nan_scoring_agent = PythonAgentWrapper(RandomAgent())
    nan_scoring_agent.scores = lambda context: [np.nan] * 5
    with pytest.raises(MemberError, match=r"member 0 \(PythonAgentWrapper\) failed in round 0"):
        gg.run(make_small_env(), GorthaurTarget(0.5, [nan_scoring_agent]))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("env_id", "target", "min_accuracy"),
    [
        ("RSASM-v0", 0.87, 0.92),
        ("RSASM-Season-v0", 0.87, 0.92),
        ("RSASM-Sparse-v0", 0.59, 0.625),
        ("RSASM-LS10kT-v0", 0.57, 0.58),
        ("RSASM-LS10k30k-v0", 0.74, 0.71),
        ("Jester-v0", 0.56, 0.62),
        ("Control-v0", 0.99, 0.995),
        ("RSASM-v0", 0, 0.94),
    ],
)
def test_target_reaches_min_accuracy_on_paper_environments(env_id, target, min_accuracy):
    env = gym.make(env_id)
    results = [gg.run(env, GorthaurTarget(target), seed=seed) for seed in range(2)]
    assert np.mean([result.accuracy for result in results]) >= min_accuracy
    assert min(result.diversity for result in results) >= target
