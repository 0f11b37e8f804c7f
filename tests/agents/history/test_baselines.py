"""`ItemKNN`, `EASE` and `ImplicitAgent` against their formulas, and the log that they share."""

import copy
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import gorthaur_gym as gg
from gorthaur_agents import EASE, ImplicitAgent, ItemKNN, load, save
from gorthaur_agents.core.state import export_parameters, restore_parameters
from gorthaur_agents.history.event_log import EventLog
from gorthaur_gym.core.warm_start import WarmStartData

RNG = np.random.default_rng(0)
REWARDS = (RNG.random((30, 8)) < 0.4) * RNG.choice([0.5, 1], (30, 8))
REWARDS[:, 0] = 1
parametrize_baselines = pytest.mark.parametrize(
    "make", [ItemKNN, EASE, pytest.param(ImplicitAgent, marks=pytest.mark.implicit)]
)


def make_events(rewards=REWARDS):
    users, arms = rewards.nonzero()
    return gg.Events(users.tolist(), arms, rewards[users, arms], np.arange(len(arms)))


def train_agent(agent, events=None, arm_count=8):
    agent.reset(gg.Problem(1, arm_count), seed=0)
    agent.observe_events(make_events() if events is None else events)
    return agent


def solve_ease_by_column(matrix, ridge):
    """Return the ridge regression of each column on the others, which EASE has in closed form."""
    size = matrix.shape[1]
    weights = np.zeros((size, size))
    for column in range(size):
        is_other = np.arange(size) != column
        inputs = matrix[:, is_other]
        gram = inputs.T @ inputs + ridge * np.eye(size - 1)
        weights[is_other, column] = np.linalg.solve(gram, inputs.T @ matrix[:, column])
    return weights


def test_ease_equals_ridge_regression_of_each_item_on_the_others():
    agent = train_agent(EASE(ridge=3))
    scores = [agent.scores([1], user_id=user) for user in range(30)]
    assert scores == pytest.approx(REWARDS @ solve_ease_by_column(REWARDS, 3), abs=1e-5)


def test_ease_covers_most_popular_items():
    arms, expected = REWARDS.sum(axis=0).argsort()[-3:], np.zeros(8)
    expected[arms] = REWARDS[4, arms] @ solve_ease_by_column(REWARDS[:, arms], 3)
    scores = train_agent(EASE(ridge=3, max_items=3)).scores([1], user_id=4)
    assert scores == pytest.approx(expected, abs=1e-5)


def test_ease_reads_new_events_at_once_and_refits_on_schedule():
    agent, new_row = train_agent(EASE(ridge=3, refit_fraction=0.5)), np.eye(8)[1] + np.eye(8)[2]
    agent.observe_events(gg.Events(["new"] * 2, [1, 2], [1, 1], [900, 900]))
    expected = new_row @ solve_ease_by_column(REWARDS, 3)
    assert agent.scores([1], user_id="new") == pytest.approx(expected, abs=1e-5)
    agent.observe_events(make_events())  # each pair counts once
    expected = new_row @ solve_ease_by_column(np.vstack([REWARDS, new_row]), 3)
    assert agent.scores([1], user_id="new") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("exponent", [0, 0.5])
def test_item_knn_equals_normalized_cooccurrence(exponent):
    agent, totals = train_agent(ItemKNN(exponent, half_life=None)), REWARDS.sum(axis=0)
    for user, row in enumerate(REWARDS):
        others = np.delete(REWARDS, user, axis=0)
        similarities = others.T @ others / np.outer(totals ** (1 - exponent), totals**exponent)
        expected = row @ similarities / np.count_nonzero(row)
        assert agent.scores([1], user_id=user) == pytest.approx(expected)


def test_item_knn_weights_recent_events_and_items():
    # Ann and Bo share item 0 with Cy. Their other items are one and zero half-lives old.
    users, arms = ["ann", "bo", "cy", "cy", "ann", "bo"], [0, 0, 3, 0, 1, 2]
    events = gg.Events(users, arms, [1] * 6, [0, 0, 0, 0, 50, 100])
    agent = train_agent(ItemKNN(0, history_length=1, half_life=0.5), events)
    assert agent.scores([1], user_id="cy")[1:4] == pytest.approx([1 / 6, 1 / 3, 0])


