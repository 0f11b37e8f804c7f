"""Gorthaur-Target holds the Gini index, intra-list diversity and user diversity."""

import copy
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.distance import pdist

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget, LinUCB, load, save
from support import PythonAgentWrapper

ARM_COUNT, USER_COUNT = 24, 150
CATEGORIES = np.random.default_rng(0).random((ARM_COUNT, 6)) < 0.3
CATEGORIES[:4] = [1, 1, 0, 0, 0, 0]  # the best arms are alike
TARGETS = {"gini": 0.3, "intra_list_diversity": 0.85, "user_diversity": 0.8}


def make_agent(members=("linucb",), horizon=1000, episode_length=None, **targets):
    agent = GorthaurTarget(members=list(members), **targets)
    options = {"slate_size": 3, "arm_categories": CATEGORIES, "episode_length": episode_length}
    agent.reset(gg.Problem(1, ARM_COUNT, horizon, **options), seed=0)
    return agent


def play_slates(agent, round_count, mask=None):
    """Return the slates and their users. Episodes terminate after a slate with arm 0."""
    rng, slates, users = np.random.default_rng(1), [], []
    for _ in range(round_count):
        users.append(user := int(rng.integers(USER_COUNT)))
        slates.append(slate := agent.recommend([1], 3, mask, user_id=user))
        for arm in slate:
            agent.observe([1], arm, float(rng.random() < 0.9 * 0.85**arm), user_id=user)
        if 0 in slate or rng.random() < 0.2:
            agent.end_episode(0 in slate)
    return np.array(slates), users


def compute_metrics(slates, users, arm_count=ARM_COUNT):
    counts, items = np.bincount(slates.ravel(), minlength=arm_count), defaultdict(list)
    for user, slate in zip(users, slates, strict=True):
        items[user].extend(slate)
    return {
        "gini": abs(counts[:, None] - counts).sum() / (2 * arm_count * counts.sum()),
        "intra_list_diversity": np.mean([pdist(CATEGORIES[slate], "jaccard") for slate in slates]),
        "user_diversity": np.mean([len(set(x)) / min(len(x), arm_count) for x in items.values()]),
    }


@pytest.mark.parametrize("horizon", [1000, None])
@pytest.mark.parametrize("name", TARGETS)
def test_target_holds_binding_metric(name, horizon):
    unconstrained = compute_metrics(*play_slates(make_agent(), 1000))[name]
    assert abs(unconstrained - TARGETS[name]) > 0.1
    agent = make_agent(horizon=horizon, **{name: TARGETS[name]})
    assert agent.metric_targets == {name: TARGETS[name]}
    metrics = compute_metrics(*play_slates(agent, 1000))
    assert metrics[name] == pytest.approx(TARGETS[name], abs=0.01)


def test_target_holds_combined_metrics_in_compiled_loop():
    targets = {"gini": 0.15, "intra_list_diversity": 0.95, "user_diversity": 0.9}
    env = gym.make("sim/RSASM-Slate-v0", horizon=3000)
    summary = gg.run(env, GorthaurTarget(0.9, **targets)).summary()
    assert summary["gini"] <= 0.16
    assert summary["intra_list_diversity"] >= 0.94
    assert summary["user_diversity"] >= 0.89
    assert summary["diversity"] >= 0.89


@pytest.mark.parametrize("name", ["gini", "user_diversity"])
def test_target_counts_only_available_arms(name):
    slates, users = play_slates(make_agent(**{name: TARGETS[name]}), 1000, np.arange(24) < 16)
    assert compute_metrics(slates, users, 16)[name] == pytest.approx(TARGETS[name], abs=0.01)


def test_slack_targets_apply_no_penalty():
    slack = make_agent(gini=1, intra_list_diversity=0, user_diversity=0)
    play_slates(slack, 500)
    assert slack.prices == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("is_python", [False, True])
def test_scores_and_probabilities_match_act(is_python):
    member = PythonAgentWrapper(LinUCB()) if is_python else LinUCB()
    member.plays_best_score = True
    agent = make_agent([member], episode_length=50, **TARGETS)
    play_slates(agent, 300)
    assert agent.prices.std() > 0.01
    assert agent.scores([1], user_id="new") == pytest.approx(member.scores([1]) - agent.prices)
    for user in range(40):
        scores, probabilities = (
            agent.scores([1], user_id=user),
            agent.probabilities([1], user_id=user),
        )
        decision = agent.decide([1], user_id=user)
        assert scores[decision.action] == pytest.approx(scores.max())
        assert probabilities[decision.action] == decision.probability > 0


