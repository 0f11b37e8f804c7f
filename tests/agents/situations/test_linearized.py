import io
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import GorthaurEXP3, LinearizedEpsilonGreedy, load, save
from gorthaur_gym.situations import Ontology, builtin_ontology
from support import make_small_env, play_rounds

ONTOLOGY = builtin_ontology()
OFFICE = {"location": "office", "time": "workday morning", "social": "colleague"}
PARK = {"location": "park", "time": "weekend midday", "social": "family"}


def make_agent(arm_count=4, ontology=ONTOLOGY, feature_count=None, **settings):
    agent = LinearizedEpsilonGreedy(**settings)
    feature_count = feature_count or len(ontology.features)
    agent.reset(gg.Problem(feature_count, arm_count, ontology=ontology), seed=0)
    return agent


def observe_clicks(agent, context, clicks):
    for document, click in enumerate(clicks):
        agent.observe(context, document, click)


def label_cases(agent, contexts):
    """Reward document i in case i, and return a function from a context to its nearest case."""
    for document, context in enumerate(contexts):
        agent.observe(context, document, 1)
    return lambda context: agent.scores(context).argmax()


def test_nearest_case_maximizes_weighted_similarity():
    stored = ONTOLOGY.to_dict() | {"weights": {"location": 2, "time": 0.5, "social": 1}}
    ontology, rng = Ontology.from_dict(stored), np.random.default_rng(0)
    names = [
        [concept.name for concept in ontology.concepts if concept.tree == tree]
        for tree in ontology.weights
    ]
    situations = [
        dict(zip(ontology.weights, concepts, strict=True)) for concepts in product(*names)
    ]
    chosen = [situations[index] for index in rng.permutation(len(situations))[:230]]
    stored_cases = chosen[:30]
    find_nearest = label_cases(
        make_agent(30, ontology, borrow=0), map(ontology.encode, stored_cases)
    )
    for situation in chosen:
        similarities = [ontology.similarity(situation, other) for other in stored_cases]
        assert similarities[find_nearest(ontology.encode(situation))] == pytest.approx(
            max(similarities)
        )


def test_nearest_case_maximizes_jaccard_similarity_without_ontology():
    rng = np.random.default_rng(0)
    stored_cases, queries = rng.random((20, 30)) < 0.3, rng.random((100, 30)) < 0.3
    find_nearest = label_cases(make_agent(20, None, 30, borrow=0), stored_cases)
    for context in queries:
        similarities = (stored_cases & context).sum(axis=1) / (stored_cases | context).sum(axis=1)
        assert similarities[find_nearest(context)] == pytest.approx(similarities.max())


def test_similarity_tie_selects_case_with_most_impressions():
    agent = make_agent(2, None, 3, borrow=0)
    find_nearest = label_cases(agent, [[1, 0, 0], [0, 1, 0]])
    agent.observe([0, 1, 0], 1, 1)
    assert find_nearest([0, 0, 1]) == find_nearest([0, 0, 0]) == 1


def test_case_key_uses_only_deepest_concept():
    ontology = ONTOLOGY.with_features(["location=office", "location=work", "age=30"])
    agent = make_agent(ontology=ontology)
    for context in ([1, 0, 0], [1, 1, 0], [1, 0, 1]):
        agent.observe(context, 0, 1)
    assert agent.state.cases.case_index.size[0] == 1


@pytest.mark.parametrize(("borrow", "rate"), [(1, 2 / 3), (0.5, 1 / 2), (0, 0)])
def test_new_case_copies_prior_from_nearest_case(borrow, rate):
    agent, office = make_agent(borrow=borrow), ONTOLOGY.encode(OFFICE)
    agent.observe(ONTOLOGY.encode(PARK), 1, 0)
    agent.observe(office, 0, 1)
    agent.observe(office, 0, 1)
    meeting = ONTOLOGY.encode(OFFICE | {"location": "meeting room"})
    agent.observe(meeting, 0, 0)
    assert (agent.scores(meeting)[0], agent.scores(office)[0]) == pytest.approx((rate, 1))


