"""Event logs, context columns, timestamps and item categories in the importers."""

import numpy as np
import pandas as pd
import pytest

from gorthaur_gym import Dataset, Problem
from gorthaur_gym.datasets.alignment import align_dataset
from gorthaur_gym.datasets.matrices import get_dense_rows
from gorthaur_gym.datasets.user_files import load_user_dataset

REWARDS = {"view": 0, "click": 0.5, "buy": 1}
PAIRS = pd.DataFrame({"user": [1, 1, 2], "item": ["b", "a", "b"]})
RATINGS, EVENTS = PAIRS.assign(rating=[1, 0, 1]), PAIRS.assign(event=["view", "Buy", "click"])
DAYS = pd.to_datetime(["1970-01-15", "1970-01-14", "1970-01-16"])
SECONDS = [86_400 * day for day in (14, 13, 15)]


def to_dense(matrix):
    return get_dense_rows(matrix, np.arange(matrix.shape[0]))


def write_table(table, directory, suffix):
    """Return the path of a copy of `table`, or `table` itself for an empty `suffix`."""
    path = directory / f"table.{suffix}"
    if suffix:
        getattr(table, f"to_{suffix}")(path, index=False)
    return path if suffix else table


@pytest.mark.parametrize("context_columns", [[], ["day"], ["day", "city"]])
def test_from_events_matches_pandas(context_columns):
    rng, size = np.random.default_rng(0), 600
    choices = {"user": 20, "item": 30, "event": [*REWARDS], "day": [*"xy"], "city": [*"pqr"]}
    log = pd.DataFrame({name: rng.choice(values, size) for name, values in choices.items()})
    log = log.assign(timestamp=rng.integers(10**9, size=size), reward=log["event"].map(REWARDS))
    dataset = Dataset.from_events(log, REWARDS, context_columns=context_columns, unrated="masked")
    keys = ["user", *context_columns]
    expected = log.pivot_table("reward", keys, "item", "max")
    np.testing.assert_array_equal(to_dense(dataset.rewards), expected.fillna(0))
    np.testing.assert_array_equal(to_dense(dataset.offered), expected.notna())
    np.testing.assert_array_equal(dataset.timestamps, log.groupby(keys)["timestamp"].min())
    np.testing.assert_array_equal(dataset.arm_timestamps, log.groupby("item")["timestamp"].min())
    last_times = log.pivot_table("timestamp", keys, "item", "max", fill_value=0)
    np.testing.assert_array_equal(dataset.reward_timestamps.toarray(), last_times)
    rows = expected.index.to_frame(index=False)
    assert dataset.users.tolist() == rows["user"].astype(str).tolist()
    if context_columns:
        np.testing.assert_array_equal(dataset.contexts, pd.get_dummies(rows[sorted(keys[1:])]))


