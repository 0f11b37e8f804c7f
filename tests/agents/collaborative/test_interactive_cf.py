"""InteractiveCF against the dense Gaussian formulas, and on simulated user clusters."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from scipy.stats import norm

import gorthaur_gym as gg
from gorthaur_agents import InteractiveCF, MostPopular, load, save
from gorthaur_agents.collaborative.warm_start import fit_factors
from gorthaur_gym.core.warm_start import WarmStartData

pytestmark = pytest.mark.kernels

RNG = np.random.default_rng(0)
ITEM_COUNT = 60
CLUSTERS = RNG.integers(3, size=400)
PROBABILITIES = np.where(CLUSTERS[:, None] == np.arange(ITEM_COUNT) % 3, 0.8, 0.1)
REWARDS = (RNG.random(PROBABILITIES.shape) < PROBABILITIES).astype(float)
CONTEXTS = np.eye(3)[CLUSTERS]


def create_agent(contexts=CONTEXTS, rewards=REWARDS, offered=None, **settings):
    data = WarmStartData(contexts, rewards, offered)
    problem = gg.Problem(
        contexts.shape[1], rewards.shape[1], context_type="real", warm_start_data=data
    )
    agent = InteractiveCF(**settings)
    agent.reset(problem, seed=0)
    return agent


def make_env(**options):
    dataset = gg.Dataset(np.zeros((len(REWARDS), 1)), REWARDS, simulated=True)
    return gym.make("Table-v0", dataset=dataset, expose_user_id=True, **options)


def compute_posterior(model, context, items, rewards):
    """Return the mean and variance of each item's next reward, from the full covariance."""
    mean = model.item_means + model.loadings @ (np.append(context, 1) @ model.context_weights)
    covariance = model.loadings @ model.loadings.T + model.noise_variance * np.eye(len(mean))
    observed = covariance[np.ix_(items, items)] + model.noise_variance * np.eye(len(items))
    gain = covariance[:, items] @ np.linalg.inv(observed)
    variances = np.diag(covariance - gain @ covariance[items]) + model.noise_variance
    return mean + gain @ (rewards - mean[items]), variances


@pytest.mark.parametrize(("history_length", "first_index"), [(128, 0), (3, 2)])
def test_scores_equal_gaussian_conditional_mean(history_length, first_index):
    agent = create_agent(alpha=0, rank=5, history_length=history_length)
    items, rewards = [4, 9, 2, 7, 2, 30, 2], [1, 0, 1, 0.25, 0, 1, 1]
    agent.fit([[0, 1, 0]] * 7, items, rewards, user_ids=["ada"] * 7)
    agent.observe([0, 1, 0], 5, 1, user_id="other")
    expected, _ = compute_posterior(
        agent.state.model, [0, 1, 0], items[first_index:], rewards[first_index:]
    )
    assert agent.scores([0, 1, 0], user_id="ada") == pytest.approx(expected, abs=1e-6)


