"""The "auto" exploration defaults of the linear agents and Personal."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import expit

import gorthaur_gym as gg
from gorthaur_agents import HybridLinUCB, LinUCB, load, save

# The maximum of each "auto" setting.
FULL_EXPLORATION = {
    "linucb": "alpha=1",
    "lints": "v=0.35",
    "sw-linucb": "alpha=0.75",
    "forgetting-linucb": "alpha=0.5",
    "personal": "alpha=0.9",
}


def make_catalogue_env(arm_count, horizon):
    """Return a simulated table whose arms have long-tailed reward probabilities."""
    rng = np.random.default_rng(0)
    contexts = np.eye(5, dtype=np.int8)[rng.integers(5, size=(2000, 6))].reshape(2000, 30)
    logits = rng.normal(-4, 1.4, arm_count) + contexts @ rng.normal(0, 0.1, (30, arm_count))
    dataset = gg.Dataset(contexts, expit(logits), simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=horizon)


def compute_mean_accuracy(env, agent, seed_count):
    return np.mean([gg.run(env, agent, seed=seed).accuracy for seed in range(seed_count)])


def make_click_env(rates, horizon):
    """Return a simulated table with 4 of 20 features active, which do not affect the rewards."""
    contexts = np.eye(5, dtype=np.int8)[np.random.default_rng(0).integers(5, size=(300, 4))]
    dataset = gg.Dataset(contexts.reshape(300, 20), np.tile(rates, (300, 1)), simulated=True)
    return gym.make("Table-v0", dataset=dataset, horizon=horizon)


@pytest.mark.parametrize(
    ("arm_count", "horizon", "reward", "expected_alpha"),
    [
        (10, 50_000, 1, 1.0),  # the maximum
        (10, 50_000, 0, 1.5 * (55 / 510) ** 0.5),  # the prior counts as 110 rewards of 0.5
        (100, 25_600, 0, (0.325 + 0.4) * (100 / 600) ** 0.5),  # s = 2
        (100, 25_600, 1, (0.325 + 0.4) * (500 / 600) ** 0.5),
        (5, None, 0, (0.325 + 0.1 * 1.25**2) * (52.5 / 505) ** 0.5),  # s = 800/640
    ],
)
def test_auto_alpha_follows_rewards_and_problem_size(arm_count, horizon, reward, expected_alpha):
    agent, context = LinUCB(), [1] * 3 + [0] * 12  # with the intercept, ‖x‖ = 2
    agent.reset(gg.Problem(n_features=15, n_arms=arm_count, horizon=horizon))
    agent.fit([context] * 400, [0] * 400, [reward] * 400)
    assert agent.scores(context)[1] == pytest.approx(2 * expected_alpha, rel=1e-3)  # α·‖x‖


def test_auto_personal_equals_full_exploration_on_small_catalogue():
    env = make_catalogue_env(arm_count=8, horizon=2000)
    assert np.array_equal(
        gg.run(env, "personal").actions, gg.run(env, "personal:alpha=0.9").actions
    )


def test_auto_approaches_tuned_alpha_on_skewed_click_rates():
    env = make_click_env(np.random.default_rng(1).beta(0.5, 8, 900), horizon=30_000)
    tuned_accuracy = compute_mean_accuracy(env, "linucb:alpha=0.1", seed_count=5)
    assert compute_mean_accuracy(env, "linucb", seed_count=5) > 0.9 * tuned_accuracy > 0.25


@pytest.mark.parametrize("horizon", [None, 1800])
def test_auto_hybrid_exploits_genres_while_items_are_replaced(horizon):
    rng, genres = np.random.default_rng(0), np.eye(6)[np.arange(60) % 6]
    agent, active_arms, click_rates = HybridLinUCB(), np.arange(60), []
    agent.reset(gg.Problem(4, 60, horizon, arm_features=genres), seed=0)
    for round_index, context in enumerate(rng.integers(2, size=(1800, 4))):
        if round_index and round_index % 150 == 0:
            rng.shuffle(active_arms)
            agent.add_arms(30, arm_features=genres[:30])
            agent.retire_arms(active_arms[:30])
            active_arms[:30] = np.arange(agent.problem.n_arms)[-30:]
        arm = agent.act(context)
        click_rates.append(0.8 if arm % 6 == 0 else 0.1)
        agent.observe(context, arm, rng.random() < click_rates[-1])
    assert np.mean(click_rates[900:]) >= 0.7


@pytest.mark.parametrize("name", ["linucb", "sw-linucb", "hybrid-linucb", "kernel-ucb"])
def test_auto_agent_chooses_highest_score_while_alpha_changes(name):
    rng, agent = np.random.default_rng(0), gg.make_agent(name)
    agent.reset(gg.Problem(3, 40), seed=0)
    rates = rng.beta(1, 4, 40)
    for context in rng.integers(2, size=(1500, 3)):
        scores, arm = agent.scores(context), agent.act(context)
        assert scores[arm] == pytest.approx(scores.max(), abs=1e-9)
        agent.observe(context, arm, rng.random() < rates[arm])


@pytest.mark.parametrize(("name", "setting"), FULL_EXPLORATION.items())
def test_auto_beats_full_exploration_on_large_catalogue(name, setting):
    env = make_catalogue_env(arm_count=500, horizon=10_000)
    baseline_accuracy = compute_mean_accuracy(env, f"{name}:{setting}", seed_count=3)
    assert compute_mean_accuracy(env, name, seed_count=3) > baseline_accuracy + 0.03


@pytest.mark.parametrize("name", [*FULL_EXPLORATION, "gorthaur-exp3", "gorthaur-target"])
def test_auto_agent_resumes_identically_after_add_arms_and_load(name, tmp_path):
    agent = gg.make_agent(name)
    gg.run(make_catalogue_env(arm_count=40, horizon=1500), agent)
    agent.add_arms(60)
    save(agent, tmp_path / "auto.agent")
    loaded_agent = load(tmp_path / "auto.agent")
    env = make_catalogue_env(arm_count=100, horizon=500)
    expected_actions = gg.run(env, agent, reset=False).actions
    assert np.array_equal(gg.run(env, loaded_agent, reset=False).actions, expected_actions)


@pytest.mark.parametrize("spec", ["linucb:alpha=paper", "lints:v=high", "personal:alpha=Auto"])
def test_exploration_setting_rejects_unknown_keyword(spec):
    with pytest.raises(ValueError, match=r"must be 'auto'.* or a number"):
        gg.make_agent(spec)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "seed_count", "min_accuracy"),
    [("linucb", 10, 0.55), ("lints", 3, 0.50), ("gorthaur-exp3", 3, 0.45)],
)
def test_default_agent_reaches_min_accuracy_on_movielens(name, seed_count, min_accuracy):
    assert compute_mean_accuracy(gym.make("MovieLens-v0"), name, seed_count) >= min_accuracy


@pytest.mark.real_data
def test_target_matches_informed_policy_on_new_movielens_users():
    # 57% of the held-out users share their context with a known user. The best policy for the
    # known users, computed from all their rewards, therefore scores 0.473 on the held-out ones.
    env = gym.make("MovieLens-v0")
    results = [gg.run(env, "gorthaur-target", seed=seed, holdout=0.2) for seed in range(5)]
    assert np.mean([result.new_user_accuracy for result in results]) >= 0.473 - 0.02


@pytest.mark.real_data
def test_personal_target_with_user_ids_matches_best_arm_on_new_movielens_users():
    env = gym.make("MovieLens-v0", expose_user_id=True)
    agent = "gorthaur-target:members=[personal]"
    results = [gg.run(env, agent, seed=seed, holdout=0.2) for seed in range(10)]
    best_arm_accuracy = env.unwrapped.dataset.rewards.mean(axis=0).max()
    assert np.mean([result.new_user_accuracy for result in results]) >= best_arm_accuracy - 0.02
