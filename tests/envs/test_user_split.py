"""No split contains another's users, or in time order its future."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_gym.harness.simulation.user_split import split_env
from protocol_support import make_env

SPLITS = ("train", "validation", "test")


def list_arriving_users(env):
    result = gg.run(env, "random")
    return set(env.unwrapped.dataset.users[result.record.rows])


def make_ratings(user_count=50, item_count=6):
    """User u joins at time 10·u in a shuffled file, and rates one item every 35 time units."""
    pairs = [(user, item) for user in range(user_count) for item in range(item_count)]
    table = pd.DataFrame(pairs, columns=["user", "item"]).sample(frac=1, random_state=0)
    rank = (table["item"] + table["user"]) % item_count
    return table.assign(rating=1, timestamp=10 * table["user"] + 35 * rank)


def make_timed_env(unrated="zero", **options):
    dataset = gg.Dataset.from_ratings(make_ratings(), unrated=unrated)
    options = {"arrival_order": "time", "expose_user_id": True} | options
    return gym.make("Table-v0", dataset=dataset, **options)


def count_ratings(users, end_time):
    return len(make_ratings().query("user in @users and timestamp <= @end_time"))


@pytest.mark.parametrize("arrival_order", ["sample", "shuffle", "time"])
def test_splits_have_disjoint_users(arrival_order):
    options = {"warm_start_fraction": 0.5, "arrival_order": arrival_order, "horizon": 500}
    train, validation, test = (list_arriving_users(make_env(split=s, **options)) for s in SPLITS)
    assert train and validation and test
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
    if arrival_order != "time":
        assert [len(train), len(validation), len(test)] == [8, 2, 10]


@pytest.mark.parametrize("unrated", ["zero", "masked"])
@pytest.mark.parametrize(("split", "first_user"), [("test", 40), ("validation", 32)])
def test_warm_start_in_time_order_precedes_first_round(unrated, split, first_user):
    env = make_timed_env(unrated, warm_start_fraction=0.8, split=split)
    _, info = env.reset(seed=0)
    assert int(info["user_id"]) == first_user
    data = env.warm_start_data
    assert sorted(map(int, data.user_ids)) == list(range(first_user))
    assert data.rewards.sum() == count_ratings(range(first_user), 10 * first_user)
    assert data.offered is None or data.offered.sum() == data.rewards.sum()


def test_validation_in_time_order_ends_with_first_test_round():
    env = make_timed_env(warm_start_fraction=0.8, split="validation", slate_size=6)
    result = gg.run(env, "random")
    assert len(result.actions) == 8
    assert result.rewards.sum() == count_ratings(range(32, 40), 400) < 48


def test_tuning_in_time_order_precedes_evaluation():
    tuning, evaluation = split_env(make_timed_env(slate_size=6), None, 0)
    assert set(map(int, list_arriving_users(evaluation))) == set(range(10, 50))
    # The six items are all released at time 40, when user 4 arrives.
    assert set(map(int, list_arriving_users(tuning))) == set(range(4, 10))
    assert gg.run(tuning, "random").rewards.sum() == count_ratings(range(4, 10), 100)


def test_warm_start_in_time_order_lacks_later_rows_and_arms():
    dataset = gg.Dataset(
        None,
        np.ones((4, 2)),
        users=["early", "late", "early", "late"],
        timestamps=[1, 5, 9, 7],
        arm_timestamps=[0, 6],
    )
    env = gym.make("Table-v0", dataset=dataset, arrival_order="time", warm_start_fraction=0.5)
    assert env.warm_start_data.rewards.tolist() == [[1, 0]]


def test_file_order_breaks_ties_between_users():
    events = {"user": list("bcab"), "item": list("xxxy"), "timestamp": [9, 5, 5, 5]}
    dataset = gg.Dataset.from_ratings(pd.DataFrame(events))
    result = gg.run(gym.make("Table-v0", dataset=dataset, arrival_order="time"), "random")
    assert dataset.users[result.record.rows].tolist() == ["c", "a", "b"]
