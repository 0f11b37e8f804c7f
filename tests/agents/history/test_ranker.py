"""`HistoryRanker` on logs with a known structure, and its parts against their formulas."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

import gorthaur_gym as gg
from gorthaur_agents import HistoryRanker, load, save
from gorthaur_agents.core.events import call_compiled
from gorthaur_agents.history import features as rows
from gorthaur_agents.history import ranker
from gorthaur_agents.history.ranker_kernels import write_logits

ARM_COUNT = 12


def make_visits(choose_arms, visit_count=300, user_count=100):
    """Return a visit at each unit of time, with the arms `choose_arms(user, rng)`."""
    rng, events = np.random.default_rng(0), []
    for time, user in enumerate(rng.integers(user_count, size=visit_count).tolist()):
        events += [(user, arm, 1, time) for arm in choose_arms(user, rng)]
    return gg.Events(*zip(*events, strict=True))


def choose_in_group(user, rng):
    return user % 2 + 2 * rng.choice(ARM_COUNT // 2, 2, replace=False)


def train_agent(events, arm_count=ARM_COUNT, **options):
    agent = HistoryRanker()
    agent.reset(gg.Problem(1, arm_count, **options), seed=0)
    agent.observe_events(events)
    return agent


def test_user_gets_new_items_of_own_group():
    agent = train_agent(events := make_visits(choose_in_group))
    for user in events.user_ids[:20]:
        is_new = np.isin(np.arange(ARM_COUNT), events.arms[events.user_ids == user], invert=True)
        expected = {arm for arm in range(user % 2, ARM_COUNT, 2) if is_new[arm]}
        if expected:
            assert set(agent.recommend([1], len(expected), is_new, user_id=user)) == expected


@pytest.mark.parametrize("is_loyal", [True, False])
def test_ranker_learns_whether_users_repeat_items(is_loyal):
    seen = {}

    def choose_arms(user, rng):
        seen[user] = seen.get(user, user) + (not is_loyal)
        return [seen[user] % ARM_COUNT]

    agent = train_agent(make_visits(choose_arms))
    for user in list(seen)[:10]:
        is_repeat = agent.act([1], user_id=user) == seen[user] % ARM_COUNT
        assert is_repeat == is_loyal


def test_scores_of_new_user_approach_choice_probabilities():
    probabilities = softmax(-0.4 * np.arange(ARM_COUNT))
    events = make_visits(lambda user, rng: [rng.choice(ARM_COUNT, p=probabilities)], 800, 10**9)
    scores = train_agent(events).scores([1], user_id="new")
    assert scores / (1 - scores) == pytest.approx(probabilities, abs=0.06)


def test_item_without_events_is_scored_from_its_features():
    agent = train_agent(make_visits(choose_in_group), arm_features=np.tile(np.eye(2), (6, 1)))
    agent.add_arms(2, arm_features=np.eye(2))
    mask = np.arange(ARM_COUNT + 2) >= ARM_COUNT
    assert [agent.act([1], mask, user_id=user) for user in range(6)] == [12, 13] * 3


def test_visit_is_trained_on_the_features_from_before_it(monkeypatch):
    events, trained_features = make_visits(choose_in_group, 60, 10), {}
    train_on_visit = ranker._train_on_visit

    def record_features(state, entries, first_number):
        train_on_visit(state, entries, first_number)
        trained_features[first_number] = state.scorer.features.by_arm.copy()

    monkeypatch.setattr(ranker, "_train_on_visit", record_features)
    options = {"arm_features": np.tile(np.eye(2), (6, 1))}
    train_agent(events, **options)
    assert sorted(trained_features) == list(range(0, 118, 2))  # the last visit may continue
    for number, expected in list(trained_features.items())[10::12]:
        agent = train_agent(events[:number], **options)
        agent.scores([1], user_id=events.user_ids[number])
        assert agent.state.scorer.features.by_arm == pytest.approx(expected, abs=1e-5)


def test_visit_is_not_trained_on_events_of_the_same_time(monkeypatch):
    known_counts = []
    monkeypatch.setattr(ranker, "_train_on_visit", lambda *call: known_counts.append(call[-1]))
    train_agent(gg.Events(list("abcdef"), [0] * 6, [1] * 6, [0, 0, 1, 1, 1, 2]))
    assert known_counts == [0, 0, 2, 2, 2]


def test_features_equal_their_formulas():
    agent = train_agent(gg.Events(list("aabbc"), [0, 1, 0, 2, 0], [1, 1, 1, 0, 1], [0] * 5), 4)
    agent.scores([1], user_id="c")
    features = agent.state.scorer.features.by_arm
    # A mean is over the arms with an event, plus one.
    expected = np.log((np.array([3, 1, 0, 0]) + 0.3) / (1 + 0.3))
    assert features[rows.TOTAL_REWARDS] == pytest.approx(expected, abs=0.01)
    expected = np.log1p(np.array([2, 1, 0, 0]) / 0.75)
    assert features[rows.COOCCURRENCE] == pytest.approx(expected, abs=0.01)


def test_gradients_equal_finite_differences():
    agent = train_agent(make_visits(choose_in_group, 40))
    state, scorer = agent.state, agent.state.scorer
    network = scorer.discovery_network

    def compute_logits():
        call_compiled(write_logits, scorer, state.trends, -1, scorer.log.event_count)
        return scorer.logits.copy()

    logits, step = compute_logits(), np.random.default_rng(0).normal(0, 1e-4, len(network.weights))
    expected = network._compute_gradients(scorer.features, np.arange(ARM_COUNT)) @ step
    network.weights[:] += step
    assert compute_logits() - logits == pytest.approx(expected, abs=2e-5)


def test_slots_correct_scores_only_while_no_events_arrive():
    events, rng = make_visits(choose_in_group), np.random.default_rng(0)
    agent, arms = train_agent(events[:-2]), np.arange(1200) % ARM_COUNT
    click_rates = np.where(np.arange(ARM_COUNT) == 5, 0.8, 0.2)
    agent.fit([[1]] * 1200, arms, 1.0 * (rng.random(1200) < click_rates[arms]))
    assert agent.scores([1]) == pytest.approx(click_rates, abs=0.15)
    agent.observe_events(events[-2:])
    expected = agent.scores([1])
    assert np.array_equal(agent.fit([[1]] * 50, [3] * 50, [1] * 50).scores([1]), expected)


def test_saved_agent_continues_identically(tmp_path):
    events = make_visits(choose_in_group, 120)
    agent = train_agent(events[:-21])  # within a visit
    save(agent, tmp_path / "a.agent")
    loaded = load(tmp_path / "a.agent")
    for candidate in agent, loaded:
        candidate.observe_events(events[-21:])
    np.testing.assert_equal(loaded.get_state(), agent.get_state())


def test_memory_is_bounded_at_100_000_items():
    events = make_visits(lambda user, rng: rng.integers(100_000, size=100), 20)
    train_agent(make_visits(choose_in_group, 3)).act([1])  # compiles the kernels
    tracemalloc.start()
    try:
        assert len(set(train_agent(events, 100_000).recommend([1], 10, user_id=7))) == 10
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_untimed_events_keep_each_users_order():
    events = ranker.make_untimed_events(["a"] * 20 + ["b"] * 2, range(22), [1] * 22)
    steps = np.diff(events.timestamps)
    assert steps[:19] == pytest.approx([0, 0.1] * 9 + [0])
    assert steps[20] == pytest.approx(0.5)
