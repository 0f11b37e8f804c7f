import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import HybridLinUCB, load, save

PENALTIES = {"ridge": 2.0, "arm_ridge": 5.0, "arm_intercept_ridge": 3.0}
parametrize_context_types = pytest.mark.parametrize("context_type", ["binary", "real"])


def create_agent(arm_count, feature_count=3, context_type="real", settings=None, **matrices):
    agent = HybridLinUCB(**settings or {})
    problem = gg.Problem(feature_count, arm_count, 1000, context_type=context_type, **matrices)
    agent.reset(problem, seed=0)
    return agent


def sample_log(rng, row_count, feature_count, arm_count, context_type="real"):
    contexts = rng.normal(size=(row_count, feature_count)).astype(np.float32)
    if context_type == "binary":
        contexts = (contexts > 0).astype(np.int8)
    return contexts, rng.integers(arm_count, size=row_count), rng.random(row_count)


def solve_joint_ridge(arm_features, log, context):
    """Return each arm's mean and standard deviation, from the normal equations of all terms."""
    arm_count, feature_count = len(arm_features), len(context)
    standardized = (arm_features - arm_features.mean(axis=0)) / arm_features.std(axis=0)
    vectors = np.column_stack([standardized / np.sqrt(arm_features.shape[1]), np.ones(arm_count)])
    terms = np.hstack([vectors, np.eye(arm_count)])

    def build_design(contexts, arms):
        pairs = zip(contexts, arms, strict=True)
        return np.array([np.kron(terms[arm], np.append(x, 1.0)) for x, arm in pairs])

    design, queries = build_design(*log[:2]), build_design([context] * arm_count, range(arm_count))
    penalties = [PENALTIES["ridge"]] * (vectors.shape[1] * (feature_count + 1))
    penalties += (
        [PENALTIES["arm_ridge"]] * feature_count + [PENALTIES["arm_intercept_ridge"]]
    ) * arm_count
    covariance = np.linalg.inv(design.T @ design + np.diag(penalties))
    variances = ((queries @ covariance) * queries).sum(axis=1)
    return queries @ covariance @ design.T @ log[2], np.sqrt(variances)


@parametrize_context_types
@pytest.mark.parametrize(("feature_count", "column_count"), [(3, 2), (10, 9)])
def test_scores_match_joint_ridge_solution(context_type, feature_count, column_count):
    rng = np.random.default_rng(0)
    arm_features = rng.normal(size=(20, column_count))
    log = sample_log(rng, 150, feature_count, 15, context_type)  # arms 15 to 19 stay unplayed
    context = log[0][0]
    means, bounds = (
        create_agent(
            20, feature_count, context_type, PENALTIES | {"alpha": alpha}, arm_features=arm_features
        )
        .fit(*log)
        .scores(context)
        for alpha in (0, 1)
    )
    expected_means, expected_deviations = solve_joint_ridge(arm_features, log, context)
    np.testing.assert_allclose(means, expected_means, atol=1e-9)
    np.testing.assert_allclose((bounds - means)[15:], expected_deviations[15:], atol=1e-9)
    np.testing.assert_allclose((bounds - means)[:15], expected_deviations[:15], rtol=0.3)


@parametrize_context_types
def test_act_returns_best_available_score(context_type):
    rng = np.random.default_rng(1)
    arm_features = rng.normal(size=(200, 4))
    agent = create_agent(200, 3, context_type, arm_features=arm_features)
    for context in sample_log(rng, 300, 3, 200, context_type)[0]:
        mask = rng.random(200) < 0.5
        expected_arm = np.where(mask, agent.scores(context), -np.inf).argmax()
        assert agent.probabilities(context, mask)[expected_arm] == 1
        assert agent.act(context, mask) == expected_arm
        agent.observe(context, expected_arm, float(context @ arm_features[expected_arm, :3] > 1))


def test_scores_ignore_units_of_arm_features():
    rng = np.random.default_rng(2)
    arm_features, log = rng.normal(size=(30, 3)), sample_log(rng, 100, 3, 30)
    expected, actual = (
        create_agent(30, arm_features=matrix).fit(*log).scores(log[0][0])
        for matrix in (arm_features, arm_features * [1e9, 1e-6, 20] + [0, 0, 1990])
    )
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_agent_learns_from_badly_scaled_contexts():
    rng = np.random.default_rng(3)
    agent = create_agent(100, 2, arm_features=np.linspace(-1, 1, 100)[:, None])
    rewards = []
    for values in rng.normal(size=(600, 2)):
        context = values * [1e-3, 1e5] + [0, 1e6]
        arm = agent.act(context)
        rewards.append(float((arm >= 50) == (values[0] > 0)))
        agent.observe(context, arm, rewards[-1])
    assert np.mean(rewards[300:]) > 0.9


