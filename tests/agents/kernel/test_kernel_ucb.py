"""KernelUCB against the textbook Gaussian process, and on simulated problems."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gorthaur_gym as gg
from gorthaur_agents import KernelUCB, load, save
from gorthaur_agents.core.state import iterate_leaves
from gorthaur_agents.kernel.embedding import select_median
from gorthaur_agents.kernel.regression import HISTORY_LENGTH


def create_agent(feature_count, arm_count, **settings):
    agent = KernelUCB(**settings)
    agent.reset(gg.Problem(feature_count, arm_count, context_type="real"), seed=0)
    return agent


def sample_contexts(row_count, feature_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, feature_count)).astype(np.float32)


def compute_xor_rewards(contexts):
    is_positive = contexts[:, 0] * contexts[:, 1] > 0
    return np.column_stack([is_positive, ~is_positive]).astype(float)


def play_rounds(agent, contexts, rewards, mask=None):
    actions = []
    for context, arm_rewards in zip(contexts, rewards, strict=True):
        actions.append(agent.act(context, mask))
        agent.observe(context, actions[-1], arm_rewards[actions[-1]])
    return np.array(actions)


def compute_accuracy(contexts, rewards, agent=None):
    dataset = gg.Dataset(contexts, rewards, context_type="real", simulated=True)
    env = gym.make("Table-v0", dataset=dataset, arrival_order="shuffle", horizon=len(contexts))
    return gg.run(env, agent or KernelUCB(), seed=0).accuracy


def compute_kernel(agent, left, right):
    medians, scales, _, factors = agent.state.model.embedding
    points = (factors * np.arcsinh((contexts - medians) / scales) for contexts in (left, right))
    return 0.3 + 1 / (1 + cdist(*points, "sqeuclidean"))


@pytest.mark.parametrize("row_count", [21, 32, 45])
def test_scores_equal_exact_gaussian_process(row_count):
    agent = create_agent(12, 3, alpha=0.8, noise=0.2)
    contexts, queries = sample_contexts(row_count, 12), sample_contexts(5, 12, seed=1)
    actions, rewards = np.arange(row_count) % 3, np.random.default_rng(0).random(row_count)
    agent.fit(contexts, actions, rewards)
    model, pull_counts = agent.state.model, np.bincount(actions)
    assert model.processes.landmark_counts.tolist() == pull_counts.tolist()

    prior_mean, means, variances = model.processes.prior_mean[0], [], []
    for arm in range(3):
        points = contexts[actions == arm]
        covariance = compute_kernel(agent, points, points) + 0.2 * np.eye(len(points))
        cross = compute_kernel(agent, points, queries)
        solution = np.linalg.solve(covariance, cross)
        means.append(prior_mean + (rewards[actions == arm] - prior_mean) @ solution)
        variances.append(1.3 - (cross * solution).sum(axis=0))
    means, deviations = np.transpose(means), np.sqrt(variances).T
    widths = 0.8 * model.amplitude * (1 - means.max(axis=1, keepdims=True))
    count_terms = np.sqrt(np.log(row_count + 1) / (pull_counts + 0.1))
    expected = means + widths * (deviations + count_terms)
    np.testing.assert_allclose([agent.scores(query) for query in queries], expected, atol=1e-9)


def test_repeated_contexts_equal_exact_kernel_ridge_regression():
    agent, distinct = create_agent(4, 1, alpha=0, noise=0.5), sample_contexts(6, 4)
    contexts, rewards = np.tile(distinct, (50, 1)), np.random.default_rng(0).random(300)
    agent.fit(contexts, [0] * 300, rewards)
    assert agent.state.model.processes.landmark_counts.tolist() == [6]
    prior_mean = rewards[:256].mean()
    covariance = compute_kernel(agent, contexts, contexts) + 0.5 * np.eye(300)
    weights = np.linalg.solve(covariance, rewards - prior_mean)
    expected = prior_mean + compute_kernel(agent, distinct, contexts) @ weights
    np.testing.assert_allclose([agent.scores(row)[0] for row in distinct], expected, atol=1e-8)


@pytest.mark.parametrize("length", [1, 2, 7, 64])
def test_select_median_equals_sorted_middle(length):
    for values in np.random.default_rng(0).integers(9, size=(50, length)).astype(float):
        assert select_median(values.copy()) == np.sort(values)[(length - 1) // 2]


@pytest.mark.parametrize("landmarks", [1, 13, 128])
def test_act_with_pruning_follows_probabilities(landmarks):
    agent, rng = create_agent(3, 9, landmarks=landmarks), np.random.default_rng(0)
    weights = rng.normal(size=(3, 9))
    for context in sample_contexts(600, 3):
        mask = (rng.random(9) < 0.7) | (np.arange(9) == 4)
        probabilities, decision = agent.probabilities(context, mask), agent.decide(context, mask)
        assert mask[decision.action]
        assert probabilities[decision.action] == decision.probability
        agent.observe(context, decision.action, float(context @ weights[:, decision.action] > 0))
        assert agent.scores(context).max() == agent.scores(context)[agent.act(context)]
        agent.withdraw()


def test_kernel_ucb_passes_agent_checks():
    gg.check_agent(KernelUCB())


def test_kernel_ucb_learns_xor_among_irrelevant_features():
    contexts = sample_contexts(3000, 10)
    assert compute_accuracy(contexts, compute_xor_rewards(contexts)) > 0.88


def test_kernel_ucb_beats_linucb_on_clusters():
    clusters = np.arange(2000) % 30
    contexts = 3 * sample_contexts(30, 6, seed=1)[clusters] + sample_contexts(2000, 6)
    rewards = np.eye(10)[clusters % 10]
    assert compute_accuracy(contexts, rewards) > compute_accuracy(contexts, rewards, "linucb") + 0.1


def test_accuracy_is_independent_of_units_and_outliers():
    contexts = sample_contexts(1500, 4)
    rewards = compute_xor_rewards(contexts)
    rescaled = contexts * [1e-12, 1e3, 1e20, 1] + [0, 1e6, 0, -500]
    rescaled[::100, 0] = 3e38
    assert compute_accuracy(rescaled, rewards) > compute_accuracy(contexts, rewards) - 0.03


def test_feature_that_varies_only_after_history_is_used():
    agent = create_agent(1, 2)
    play_rounds(agent, np.zeros((HISTORY_LENGTH + 1, 1)), [[1, 0]] * (HISTORY_LENGTH + 1))
    play_rounds(agent, np.full((100, 1), 1e-9), [[0, 1]] * 100)
    assert [agent.act([0]), agent.act([1e-9])] == [0, 1]


@pytest.mark.parametrize("rewards", [[0.7, 0.2, 0.9, 0.8], [0.01, 0.0, 0.06, 0.02]])
def test_kernel_ucb_finds_best_of_several_rewarding_arms(rewards):
    actions = play_rounds(create_agent(2, 4), sample_contexts(1500, 2), [rewards] * 1500)
    assert np.mean(actions[-300:] == 2) > 0.9


def test_masked_best_arm_does_not_stop_exploration():
    agent, contexts, rewards = create_agent(2, 4), sample_contexts(500, 2), [1, 0.5, 0.6, 0.8]
    agent.fit(contexts, np.arange(500) % 2, rewards[:2] * 250)
    actions = play_rounds(agent, contexts, [rewards] * 500, mask=[0, 1, 1, 1])
    assert np.mean(actions[-100:] == 3) > 0.9


def test_auto_noise_rises_for_random_rewards():
    contexts, noises = sample_contexts(1024, 2), []
    for rewards in contexts[:, 0] > 0, np.random.default_rng(1).random(1024) < 0.5:
        agent = create_agent(2, 1).fit(contexts, [0] * 1024, rewards.astype(float))
        noises.append(agent.state.model.processes.noise[0])
    assert noises[0] < 0.2 < 1 < noises[1]


@pytest.mark.parametrize("round_count", [0, 100, HISTORY_LENGTH + 50])
def test_load_resumes_identically(tmp_path, round_count):
    agent, contexts = create_agent(5, 2), sample_contexts(round_count + 300, 5)
    rewards = compute_xor_rewards(contexts)
    play_rounds(agent, contexts[:round_count], rewards[:round_count])
    save(agent, tmp_path / "kernel.agent")
    loaded = load(tmp_path / "kernel.agent")
    remaining = contexts[round_count:], rewards[round_count:]
    np.testing.assert_array_equal(play_rounds(loaded, *remaining), play_rounds(agent, *remaining))
    np.testing.assert_array_equal(loaded.scores(contexts[0]), agent.scores(contexts[0]))


def test_add_arms_keeps_training_and_learns_new_arm():
    agent, contexts = create_agent(2, 2), sample_contexts(600, 2)
    rewards = np.column_stack([0.6 * compute_xor_rewards(contexts), np.ones(600)])
    play_rounds(agent, contexts[:300], rewards[:300])
    expected_scores = agent.scores([1, 1])
    agent.add_arms(1)
    np.testing.assert_allclose(agent.scores([1, 1])[:2], expected_scores)
    assert np.mean(play_rounds(agent, contexts[300:], rewards[300:]) == 2) > 0.9


def test_long_run_keeps_bounded_and_accurate_state():
    agent, contexts = create_agent(1, 1, alpha=0, landmarks=20), sample_contexts(30_000, 1)
    rewards = np.random.default_rng(1).random(30_000) < 0.5 + 0.4 * np.sin(2 * contexts[:, 0])
    agent.fit(contexts, [0] * 30_000, rewards.astype(float))
    assert agent.state.model.processes.landmark_counts[0] <= 20
    assert all(np.isfinite(leaf).all() for leaf in iterate_leaves(agent.state.model))
    queries = np.linspace(-1.5, 1.5, 13)
    scores = [agent.scores([query])[0] for query in queries]
    np.testing.assert_allclose(scores, 0.5 + 0.4 * np.sin(2 * queries), atol=0.04)


def test_reset_rejects_oversized_problem():
    with pytest.raises(ValueError, match=r"100,000 arms and landmarks=128 would need .* GiB"):
        create_agent(10, 100_000)


@pytest.mark.parametrize("setting", [{"alpha": -1}, {"landmarks": 0}, {"noise": 0}])
def test_constructor_rejects_invalid_setting(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        KernelUCB(**setting)