def test_saved_agent_resumes_with_equal_actions(tmp_path):
    agent = make_agent(episode_length=50, **TARGETS)
    play_slates(agent, 200, np.arange(ARM_COUNT) < 20)
    save(agent, tmp_path / "target.agent")
    loaded = load(tmp_path / "target.agent")
    np.testing.assert_array_equal(loaded.prices, agent.prices)
    np.testing.assert_array_equal(play_slates(loaded, 200)[0], play_slates(agent, 200)[0])


def test_add_arms_keeps_user_histories():
    agent = make_agent(episode_length=50, horizon=None, gini=0.3, user_diversity=0.8)
    before, users = play_slates(agent, 500)
    agent.add_arms(10, arm_categories=CATEGORIES[:10])
    after, later_users = play_slates(agent, 500)
    counts = np.bincount(np.append(before, after), minlength=34)
    stored = agent.get_state()["parameters"]["penalties"]["user_diversity"]["users"]
    assert len(stored["keys"]) == len(set(users + later_users))
    assert np.bincount(stored["recent_arms"].ravel())[1:].tolist() == counts[1:].tolist()


@pytest.mark.parametrize("change", ["copy", "add_arms", "retire_arms"])
def test_withdraw_reverts_a_decision_from_before_a_change(change):
    agent, mask = make_agent(episode_length=50, **TARGETS), np.arange(ARM_COUNT) < 20
    play_slates(agent, 200, mask)
    expected = copy.deepcopy(agent)
    unplayed_arm = (agent.act([1], mask, user_id=7) + 1) % 20
    agent = copy.deepcopy(agent)
    for other in agent, expected:
        if change == "add_arms":
            other.add_arms(10, arm_categories=CATEGORIES[:10])
        elif change == "retire_arms":
            other.retire_arms([unplayed_arm])
    agent.withdraw()
    assert agent.scores([1], user_id=7) == pytest.approx(expected.scores([1], user_id=7))


@pytest.mark.parametrize("slate_size", [1, 3])
def test_withdraw_reverts_last_decision(slate_size):
    agent, mask = make_agent(episode_length=50, **TARGETS), np.arange(ARM_COUNT) < 20
    play_slates(agent, 200, mask)
    expected = copy.deepcopy(agent)
    if slate_size > 1:
        expected.recommend([1], slate_size - 1, mask, user_id=7)
    agent.recommend([1], slate_size, mask if slate_size > 1 else None, user_id=7)
    agent.withdraw()
    for other in agent, expected:
        other.reseed(0)
    np.testing.assert_array_equal(agent.scores([1], user_id=7), expected.scores([1], user_id=7))
    actual_slates, expected_slates = (play_slates(a, 100, mask)[0] for a in (agent, expected))
    np.testing.assert_array_equal(actual_slates, expected_slates)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"slate_size": 2}, "arm_categories"), ({"arm_categories": CATEGORIES}, "slate_size")],
)
def test_reset_rejects_undefined_intra_list_diversity(options, cause):
    with pytest.raises(ValueError, match=f"intra_list_diversity requires .*{cause}"):
        GorthaurTarget(intra_list_diversity=0.5).reset(gg.Problem(1, ARM_COUNT, **options))


@pytest.mark.parametrize("name", TARGETS)
def test_constructor_rejects_out_of_range_target(name):
    with pytest.raises(ValueError, match=name):
        GorthaurTarget(**{name: 1.5})


@pytest.mark.parametrize("horizon", [1300, 1700, 2150, 2700])
def test_gini_is_met_with_few_pulls_per_arm(horizon):
    dataset = gg.Dataset([[1]], [np.where(np.arange(500) < 3, 1.0, 0.0)], simulated=True)
    agent = GorthaurTarget(members=["interactive-cf"], gini=0.3)
    summary = gg.run(gym.make("Table-v0", dataset=dataset, horizon=horizon), agent).summary()
    assert summary["gini"] <= 0.31