@pytest.mark.parametrize("name", ["arm_features", "arm_categories"])
def test_add_arms_predicts_from_similar_arms(name):
    tags = np.eye(2, dtype=np.int8)[np.arange(400) % 2]
    agent = create_agent(400, 1, "binary", {"alpha": 0}, **{name: tags})
    agent.fit(np.ones((400, 1)), np.arange(400), 0.2 + 0.6 * tags[:, 0])
    agent.add_arms(2, **{name: [[1, 0], [0, 1]]})
    np.testing.assert_allclose(agent.scores([1])[400:], [0.8, 0.2], atol=0.05)


@pytest.mark.parametrize("column_count", [3, 60])
def test_add_arms_preserves_transform_and_penalties(column_count):
    rng = np.random.default_rng(4)
    arm_features, log = rng.normal(50, 9, (40, column_count)), sample_log(rng, 100, 3, 39)
    agent = create_agent(40, settings={"alpha": 1}, arm_features=arm_features).fit(*log)
    context = log[0][0]
    expected = agent.scores(context)
    agent.add_arms(80, arm_features=np.vstack([arm_features[39], np.full((79, column_count), 1e6)]))
    np.testing.assert_allclose(agent.scores(context)[:41], [*expected, expected[39]], atol=1e-12)
    for arm in 39, 40:
        agent.observe(context, arm, 1.0)
    assert agent.scores(context)[39] == pytest.approx(agent.scores(context)[40])


def test_wide_arm_features_keep_principal_components():
    rng = np.random.default_rng(5)
    groups = np.arange(300) % 2
    tags = rng.random((300, 600)) < np.where(groups[:, None] == np.arange(600) % 2, 0.2, 0.01)
    agent = create_agent(300, 99, "binary", {"alpha": 0}, arm_categories=tags)
    assert agent.get_state()["parameters"]["model"]["weights"].shape == (10, 100)
    agent.fit(np.zeros((200, 99)), np.arange(200), groups[:200])
    scores = agent.scores(np.zeros(99))[200:]
    assert scores[1::2].min() > scores[::2].max()


def test_reset_rejects_oversized_shared_model():
    with pytest.raises(ValueError, match="100 features and component_count=900 would need"):
        create_agent(2, 100, settings={"component_count": 900}, arm_features=np.ones((2, 900)))


@pytest.mark.parametrize("arm_features", [None, np.full((3, 2), 0.1), np.eye(3)])
@pytest.mark.parametrize("component_count", [None, 0])
def test_agent_learns_without_informative_arm_features(arm_features, component_count):
    settings = {"component_count": component_count}
    agent = create_agent(3, 3, "binary", settings, arm_features=arm_features)
    contexts = np.eye(3, dtype=np.int8)
    for label in np.arange(150) % 3:
        arm = agent.act(contexts[label])
        agent.observe(contexts[label], arm, float(arm == label))
    assert [agent.act(context) for context in contexts] == [0, 1, 2]


@parametrize_context_types
def test_load_resumes_identically(context_type, tmp_path):
    rng = np.random.default_rng(6)
    agent = create_agent(50, 3, context_type, arm_features=rng.normal(100, 30, (50, 40)))
    agent.fit(*sample_log(rng, 100, 3, 50, context_type))
    agent.add_arms(5, arm_features=rng.normal(150, 30, (5, 40)))
    save(agent, tmp_path / "hybrid.agent")
    loaded_agent = load(tmp_path / "hybrid.agent")
    for context, _, reward in zip(*sample_log(rng, 50, 3, 50, context_type), strict=True):
        np.testing.assert_array_equal(loaded_agent.scores(context), agent.scores(context))
        arm = agent.act(context)
        assert loaded_agent.act(context) == arm
        for each_agent in agent, loaded_agent:
            each_agent.observe(context, arm, reward)


def test_defaults_approach_catalog_ceiling():
    summary = gg.run(gym.make("sim/Catalog-v0"), HybridLinUCB(), seed=0).summary()
    assert summary["accuracy"] > 0.85 * summary["ceiling"]
