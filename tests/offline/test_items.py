"""The items table of a log: arm features, and titles as arm names."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gorthaur_gym as gg
from gorthaur_agents import Frozen
from gorthaur_gym.offline.events import read_log
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.matching import align_logs
from support import run_cli

IDS = [f"sku{index}" for index in range(60)]
ITEMS = pd.DataFrame(
    {"item_id": IDS, "title": [f"Film {each}" for each in IDS], "genre": ["drama", "comedy"] * 30}
)[::-1]


@pytest.fixture
def clicks():
    """A uniform log in which only comedies, the odd items, are clicked."""
    actions = np.random.default_rng(0).integers(60, size=2000)
    return pd.DataFrame({"item": np.take(IDS, actions), "click": actions % 2, "prob": 1 / 60})


def convert_to_log(clicks):
    actions = clicks["item"].map(IDS.index)
    return Log(None, actions, clicks.click, clicks.prob, n_arms=60, arm_names=IDS)


@pytest.mark.parametrize("arms", [None, IDS[::-1]])
def test_agents_receive_features_in_arm_order(clicks, arms):
    [log] = align_logs(read_log(clicks, items=ITEMS, arms=arms), [gg.make_agent("random")])
    problem = log.build_problem(1)
    expected = [[1, 0] if int(name[3:]) % 2 else [0, 1] for name in problem.arm_names]
    assert problem.arm_features.tolist() == problem.arm_categories.tolist() == expected


def test_features_let_hybrid_agent_rank_items_that_are_new_after_training():
    periods = np.arange(2000) // 1000
    actions = np.random.default_rng(0).integers(30, size=2000) + 30 * periods
    catalogs = np.take(["|".join(IDS[:30]), "|".join(IDS[30:])], periods)
    log = pd.DataFrame({"item": np.take(IDS, actions), "click": actions % 2, "catalog": catalogs})
    options = {"train": 0.5, "uniform": True, "available": "catalog"}
    assert gg.replay(log, "hybrid-linucb", items=ITEMS, **options).accuracy[2] == 1
    assert gg.replay(log, "hybrid-linucb", **options).accuracy[2] == pytest.approx(0.5, abs=0.05)


def test_items_give_same_estimate_for_every_log_source(clicks, tmp_path):
    table = gg.replay(clicks, "hybrid-linucb", items=ITEMS)
    assert table.accuracy[1] != gg.replay(clicks, "hybrid-linucb").accuracy[1]
    assert_frame_equal(gg.replay(convert_to_log(clicks), "hybrid-linucb", items=ITEMS), table)

    clicks.to_csv(tmp_path / "log.csv", index=False)
    ITEMS.assign(url=IDS).to_csv(tmp_path / "items.csv", index=False)
    arguments = "log.csv", "hybrid-linucb", "--items=items.csv", "--ignore=url", "--json"
    rows = json.loads(run_cli("replay", *arguments, cwd=tmp_path).stdout)
    assert_frame_equal(pd.DataFrame(rows), table, check_dtype=False)


def test_titles_match_agent_that_was_trained_with_items(clicks):
    ratings = pd.DataFrame({"user": 1, "item": IDS, "rating": np.arange(60) == 7}).astype(
        {"rating": int}
    )
    env = gym.make("Table-v0", dataset=gg.Dataset.from_ratings(ratings, items=ITEMS))
    gg.run(env, agent := gg.make_agent("thompson-sampling"), horizon=2000)
    clicks["click"] = clicks["item"] == "sku7"
    for source in clicks, convert_to_log(clicks):
        assert gg.replay(source, Frozen(agent), items=ITEMS).accuracy[2] > 0.95


def test_unlisted_item_is_an_error_unless_it_may_be_missing(clicks):
    for source in clicks, convert_to_log(clicks):
        with pytest.raises(ValueError, match=r"'sku59' is not in .*set unlisted"):
            gg.replay(source, "random", items=ITEMS[1:])
        assert gg.replay(source, "random", items=ITEMS[1:], unlisted="missing").accuracy[1] > 0.4
    with pytest.raises(ValueError, match="already parsed, so items cannot be set"):
        gg.replay(read_log(clicks), "random", items=ITEMS)
