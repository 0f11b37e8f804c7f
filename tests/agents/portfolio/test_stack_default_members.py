"""The default members of a stack, and what they achieve together."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget, load, save

REAL_PROBLEM = gg.Problem(2, 4, 1000, context_type="real")
CATALOG_MEMBERS = (
    "personal",
    "interactive-cf",
    "mixed-effects-ucb",
    "forgetting-linucb",
)
ALL_MEMBERS = (*CATALOG_MEMBERS, "kernel-ucb", "neighbor-ucb")


@pytest.mark.parametrize(
    ("problem", "expected_names"),
    [
        (gg.Problem(2, 200, 1000), ALL_MEMBERS),
        (REAL_PROBLEM, ALL_MEMBERS),
        (gg.Problem(2, 201, slate_size=5), CATALOG_MEMBERS),
        (gg.Problem(200, 1000), CATALOG_MEMBERS[1:3]),
    ],
)
def test_default_members_are_omitted_only_above_cost_limits(problem, expected_names):
    agent = GorthaurTarget()
    agent.reset(problem)
    assert (agent.name, agent.member_names) == ("gorthaur-target", expected_names)


@pytest.mark.parametrize("arm_count", [20, 1000])
def test_new_arm_starts_from_similar_arms(arm_count):
    rng, categories = np.random.default_rng(0), np.eye(2)[np.arange(arm_count) % 2]
    agent = GorthaurTarget()
    agent.reset(gg.Problem(2, arm_count, arm_features=categories, slate_size=5), seed=0)
    groups, arms = rng.integers(2, size=4000), rng.integers(arm_count, size=4000)
    agent.fit(np.eye(2)[groups], arms, arms % 2 == groups)
    agent.add_arms(2, arm_features=np.eye(2))
    for group in range(2):
        assert agent.scores(np.eye(2)[group])[arm_count:].argmax() == group


def test_explicit_members_are_kept():
    agent = GorthaurTarget()
    agent.members = ["linucb"]
    agent.reset(REAL_PROBLEM)
    assert agent.name == "gorthaur-target:members=[linucb]"


def test_loaded_agent_selects_members_again_at_reset(tmp_path):
    agent = GorthaurTarget()
    agent.reset(REAL_PROBLEM)
    save(agent, tmp_path / "target.agent")
    agent = load(tmp_path / "target.agent")
    assert (agent.name, len(agent.members)) == ("gorthaur-target", 6)
    agent.reset(gg.Problem(2, 400))
    assert agent.member_names == CATALOG_MEMBERS


@pytest.mark.parametrize(("row_count", "is_circle"), [(20_000, True), (100, False)])
def test_default_members_match_best_member_on_real_contexts(row_count, is_circle):
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(row_count, 2))
    labels = np.hypot(*contexts.T) > 1.2 if is_circle else rng.integers(2, size=row_count)
    dataset = gg.Dataset(contexts, np.eye(2)[labels.astype(int)], simulated=True)
    env = gym.make("Table-v0", dataset=dataset, horizon=5000)
    best_accuracy = max(gg.run(env, name).accuracy for name in ("kernel-ucb", "personal"))
    assert best_accuracy > 0.9
    assert gg.run(env, "gorthaur-target").accuracy > best_accuracy - 0.03
