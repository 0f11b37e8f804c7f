"""The linear agents against NumPy reference implementations that invert the matrices."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import norm

import gorthaur_gym as gg
from gorthaur_agents import ForgettingLinUCB, GorthaurEXP3, LinTS, LinUCB, SWLinUCB
from gorthaur_agents.linear.forgetting_linucb import PERIOD
from support import make_small_env

# Few arms, many arms and many features each select a different memory layout.
SHAPES = [
    {"n_features": 12, "n_arms": 5},
    {"n_features": 4, "n_arms": 60},
    {"n_features": 140, "n_arms": 3},
    {"n_features": 60, "n_arms": 3, "n_rows": 400},  # exceeds the variance cache
]


class ReferenceLinUCB:
    def __init__(self, alpha=1.0, ridge=1.0, intercept=True, window=0):
        self.alpha, self.ridge, self.intercept, self.window = alpha, ridge, intercept, window

    def reset(self, problem, seed=None):
        dimension = problem.n_features + self.intercept
        self.A = np.tile(self.ridge * np.eye(dimension), (problem.n_arms, 1, 1))
        self.inverses = np.linalg.inv(self.A)
        self.b, self.actions = np.zeros((problem.n_arms, dimension)), []

    def build_features(self, context):
        return np.append(context, [1.0] * self.intercept)

    def compute_moments(self, context):
        gain_vectors = self.inverses @ self.build_features(context)
        return (gain_vectors * self.b).sum(axis=1), np.sqrt(
            gain_vectors @ self.build_features(context)
        )

    def scores(self, context):
        means, deviations = self.compute_moments(context)
        scores = means + self.alpha * deviations
        if self.window:
            recent = np.array(self.actions[-self.window :], int)
            scores *= 1 - np.bincount(recent, minlength=len(scores)) / self.window
        return scores

    def act(self, context, mask=None):
        scores = np.where(True if mask is None else mask, self.scores(context), -np.inf)
        return int(np.argmax(scores >= scores.max() - 1e-10))

    def observe(self, context, action, reward):
        x = self.build_features(context)
        self.A[action] += np.outer(x, x)
        self.inverses[action] = np.linalg.inv(self.A[action])
        self.b[action] += reward * x
        self.actions.append(action)


class ReferenceForgettingLinUCB(ReferenceLinUCB):
    def observe(self, context, action, reward):
        super().observe(context, action, reward)
        if len(self.actions) % PERIOD == 0:
            theta = np.sqrt(0.9) * np.einsum("aij,aj->ai", self.inverses, self.b)
            self.inverses = 0.9 * self.inverses + 0.1 * np.eye(self.b.shape[1]) / self.ridge
            self.A = np.linalg.inv(self.inverses)
            self.b = np.einsum("aij,aj->ai", self.A, theta)


def assert_same_actions(env, agent, reference):
    assert np.array_equal(gg.run(env, agent).actions, gg.run(env, reference).actions)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "settings", [{"alpha": 1.0}, {"alpha": 2.0, "ridge": 0.3, "intercept": False}]
)
def test_linucb_matches_reference(shape, masked, settings):
    env = make_small_env(horizon=800, masked=masked, **shape)
    assert_same_actions(env, LinUCB(ties="first", **settings), ReferenceLinUCB(**settings))


@pytest.mark.real_data
def test_linucb_matches_reference_on_rsasm():
    env = gym.make("RSASM-Season-v0", horizon=5000)
    assert_same_actions(env, LinUCB(alpha=1.0, ties="first"), ReferenceLinUCB())


@pytest.mark.parametrize("shape", SHAPES)
def test_sw_linucb_matches_reference(shape):
    env = make_small_env(horizon=800, **shape)
    assert_same_actions(
        env, SWLinUCB(alpha=1.0, ties="first"), ReferenceLinUCB(window=shape["n_arms"])
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_forgetting_linucb_matches_kalman_filter(shape):
    agent = ForgettingLinUCB(alpha=1.0, ridge=2.0, ties="first", fading=0.1)
    assert_same_actions(
        make_small_env(horizon=2300, **shape), agent, ReferenceForgettingLinUCB(ridge=2.0)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_linucb_scores_match_batch_fit_after_million_updates(shape):
    env, agent, reference = (
        make_small_env(horizon=10**6, **shape),
        LinUCB(alpha=1.0),
        ReferenceLinUCB(),
    )
    result = gg.run(env, agent)
    table = env.unwrapped
    reference.reset(gg.Problem.of(env))
    rows = np.concatenate(
        [block.rows for block in type(table.source)(table.scenario, table.source.seed)]
    )
    x = np.array([reference.build_features(context) for context in table.dataset.contexts])
    pull_counts, reward_sums = np.zeros((2, shape["n_arms"], len(x)))
    np.add.at(pull_counts, (result.actions, rows), 1)
    np.add.at(reward_sums, (result.actions, rows), result.rewards)
    reference.inverses = np.linalg.inv(reference.A + np.einsum("ar,ri,rj->aij", pull_counts, x, x))
    reference.b = reward_sums @ x
    for context in table.dataset.contexts:
        assert agent.scores(context) == pytest.approx(reference.scores(context), abs=1e-6)


def test_lints_samples_from_posterior():
    agent, reference, context = LinTS(v=0.8), ReferenceLinUCB(), [1, 0, 1]
    for learner in (agent, reference):
        learner.reset(gg.Problem(3, 2), seed=0)
        for feedback in [([1, 0, 0], 0, 1), ([1, 1, 1], 0, 1), ([0, 0, 1], 1, 0)]:
            learner.observe(*feedback)
    means, deviations = reference.compute_moments(context)
    expected = norm.cdf((means[1] - means[0]) / (0.8 * np.hypot(*deviations)))
    assert np.mean([agent.act(context) for _ in range(20_000)]) == pytest.approx(expected, abs=0.01)


def test_shared_model_is_updated_once_per_round():
    members, reference = [LinUCB(1.0), LinTS(), LinUCB(1.0, 2.0)], ReferenceLinUCB()
    agent = GorthaurEXP3(members)
    for learner in (agent, reference):
        learner.reset(gg.Problem(2, 2), seed=0)
        for feedback in [([1, 0], 0, 1), ([1, 1], 1, 0.5), ([1, 0], 0, 0)]:
            learner.observe(*feedback)
    assert members[0].scores([1, 1]) == pytest.approx(reference.scores([1, 1]))
    assert members[1].scores([1, 1]) == pytest.approx(reference.compute_moments([1, 1])[0])
    assert members[2].scores([1, 1]) != pytest.approx(reference.scores([1, 1]))


def test_linucb_size_error_reports_required_memory():
    with pytest.raises(ValueError, match=r"would need 74\.7 GiB"):
        LinUCB().reset(gg.Problem(1000, 10_000))
