"""A dataset that comes with its warm start and its splits."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_gym.catalog.downloads import get_data_directory
from gorthaur_gym.datasets.event_log import EventLog, FixedSplit
from visit_support import CountingAgent


def make_env(**options):
    log = EventLog([2, 0, 0, 3], [1, 0, 1, 0], [1, 0, 1, 1], [1, 2, 3, 4])
    split = FixedSplit(log, np.array(["test", "validation", "test", ""]))
    dataset = gg.Dataset(None, np.ones((4, 2)), offered=np.ones((4, 2)), fixed_split=split)
    options = {"arrival_order": "shuffle", "expose_user_id": True} | options
    return gym.make("Table-v0", dataset=dataset, **options)


@pytest.mark.parametrize(
    ("options", "expected_rows"),
    [
        ({}, [0, 2]),
        ({"warm_start_fraction": 1}, [0, 2]),
        ({"warm_start_fraction": 1, "split": "validation"}, [1]),
    ],
)
def test_only_the_rows_of_the_split_arrive(options, expected_rows):
    assert sorted(gg.run(make_env(**options), CountingAgent()).record.rows) == expected_rows


def test_warm_start_is_the_earliest_share_of_the_log():
    data = make_env(warm_start_fraction=0.5).warm_start_data
    assert data.events == gg.Events([2, 0], [1, 0], [1, 0], [1, 2])
    assert data.user_ids == [0, 2]
    assert data.rewards.toarray().tolist() == [[0, 0], [0, 1]]
    assert data.offered.toarray().tolist() == [[1, 0], [0, 1]]


@pytest.mark.real_data
def test_kuairand_equals_pandas_computation():
    random_log, standard_log = (
        pd.read_csv(path, usecols=["user_id", "video_id", "time_ms", "is_click"], engine="pyarrow")
        for path in sorted(get_data_directory().glob("kuairand/log_*.csv"))
    )
    assert standard_log["time_ms"].max() < random_log["time_ms"].min()
    exposures = random_log.sort_values("time_ms").drop_duplicates(["user_id", "video_id"])
    users = exposures.groupby("user_id")["is_click"].agg(["size", "mean"]).query("size >= 20")
    env, agent = gym.make("KuaiRand-v0"), CountingAgent()
    result = gg.run(env, agent)
    assert result.actions.shape == (len(users), 5)
    assert result.references["uniform"] == pytest.approx(users["mean"].mean(), abs=1e-5)
    clicks = standard_log.groupby("video_id")["is_click"].sum()
    assert np.array_equal(
        agent.totals, clicks.reindex(list(map(int, env.dataset.arm_names)), fill_value=0)
    )
