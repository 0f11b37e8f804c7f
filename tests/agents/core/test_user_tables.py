"""Agents keep every user's history up to their limit, and serve a new user from its context."""

import copy
from collections import OrderedDict

import numba
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import EpsilonGreedy, GorthaurTarget, InteractiveCF, Personal
from gorthaur_agents.collaborative.histories import ENTRY_DTYPE, record_reward
from gorthaur_agents.core.state import export_parameters, restore_parameters
from gorthaur_agents.core.user_rows import UserRows, UserTable


@numba.njit
def record_rewards(rows, keys, items):
    for index in range(len(keys)):
        record_reward(rows, keys[index], items[index], 1.0)


def read_rows(rows):
    """Return each key's items, from the least to the most recently used key."""
    stored = export_parameters(UserTable(rows, {}))
    items = np.split(stored["entries"]["arm"], stored["lengths"].cumsum())
    return [(stored["keys"][i], items[i].tolist()) for i in stored["access_times"].argsort()]


@pytest.mark.parametrize("max_users", [1, 7, 300])
def test_rows_match_a_least_recently_used_dictionary(max_users):
    rng, expected = np.random.default_rng(0), OrderedDict()
    all_keys = rng.integers(1, 2**64, 2 * max_users + 1, np.uint64)
    rows = UserRows.create(max_users, ENTRY_DTYPE, arm_count=30, max_length=9)
    for step in range(6):
        keys = rng.choice(all_keys[: max_users + step * max_users // 4 + 1], 5000)
        items = rng.integers(30, size=5000)
        record_rewards(rows, keys, items)
        for key, item in zip(keys, items, strict=True):
            expected[key] = [*(i for i in expected.pop(key, []) if i != item), item][-9:]
            if len(expected) > max_users:
                expected.popitem(last=False)
        assert read_rows(rows) == list(expected.items())
        stored = export_parameters(UserTable(rows, {}))
        rows = UserRows.create(max_users, ENTRY_DTYPE, arm_count=30, max_length=9)
        restore_parameters(UserTable(rows, {}), stored)


def test_entry_limit_empties_the_rows_of_the_least_recently_used():
    rows = UserRows.create(100, ENTRY_DTYPE, arm_count=4)
    rows = rows._replace(
        entries=rows.entries[:80], free_range=np.array([0, 40]), max_entry_count=24
    )
    record_rewards(rows, np.arange(1, 101, dtype=np.uint64).repeat(4), np.tile(np.arange(4), 100))
    histories = [items for _, items in read_rows(rows)]
    assert 6 <= (kept_count := sum(map(bool, histories))) <= 10
    assert histories[-kept_count:] == [[0, 1, 2, 3]] * kept_count


def test_a_million_users_are_kept_with_one_entry_each():
    rows = UserRows.create(InteractiveCF().max_users, ENTRY_DTYPE, 10_000, max_length=128)
    keys = np.random.default_rng(0).integers(1, 2**64, 10**6, np.uint64)
    record_rewards(rows, keys, np.arange(10**6) % 10_000)
    stored = export_parameters(UserTable(rows, {}))
    assert np.array_equal(stored["keys"], keys)
    assert np.array_equal(stored["entries"]["arm"], np.arange(10**6) % 10_000)
    assert rows.free_range[0] <= 2 * 10**6


@pytest.mark.parametrize(
    ("make", "arm_count", "user_count"),
    [(InteractiveCF, 10, 12_000), (InteractiveCF, 10, 100_000), (Personal, 1000, 12_000)],
)
def test_fit_forgets_no_user(make, arm_count, user_count):
    agent, arms = make(), np.arange(user_count) % arm_count
    agent.reset(gg.Problem(1, arm_count), seed=0)
    agent.fit(np.ones((user_count, 1)), arms, np.ones(user_count), user_ids=range(user_count))
    agent.add_arms(arm_count)
    users = copy.deepcopy(agent).get_state()["parameters"]["histories"]["users"]
    assert np.array_equal(users["entries"]["arm"], arms)
    assert agent.scores([1], user_id=0)[0] > agent.scores([1], user_id="new")[0]


def test_user_diversity_keeps_more_users_than_a_dense_table_could():
    agent = GorthaurTarget(members=["most-popular"], user_diversity=0.9)
    agent.reset(gg.Problem(1, 200_000, horizon=10**6), seed=0)
    for user_id in range(3000):  # 64 MiB of bit sets hold 2,684 of these users
        agent.act([1], user_id=user_id)
    users = agent.get_state()["parameters"]["penalties"]["user_diversity"]["users"]
    assert users["lengths"].tolist() == [1] * 3000


def test_case_base_keeps_every_situation_and_borrows_from_recent_ones():
    contexts = (np.arange(6000)[:, None] >> np.arange(14)) & 1
    agent = EpsilonGreedy(per_situation=True, borrow=0)
    agent.reset(gg.Problem(14, 7), seed=0)
    agent.fit(contexts, np.arange(6000) % 7, np.ones(6000))
    assert [agent.scores(context).argmax() for context in contexts] == [i % 7 for i in range(6000)]
    assert agent.scores([*contexts[5887, :13], 1]).argmax() == 5887 % 7


def train_on_cities(agent, user_ids=None):
    """Train on users whose city is the index of the only item that they like."""
    for index in range(600):
        context, user_id = np.eye(3)[index % 3], user_ids and user_ids[index]
        action = agent.act(context, user_id=user_id)
        agent.observe(context, action, float(action == index % 3), user_id=user_id)


@pytest.mark.parametrize("make", [Personal, InteractiveCF, lambda: GorthaurTarget(0.3)])
def test_new_user_is_served_like_a_round_without_an_id(make):
    agent = make()
    agent.reset(gg.Problem(3, 3), seed=0)
    train_on_cities(agent)
    for city, context in enumerate(np.eye(3)):
        assert np.array_equal(agent.scores(context, user_id=city), agent.scores(context))
        assert agent.act(context, user_id=city) == city
        # A reward for another item does not discard what the context has taught.
        agent.observe(context, (city + 1) % 3, 0.0, user_id=city)
        assert agent.act(context, user_id=city) == city


@pytest.mark.parametrize("make", [Personal, InteractiveCF])
def test_users_with_ids_correct_an_outdated_context_history(make):
    agent = make()
    agent.reset(gg.Problem(3, 3), seed=0)
    agent.fit(np.eye(3).repeat(2, axis=0), [0, 1, 1, 2, 2, 0], [0, 1] * 3)
    train_on_cities(agent, user_ids=range(600))
    assert [agent.act(context, user_id="new") for context in np.eye(3)] == [0, 1, 2]