@pytest.mark.implicit
@pytest.mark.parametrize("model", ["als", "bpr", "lmf", "cosine", "tfidf", "bm25"])
def test_implicit_model_recommends_item_of_the_users_group(model):
    rewards = np.kron(np.eye(2), np.ones((40, 6)))
    rewards[0, 5] = rewards[40, 11] = 0
    settings = {"factors": 4, "regularization": 1} if model == "als" else {}
    agent = train_agent(ImplicitAgent(model, **settings), make_events(rewards), 12)
    assert [agent.act([1], 1 - rewards[user], user_id=user) for user in (0, 40)] == [5, 11]


@pytest.mark.implicit
def test_als_scores_equal_the_librarys_recommendations():
    from implicit.cpu.als import AlternatingLeastSquares

    agent, matrix = train_agent(ImplicitAgent(factors=4, regularization=2)), csr_matrix(REWARDS)
    seed = agent.get_state()["parameters"]["model"]["seed"].item()
    model = AlternatingLeastSquares(4, 2, alpha=3, random_state=seed, num_threads=1)
    model.fit(matrix, show_progress=False)
    arms, scores = model.recommend(5, matrix[5], 8, False, recalculate_user=True)
    assert agent.scores([1], user_id=5)[arms] == pytest.approx(scores, abs=1e-4)


@parametrize_baselines
def test_unknown_user_gets_share_of_rewards(make):
    scores = train_agent(make(half_life=None)).scores([1], user_id="new")
    assert scores == pytest.approx(REWARDS.sum(axis=0) / REWARDS.sum())


@parametrize_baselines
def test_table_and_slots_train_like_events(make):
    agent, rewards = make(half_life=None), REWARDS[-1]
    data = WarmStartData(np.ones((29, 1)), REWARDS[:-1])
    agent.reset(gg.Problem(1, 8, warm_start_data=data), seed=0)
    agent.fit([[1]] * 8, range(8), rewards, user_ids=[29] * 8)
    reference = train_agent(make(half_life=None), make_events(REWARDS[:-1]))
    reference.observe_events(make_events()[-np.count_nonzero(rewards) :])
    assert agent.scores([1], user_id=29) == pytest.approx(reference.scores([1], user_id=29))


@parametrize_baselines
def test_saved_agent_continues_identically(make, tmp_path):
    events = make_events()
    agent = train_agent(make(), events[:-20])
    agent.observe_events(events[-20:-18])  # after the last fit
    save(agent, tmp_path / "a.agent")
    loaded = load(tmp_path / "a.agent")
    for batch in events[:0], events[-18:]:
        for candidate in agent, loaded:
            candidate.observe_events(batch)
        assert np.array_equal(loaded.scores([1], user_id=3), agent.scores([1], user_id=3))


@parametrize_baselines
def test_memory_is_bounded_at_100_000_items(make):
    users, arms = np.arange(30_000) // 10, RNG.integers(100_000, size=30_000)
    events = gg.Events(users.tolist(), arms, np.ones(30_000), np.arange(30_000))
    train_agent(make()).act([1], user_id=0)  # compiles the kernels
    tracemalloc.start()
    try:
        agent = train_agent(make(), events, 100_000)
        assert len(set(agent.recommend([1], 10, user_id=7))) == 10
        agent.get_state()
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_full_log_evicts_oldest_events():
    log = EventLog.create(3, capacity=4)
    log.extend(*map(np.array, ([1, 1, 2, 2, 3, 2], [0, 1, 0, 1, 2, 0], [1] * 5 + [0.5], [0] * 6)))
    restore_parameters(restored := EventLog.create(3, capacity=4), export_parameters(log))
    for candidate in log, restored:
        assert candidate.arm_totals.tolist() == [0.5, 1, 1]
        assert candidate.build_matrix(6).toarray()[-2:].tolist() == [[0.5, 1, 0], [0, 0, 1]]
        assert candidate.build_matrix(5).toarray()[-2:].tolist() == [[1, 1, 0], [0, 0, 1]]


def test_state_with_invalid_arm_is_refused():
    agent = train_agent(EASE())
    for node in "log", "model":
        state = copy.deepcopy(agent.get_state())
        state["parameters"][node]["arms"][0] = 8
        with pytest.raises(ValueError, match=r"arms.* contains 8"):
            agent.set_state(state)