def test_full_case_base_evicts_least_recently_used():
    agent, contexts = make_agent(9, None, 9, borrow=0, max_cases=8), np.eye(9)
    label_cases(agent, contexts[:8])
    agent.observe(contexts[0], 0, 1)
    agent.observe(contexts[8], 8, 1)
    assert [agent.scores(context)[index] for index, context in enumerate(contexts)] == [1, 0] + [
        1
    ] * 7


def test_epsilon_is_exploitation_probability_updated_each_period():
    agent = make_agent(4, None, 1, period=4, weighting="documents")
    observe_clicks(agent, [1], [0, 0, 0, 1])
    assert agent.probabilities([1]) == pytest.approx([0.25] * 4)
    agent.observe([1], 0, 0)
    assert agent.probabilities([1]) == pytest.approx([1 / 32] * 3 + [29 / 32])
    assert agent.probabilities([1], [1, 1, 0, 0]) == pytest.approx([0.5, 0.5, 0, 0])


@pytest.mark.parametrize("weighting", ["documents", "impressions"])
def test_compiled_calibration_matches_python(weighting):
    agent, rng = make_agent(14, None, 1, period=1, weighting=weighting), np.random.default_rng(0)
    for document in rng.integers(14, size=150):
        agent.observe([1], document, float(rng.random() < document / 20))
        assert agent.state.epsilons[0] == pytest.approx(agent.calibration([1]).epsilon)


@pytest.mark.parametrize(
    ("social", "location", "criticality"),
    [("colleague", "office", 0), ("manager", "client site", 0.75), ("client", "park", 0.9)],
)
def test_critical_situations_explore_less(social, location, criticality):
    agent = make_agent(period=1)
    observe_clicks(agent, ONTOLOGY.encode(OFFICE), [0, 0, 0, 1])
    context = ONTOLOGY.encode(OFFICE | {"social": social, "location": location})
    assert agent.probabilities(context)[0] == pytest.approx((1 - criticality) / 32)


def test_decide_frequencies_match_probabilities():
    agent = make_agent(4, None, 1, period=1)
    observe_clicks(agent, [1], [0, 0, 0, 1])
    decisions, probabilities = [agent.decide([1]) for _ in range(4000)], agent.probabilities([1])
    assert np.bincount([decision.action for decision in decisions]) / 4000 == pytest.approx(
        probabilities, abs=0.015
    )
    assert [decision.probability for decision in decisions] == pytest.approx(
        [probabilities[decision.action] for decision in decisions]
    )


def test_recommend_ranks_clicked_documents_first():
    ontology = Ontology({"social": {"anyone": ["client"]}}, criticality={"social=client": 1})
    agent = make_agent(6, ontology)
    observe_clicks(agent, [1], [0, 0.2, 0, 0.9, 0.5, 0])
    slates = {tuple(agent.recommend([1], 4)) for _ in range(50)}
    assert slates == {(3, 4, 1, last) for last in (0, 2, 5)}


def test_epsilon_history_stores_means_in_bounded_memory():
    agent, rng, epsilons = make_agent(8, None, 1, period=1), np.random.default_rng(0), []
    for document in rng.integers(8, size=1001):
        agent.observe([1], document, float(rng.random() < document / 100))
        epsilons.append(agent.state.epsilons[0])
    rounds, means = agent.epsilon_history()
    assert rounds.tolist() == [*range(4, 1001, 4), 1001]
    assert means == pytest.approx(
        [np.mean(epsilons[start : start + 4]) for start in range(0, 1001, 4)]
    )


def test_plot_shows_densities_threshold_and_epsilon():
    agent = make_agent(4, None, 1, period=1)
    agent.plot([1]).savefig(io.BytesIO())  # before any round
    observe_clicks(agent, [1], [0, 0, 0, 1])
    density_axes, history_axes = agent.plot([1]).axes
    clicked, not_clicked, threshold = density_axes.lines
    assert clicked.get_ydata()[[0, -1]] == pytest.approx([0, 2])
    assert not_clicked.get_ydata()[[0, -1]] == pytest.approx([2, 0])
    assert threshold.get_xdata()[0] == 0.5
    assert history_axes.lines[0].get_ydata().tolist() == [0, 0, 0, 0.875]