def test_update_follows_log_likelihood_gradient():
    agent, context = create_agent(rank=3), [1, 0, 0]
    items, rewards = [0, 1, 5], [1, 0, 1]
    agent.fit([context] * 3, items, rewards)
    model = agent.state.model
    model.item_counts[:] = model.feature_counts[:] = 1e6  # no parameter uncertainty

    def compute_log_likelihood():
        means, variances = compute_posterior(model, context, items, rewards)
        return norm.logpdf(1, means[7], np.sqrt(variances[7]))

    arrays = model.item_means, model.loadings, model.context_weights
    gradients = [np.zeros_like(array) for array in arrays]
    baseline = compute_log_likelihood()
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            array[index] += 1e-6
            gradient[index] = (compute_log_likelihood() - baseline) / 1e-6
            array[index] -= 1e-6
    previous_arrays = [array.copy() for array in arrays]
    agent.observe(context, 7, 1)
    steps = np.array([2 * agent.noise_variance, 2 * agent.noise_variance, 1]) / 1e6
    for array, previous, gradient, step in zip(
        arrays, previous_arrays, gradients, steps, strict=True
    ):
        assert (array - previous) / step == pytest.approx(gradient, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_fit_factors_matches_eigendecomposition(convert):
    eigenvalues, vectors = np.linalg.eigh(np.cov(REWARDS.T, bias=True))
    expected = vectors[:, -2:] * (eigenvalues[-2:] - eigenvalues[-3]) @ vectors[:, -2:].T
    _, loadings = fit_factors(WarmStartData(CONTEXTS, convert(REWARDS)), rank=2)
    assert loadings @ loadings.T == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_warm_start_ignores_unknown_rewards(convert):
    offered = np.random.default_rng(1).random(REWARDS.shape) < 0.5
    expected = create_agent(rewards=REWARDS * offered, offered=offered).scores([1, 0, 0])
    agent = create_agent(rewards=convert(np.where(offered, REWARDS, 1)), offered=convert(offered))
    assert agent.scores([1, 0, 0]) == pytest.approx(expected)
    assert expected.mean() == pytest.approx(REWARDS.mean(), abs=0.05)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_context_ranks_items_for_new_user(scale):
    agent = create_agent(CONTEXTS * scale)
    for cluster, context in enumerate(np.eye(3) * scale):
        assert set(agent.recommend(context, 20)) == set(range(cluster, ITEM_COUNT, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"warm_start_fraction": 0.8, "episode_length": 15, "horizon": 1200},
        {"horizon": 6000},
    ],
    ids=["warm_start", "online"],
)
def test_accuracy_exceeds_most_popular(options):
    env = make_env(allow_repeats=False, **options)
    assert gg.run(env, InteractiveCF()).accuracy > gg.run(env, MostPopular()).accuracy + 0.1


def test_repeats_converge_to_best_item_without_user_ids():
    dataset = gg.Dataset([[0]], [[0.4, 0.5, 0.7, 0.5, 0.3]], simulated=True)
    env = gym.make("Table-v0", dataset=dataset, horizon=3000)
    for seed in range(5):
        assert np.mean(gg.run(env, InteractiveCF(), seed=seed).actions[-1000:] == 2) > 0.9


@pytest.mark.parametrize("noise_variance", [0.01, 0.07])
def test_scores_stay_bounded_with_many_dense_features(noise_variance):
    agent, rng = InteractiveCF(noise_variance=noise_variance), np.random.default_rng(0)
    agent.reset(gg.Problem(5000, 10, context_type="real"), seed=0)
    contexts = rng.uniform(50, 100, (500, 5000))
    actions, rewards, users = rng.integers([[10], [2], [100]], size=(3, 500))
    agent.fit(contexts, actions, rewards, user_ids=users.tolist())
    assert np.abs(agent.scores(contexts[0]) - 0.5).max() < 2


def test_evicted_user_has_empty_history():
    agent, context = create_agent(max_users=8), [0, 0, 0]
    agent.fit([context] * 9, range(9), [1] * 9, user_ids=range(9))
    new_user_scores = agent.scores(context, user_id="new")
    assert np.array_equal(agent.scores(context, user_id=0), new_user_scores)
    assert not np.allclose(agent.scores(context, user_id=1), new_user_scores)
    expected, _ = compute_posterior(agent.state.model, context, [8], [1])
    assert agent.scores(context, user_id=8) == pytest.approx(expected, abs=0.011)  # the bonus


def test_load_and_add_arms_preserve_scores(tmp_path):
    agent, context = create_agent(), [0, 1, 0]
    agent.fit([context] * 3, [1, 2, 1], [1, 0, 1], user_ids=["ada"] * 3)
    expected = agent.scores(context, user_id="ada")
    save(agent, tmp_path / "cf.agent")
    loaded = load(tmp_path / "cf.agent")
    for instance in agent, loaded:
        instance.add_arms(2)
        assert instance.scores(context, user_id="ada")[:-2] == pytest.approx(expected)
        instance.observe(context, ITEM_COUNT, 1, user_id="ada")
    assert np.array_equal(*(each.scores(context, user_id="ada") for each in (agent, loaded)))


def test_sparse_warm_start_memory_is_linear():
    rewards = random_array((2000, 100_000), density=1e-4, format="csr", rng=0)
    tracemalloc.start()
    try:
        create_agent(np.zeros((2000, 1)), rewards, rank=4)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150e6  # the dense matrix has 1.6e9 bytes


def test_reset_rejects_oversized_histories():
    with pytest.raises(ValueError, match="histories of 1,000,000,000 users"):
        InteractiveCF(max_users=10**9).reset(gg.Problem(1, 100))
