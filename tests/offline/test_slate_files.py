"""Slates and masks in log files, and in `gorthaur replay`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gorthaur_gym as gg
from gorthaur_gym.offline.events import read_log
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.matching import align_logs
from support import run_cli

ITEMS, SLATE_COUNT = np.array(["a", "b", "c", "d", "e"]), 200
OPTIONS = {"slate": "request", "unavailable": "hidden", "user": "visitor"}
LIFETIMES = pd.DataFrame(
    {
        "item": ITEMS,
        "available_from": [None, None, None, None, "2024-01-03 02:00"],
        "available_until": ["2024-01-05 04:00", None, None, None, None],
    }
)


@pytest.fixture
def log():
    """Uniform slates of 2. Item e appears in round 50, a retires in 100, and b is often hidden."""
    rng, masks = np.random.default_rng(0), np.ones((SLATE_COUNT, 5), np.int8)
    masks[:50, 4] = masks[100:, 0] = masks[::3, 1] = 0
    actions = (-rng.random(masks.shape) * masks).argsort(axis=1)[:, :2]
    contexts, rewards = rng.integers(2, size=(SLATE_COUNT, 1)), rng.random(actions.shape) < 0.3
    propensities = 1 / (masks.sum(axis=1, keepdims=True) - [0, 1])
    return Log(contexts, actions, rewards, propensities, n_arms=5, available=masks)


@pytest.fixture
def table(log):
    rounds = np.arange(SLATE_COUNT).repeat(2)
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2024-01-01", periods=SLATE_COUNT, freq="h")[rounds],
            "request": 1000 - rounds,
            "visitor": rounds % 7,
            "mobile": log.contexts[rounds, 0],
            "rank": [1, 2] * SLATE_COUNT,
            "item": ITEMS[log.actions.ravel()],
            "click": log.rewards.ravel(),
            "propensity": log.propensities.ravel(),
            "hidden": np.where(rounds % 3, "", "b"),
        }
    )


def assert_same_rounds(events, expected):
    [log] = align_logs(events, [gg.make_agent("random")])
    for name in "contexts", "actions", "rewards", "propensities":
        np.testing.assert_allclose(getattr(log, name), getattr(expected, name))
    assert np.array_equal(*(each.masks.compute_block(slice(None)) for each in (log, expected)))


def test_read_log_groups_shuffled_rows_and_applies_lifetimes(table, log):
    table = table.assign(score=table.index).sample(frac=1, random_state=0)
    events = read_log(table, lifetimes=LIFETIMES, **OPTIONS)
    assert events.left_out == {"score": "varies within a slate"}
    assert events.user_ids.tolist() == [str(index % 7) for index in range(SLATE_COUNT)]
    assert_same_rounds(events, log)


def test_read_log_ignores_spelling_of_categories_and_lifetime_columns(table):
    lifetimes = LIFETIMES.set_axis(["Item", "Available From", "available-until"], axis=1)
    cities = np.tile(["Lyon", "LYON", "Oslo", "Oslo."], SLATE_COUNT // 2)
    events = read_log(table.assign(city=cities), lifetimes=lifetimes, **OPTIONS)
    assert events.context == ["mobile", "city"]
    assert events.masks.lifetimes[[0, 4]].tolist() == [[0, 0, 100], [4, 50, SLATE_COUNT]]


def test_uniform_propensities_follow_masks_and_positions(table, log):
    table = table.drop(columns="propensity")
    assert_same_rounds(read_log(table, lifetimes=LIFETIMES, uniform=True, **OPTIONS), log)
    with pytest.raises(ValueError, match="is not uniform"):
        read_log(table.assign(item=["c", "d"] * SLATE_COUNT), uniform=True, **OPTIONS)


@pytest.mark.parametrize(
    ("format_list", "name"),
    [("|".join, "log.csv"), (", ".join, "log.csv"), (json.dumps, "log.csv"), (list, "log.parquet")],
)
def test_read_log_parses_lists_of_available_items(table, log, tmp_path, format_list, name):
    masks = log.masks.compute_block(slice(None)).repeat(2, axis=0) == 1
    table["hidden"] = [format_list(ITEMS[mask].tolist()) for mask in masks]
    (table.to_csv if name == "log.csv" else table.to_parquet)(tmp_path / name, index=False)
    events = read_log(tmp_path / name, slate="request", available="hidden", user="visitor")
    assert_same_rounds(events, log)


@pytest.mark.parametrize("uniform", [False, True])
def test_read_log_pads_short_slates(table, log, uniform):
    table = table.drop(index=[3, 41], columns=["propensity"] if uniform else [])
    events = read_log(table, lifetimes=LIFETIMES, uniform=uniform, **OPTIONS)
    actions = log.actions.copy()
    actions[[1, 20], 1] = -1
    assert_same_rounds(events, replace(log, actions=actions))
    estimates = gg.replay(events, "linucb", train=0.05)
    assert estimates.accuracy.notna().all()
    assert estimates.rounds[:3].tolist() == [190, 190, 189]


def test_available_item_that_is_never_logged_is_unsupported():
    table = pd.DataFrame({"item": ["a", "b"] * 50, "click": 1, "prob": 0.5, "offered": "a|b|c"})
    estimates = gg.replay(table, "frozen:agent=random", available="offered")
    assert estimates.uncovered[1] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        ("rank", "1", "row 3: request '999' has the same rank"),
        ("rank", "1.5", "row 3: rank '1.5' is not one of 100 integer positions"),
        ("rank", "4", "row 3: rank '4' follows a position that no row has"),
        ("request", "5", "row 3: request '5' lacks an earlier position"),
        ("request", "", "row 3: request is empty"),
        ("visitor", "9", "row 3: visitor '9' differs from the first row of its slate"),
        ("item", "e", "row 3: item 'e' is not available in its round"),
    ],
)
def test_read_log_reports_row_of_invalid_slate(table, column, text, message):
    table = table.astype(str)
    table.loc[3, column] = text
    with pytest.raises(ValueError, match=message):
        read_log(table, lifetimes=LIFETIMES, **OPTIONS)


def test_read_log_rejects_inconsistent_options(table):
    for source, options, message in [
        (table.assign(item="c"), {}, "occurs twice in its slate"),
        (table.assign(score=table.index), {"context": "score"}, "differs from the first row"),
        (table.drop(columns="rank"), {}, "set position to one of"),
        (table.drop(columns="timestamp"), {"lifetimes": LIFETIMES}, "needs the log's time column"),
        (table, {"lifetimes": LIFETIMES, "shuffle": True}, "cannot be combined"),
        (table.assign(timestamp=table.index), {"lifetimes": LIFETIMES}, "is not a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_log(source, **OPTIONS, **options)


def test_replay_command_evaluates_slates(table, log, tmp_path):
    table.to_csv(tmp_path / "log.csv", index=False)
    LIFETIMES.to_csv(tmp_path / "items.csv", index=False)
    options = OPTIONS | {"lifetimes": "items.csv", "click-model": "position"}
    arguments = [f"--{name}={value}" for name, value in options.items()]
    arguments += ["--examination=1,0.9", "--json", "log.csv", "frozen:agent=random"]
    rows = json.loads(run_cli("replay", *arguments, cwd=tmp_path).stdout)
    log = replace(log, user_ids=np.arange(SLATE_COUNT) % 7)
    expected = gg.replay(log, "frozen:agent=random", click_model="position", examination=[1, 0.9])
    assert_frame_equal(pd.DataFrame(rows), expected, check_dtype=False)


@pytest.mark.real_data
def test_open_bandit_dataset_estimates_by_position():
    path = Path(os.environ["GORTHAUR_DATA"], "obd", "bts", "all.csv")
    raw, table = pd.read_csv(path), gg.replay(path, "frozen:agent=random", position="position")
    observed, weighted = table.accuracy[1:4].tolist(), table.accuracy[5:8].tolist()
    assert observed == pytest.approx(raw.groupby("position").click.mean().tolist())
    expected = (raw.click / 80 / raw.propensity_score).groupby(raw.position).mean()
    assert weighted[0] == pytest.approx(expected[1])
    # Later marginals are sampled, and a sample can miss a click of large weight.
    events = read_log(path, position="position")
    runs = [gg.replay(events, "frozen:agent=random", seed=seed).accuracy[5:8] for seed in (1, 2)]
    assert np.median([weighted, *runs], axis=0) == pytest.approx(expected.tolist(), rel=0.1)


@pytest.mark.real_data
def test_uniform_open_bandit_log_supports_every_action():
    path = Path(os.environ["GORTHAUR_DATA"], "obd", "random", "all.csv")
    table = gg.replay(path, "gorthaur-target", train=0.5, position="position")
    assert not table.uncovered.any()
    assert table.note[table.accuracy.isna()].str.contains("sample").all()