@pytest.mark.parametrize(
    ("event_rewards", "message"),
    [
        (None, "event types found are Buy, click, view.*--event-rewards"),
        ({"view": 0, "buy": 1}, "row 2: event 'click' is not in .* found are Buy, click, view"),
        (REWARDS | {"buy": 5}, "reward of the event type 'buy' must be .* at most 1"),
    ],
)
def test_from_events_rejects_invalid_rewards(event_rewards, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_events(EVENTS, event_rewards)


def test_from_events_accepts_integer_types():
    dataset = Dataset.from_events(PAIRS.assign(event=[1, 2, 2]), {1: 0, 2: 1})
    assert dataset.rewards.tolist() == [[1, 0], [0, 1]]


def test_from_ratings_parses_full_width_decimals():
    dataset = Dataset.from_ratings(PAIRS.assign(rating=["０．５", "1", "0"]))
    assert dataset.rewards.tolist() == [[1, 0.5], [0, 0]]


def test_context_columns_merge_spellings_and_follow_user_features():
    ratings = pd.DataFrame(
        {"user": [1, 1, 1, 1, 2], "item": [*"ababa"], "rating": [1, 0, 0, 1, 1]}
        | {"day": ["Weekend", "weekend", "NA", None, "Weekend"]}
    )
    users = pd.DataFrame({"user": [2, 1], "size": [40, 20]})
    dataset = Dataset.from_ratings(
        ratings, users, context_columns="DAY", numeric_encoding="standardize"
    )
    assert dataset.feature_names == ("size", "DAY=Weekend", "DAY=(missing)")
    assert dataset.contexts.tolist() == [[-1, 0, 1], [-1, 1, 0], [1, 1, 0]]
    assert dataset.rewards.tolist() == [[0, 1], [1, 0], [1, 0]]
    assert dataset.encoder.apply({"size": 50, "day": "weekend"}).tolist() == [2, 1, 0]
    assert (dataset.encoder.apply(dataset.source_columns.to_frame()) == dataset.contexts).all()


@pytest.mark.parametrize(
    ("context_columns", "message"),
    [("rating", "exclude user, item and rating"), ("dya", "mean day"), ("day", "rename one")],
)
def test_context_columns_reject_invalid_column(context_columns, message):
    users = pd.DataFrame({"user": [1, 2], "day": ["x", "y"]})
    with pytest.raises(ValueError, match=message):
        Dataset.from_ratings(RATINGS.assign(day="x"), users, context_columns=context_columns)


@pytest.mark.parametrize("suffix", ["", "csv", "parquet"])
@pytest.mark.parametrize(
    "times",
    [SECONDS, np.array(SECONDS, float), DAYS, DAYS.date, DAYS.tz_localize("UTC").tz_convert("CET")],
)
def test_from_ratings_reads_timestamps_by_default(times, suffix, tmp_path):
    dataset = Dataset.from_ratings(write_table(RATINGS.assign(TimeStamp=times), tmp_path, suffix))
    assert dataset.timestamps.tolist() == SECONDS[1:]
    assert dataset.arm_timestamps.tolist() == [SECONDS[1], SECONDS[0]]


@pytest.mark.parametrize("suffix", ["", "csv", "parquet"])
@pytest.mark.parametrize(
    "times", [["1", "soon", "2"], [1, None, 2], [None] * 3, [[1], [2], [3]], DAYS - DAYS[0]]
)
def test_from_ratings_skips_invalid_default_timestamps(times, suffix, tmp_path):
    source = write_table(RATINGS.assign(timestamp=times), tmp_path, suffix)
    assert Dataset.from_ratings(source).checksum == Dataset.from_ratings(RATINGS).checksum


def test_timestamp_option_parses_any_date_format(tmp_path):
    path = write_table(RATINGS.assign(when=DAYS.strftime("%d/%m/%Y")), tmp_path, "csv")
    assert Dataset.from_ratings(path, timestamp="when").timestamps.tolist() == SECONDS[1:]


def test_from_events_rejects_invalid_timestamp_unless_disabled(tmp_path):
    path = write_table(EVENTS.assign(timestamp=["1", "soon", "2"]), tmp_path, "csv")
    with pytest.raises(ValueError, match="line 3: timestamp 'soon' is not a date or a number"):
        Dataset.from_events(path, REWARDS)
    assert Dataset.from_events(path, REWARDS, timestamp="").timestamps is None


def test_from_labels_excludes_only_named_timestamp_from_features():
    table = pd.DataFrame({"label": [*"aba"], "timestamp": [3, 2, 1], "size": [1, 1, 2]})
    default, named = Dataset.from_labels(table), Dataset.from_labels(table, timestamp="timestamp")
    assert (default.encoder.columns, named.encoder.columns) == (["size", "timestamp"], ["size"])
    for dataset in default, named:
        assert (dataset.timestamps.tolist(), dataset.arm_timestamps.tolist()) == ([3, 2, 1], [1, 2])


def test_items_table_provides_categories():
    items = pd.DataFrame({"item": [*"ab"], "price": [1, 3], "tags": ["hot|new", None]})
    dataset = Dataset.from_events(EVENTS, REWARDS, items=items, numeric_encoding="standardize")
    assert dataset.arm_features.tolist() == [[-1, 1, 1, 0], [1, 0, 0, 1]]
    assert dataset.arm_categories.tolist() == [[1, 1], [0, 0]]
    assert dataset.category_names == ("hot", "new")
    dataset = Dataset.from_ratings(RATINGS, items=items.assign(brand=["x", "y"]))
    assert dataset.category_names == ("brand=x", "brand=y", "tags=hot", "tags=new")


@pytest.mark.parametrize("encodings", [("bins", "standardize"), ("standardize", "bins")])
def test_align_dataset_applies_trained_numeric_encoding(encodings):
    users = pd.DataFrame({"user": [1, 2], "age": [20, 40]})
    trained = Dataset.from_ratings(RATINGS, users, numeric_encoding=encodings[0])
    items = pd.DataFrame({"item": [*"ab"], "tags": ["x|y", "y"]})
    ratings = RATINGS.assign(timestamp=[0, 7, 6])
    dataset = Dataset.from_ratings(
        ratings, users.assign(age=30), items, numeric_encoding=encodings[1]
    )
    problem = Problem(
        trained.n_features,
        3,
        arm_names=("b", "c", "a"),
        encoder=trained.encoder,
        context_type=trained.context_type,
    )
    aligned = align_dataset(dataset, problem)
    assert aligned.context_type == trained.context_type
    assert aligned.contexts.tolist() == [[0, 1] if encodings[0] == "bins" else [0]] * 2
    assert aligned.arm_categories.tolist() == [[0, 1], [0, 0], [1, 1]]
    assert (aligned.timestamps.tolist(), aligned.arm_timestamps.tolist()) == ([0, 6], [0, 0, 7])
    times = aligned.reward_timestamps
    assert (times.nnz, times.toarray().tolist()) == (3, [[0, 0, 7], [6, 0, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "is an event log.*Buy, click, view.*--event-rewards"),
        ({"threshold": 1}, "is an event log"),
        ({"rating": "stars"}, "unknown column 'stars'"),
        ({"event_rewards": "view,click=1"}, "must have the form view=0,click=1"),
        ({"event_rewards": "view=0,view=1"}, "'view' twice"),
        ({"event_rewards": REWARDS, "threshold": 1}, "threshold applies only to ratings"),
    ],
)
def test_load_user_dataset_rejects_invalid_event_options(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_user_dataset(write_table(EVENTS, tmp_path, "csv"), **options)