@pytest.mark.parametrize(
    "make_env",
    [
        partial(gym.make, "Situations-v0", horizon=600),
        partial(make_small_env, n_arms=1682, masked=True),
        partial(make_small_env, n_rows=5000, n_features=70),
        partial(make_small_env, n_arms=1),
    ],
)
def test_linearized_actions_match_across_engines(make_env):
    agent, env = LinearizedEpsilonGreedy(max_cases=64), make_env()
    compiled, stepped = (gg.run(env, agent, engine=engine) for engine in ("compiled", "step"))
    assert compiled.actions.tolist() == stepped.actions.tolist()
    assert 0 < agent.state.cases.case_index.size[0] <= 64


def test_ontology_survives_load_and_add_arms(tmp_path):
    env, agent = gym.make("Situations-v0", horizon=1000), LinearizedEpsilonGreedy()
    gg.run(env, agent)
    save(agent, tmp_path / "a.agent")
    loaded = load(tmp_path / "a.agent")
    assert (
        play_rounds(loaded, env, *env.reset(seed=1), 300)[0]
        == play_rounds(agent, env, *env.reset(seed=1), 300)[0]
    )
    context = agent.problem.ontology.encode(PARK)
    loaded.add_arms(3)
    assert loaded.scores(context).tolist() == [*agent.scores(context), 0, 0, 0]
    assert loaded.calibration(context).epsilon == agent.calibration(context).epsilon


def test_linearized_learns_as_portfolio_member():
    portfolio = GorthaurEXP3([LinearizedEpsilonGreedy(), "random"])
    result = gg.run("Control-v0", portfolio, horizon=3000, engine="compiled")
    assert result.members["accuracy"][0] > 0.7  # any constant policy has accuracy 0.25


@pytest.mark.parametrize(
    "settings",
    [{"weighting": "clicks"}, {"period": 0}, {"tolerance": -1}, {"b": np.nan}, {"borrow": 2}],
)
def test_linearized_rejects_invalid_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        LinearizedEpsilonGreedy(**settings)


def test_reset_rejects_incompatible_problem():
    agent, problem = LinearizedEpsilonGreedy(), gg.Problem(30, 2)
    with pytest.raises(ValueError, match="with_features"):
        agent.reset(replace(problem, ontology=ONTOLOGY))
    with pytest.raises(ValueError, match="must be an Ontology"):
        agent.reset(replace(problem, ontology="concepts.csv"))
    with pytest.raises(ValueError, match="lower max_cases"):
        agent.reset(replace(problem, n_arms=10**6))


def test_slate_slots_exploit_clicked_documents_with_probability_epsilon():
    agent = LinearizedEpsilonGreedy(period=1)
    agent.reset(gg.Problem(n_features=1, n_arms=5, slate_size=3), seed=0)
    for document, reward in enumerate([0, 0, 0, 0.6, 1]):
        agent.observe([1], document, reward)
    epsilon = agent.calibration([1]).epsilon
    assert 0.1 < epsilon < 0.9
    counts = Counter()
    for _ in range(2000):
        remaining, slate, probability = {0, 1, 2, 3, 4}, (), 1.0
        for decision in agent.decide_slate([1], 3):
            clicked, expected = remaining & {3, 4}, 1 / len(remaining)
            if clicked:
                expected = (1 - epsilon) * expected + epsilon * (decision.action == max(clicked))
            assert decision.probability == pytest.approx(expected)
            remaining.remove(decision.action)
            slate, probability = (*slate, decision.action), probability * expected
        counts[slate, probability] += 1
    for (_, probability), count in counts.items():
        assert count / 2000 == pytest.approx(probability, abs=0.035)


@pytest.mark.parametrize("name", ["linearized-epsilon-greedy", "eg-greedy:per_situation=true"])
def test_situations_treat_positive_values_as_active_with_episodes(name):
    rng = np.random.default_rng(0)
    contexts, rewards = rng.integers(-1, 3, size=(200, 6)), rng.random((200, 3))

    def play_rounds(context_type, rows):
        agent, actions = gg.make_agent(name), []
        agent.reset(gg.Problem(6, 3, context_type=context_type, episode_length=5), seed=0)
        for context, arm_rewards in zip(rows, rewards, strict=True):
            actions.append(agent.act(context))
            agent.observe(context, actions[-1], arm_rewards[actions[-1]])
        return actions

    assert play_rounds("real", contexts) == play_rounds("binary", contexts > 0)
