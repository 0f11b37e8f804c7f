"""Repeated, implicit and incomplete rows, as shops and publishers export them."""

import os
from pathlib import Path

import pandas as pd
import pytest

from gorthaur_gym import Dataset
from gorthaur_gym.datasets.user_files import load_user_dataset

REPEATED = pd.DataFrame({"user": 1, "item": "tea", "rating": [1, 5]})


@pytest.fixture
def write_csv(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_text(text)
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(("repeats", "expected"), [("last", 1), ("first", 5)])
@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": [1_718_000_000, 1_705_000_000]},
        {"timestamp": ["2024-06-15", "2024-01-20"]},
        {"Timestamp": ["6/15/2024 8:26", "1/20/2024 9:00"]},
        {"date": ["15 June 2024", "20 January 2024"]},
        {"rated_at": pd.to_datetime(["2024-06-15", "2024-01-20"])},
        {"date": "2024-06-15", "time": ["1:00 PM", "9:00 AM"]},
    ],
)
def test_repeats_follow_time(columns, repeats, expected):
    dataset = Dataset.from_ratings(REPEATED.assign(**columns), threshold=1, repeats=repeats)
    assert dataset.ratings.tolist() == [[expected]]


@pytest.mark.parametrize(
    ("times", "options"), [([7, 7], {}), ([9, 7], {"timestamp": ""})], ids=["tie", "disabled"]
)
def test_repeats_fall_back_to_file_order(times, options):
    table = REPEATED.assign(timestamp=times)
    dataset = Dataset.from_ratings(table, threshold=1, repeats="last", **options)
    assert dataset.ratings.tolist() == [[5]]


def test_repeats_require_valid_times():
    with pytest.raises(ValueError, match="row 1: timestamp is empty"):
        Dataset.from_ratings(REPEATED.assign(timestamp=[9, None]), threshold=1, repeats="last")


@pytest.mark.parametrize(
    ("repeats", "rating", "time"), [("first", 5, 7), ("last", 1, 9), ("max", 5, 9), ("sum", 6, 9)]
)
def test_reward_timestamp_is_last_time_that_reward_depends_on(repeats, rating, time):
    dataset = Dataset.from_ratings(REPEATED.assign(timestamp=[9, 7]), threshold=1, repeats=repeats)
    assert (dataset.ratings[0, 0], dataset.reward_timestamps[0, 0]) == (rating, time)


@pytest.mark.parametrize("load", [Dataset.from_ratings, Dataset.from_events, load_user_dataset])
def test_listed_pairs_have_reward_1(write_csv, load):
    dataset = load(write_csv("user,item,timestamp\n1,a,5\n1,b,6\n2,b,7\n1,a,8\n"))
    assert (dataset.rewards.tolist(), dataset.timestamps.tolist()) == ([[1, 1], [0, 1]], [5, 7])
    assert dataset.ratings is None


def test_other_columns_need_explicit_rating_option(write_csv):
    path = write_csv("user,item,stars\n1,a,1\n")
    with pytest.raises(ValueError, match=r"Set rating to the column of ratings, or to ''"):
        load_user_dataset(path)
    assert load_user_dataset(path, rating="").rewards.tolist() == [[1]]
    with pytest.raises(ValueError, match="each row counts as 1; none reaches threshold 4"):
        load_user_dataset(path, rating="", threshold=4)


@pytest.mark.parametrize("row", [",b,1", "NULL,b,1", "NA,b,1", "2,,1", "2,\\N,1", "2,b,", "2,b,?"])
def test_incomplete_rows_are_rejected_or_skipped_and_counted(write_csv, caplog, row):
    path = write_csv(f"user,item,rating\n1,a,1\n{row}\n{row}\n")
    with pytest.raises(ValueError, match=r"line 3 \(and 1 more\).*set incomplete to 'skip'"):
        Dataset.from_ratings(path)
    assert Dataset.from_ratings(path, incomplete="skip").rewards.tolist() == [[1]]
    assert "skipped 2 of 3 rows" in caplog.text


def test_incomplete_applies_to_events_labels_and_side_tables(write_csv):
    path = write_csv("user,item,event,timestamp\n1,a,buy,5\n,b,buy,6\n2,c,buy,\n3,d,view,7\n")
    users = pd.DataFrame({"user": [1, None, 3], "age": [20, 30, 40]})
    events = Dataset.from_events(path, {"buy": 1, "view": 0}, users, incomplete="skip")
    assert (events.arm_names, events.feature_names) == (("a", "d"), ("age=20", "age=40"))
    labels = Dataset.from_labels(write_csv("x,label\n1,a\n2,\n3,N/A\n4,b\n"), incomplete="skip")
    assert labels.feature_names == ("x=1", "x=4")


def test_ids_that_pandas_wrote_as_floats_join_with_integers(write_csv):
    path = write_csv(pd.DataFrame({"user": [7, None, 8], "item": "a"}).to_csv())
    users = pd.DataFrame({"user": [8, 7], "age": [30, 20]})
    assert Dataset.from_ratings(path, users, incomplete="skip").contexts.tolist() == [
        [1, 0],
        [0, 1],
    ]


@pytest.mark.real_data
def test_from_ratings_reads_online_retail_as_published(caplog):
    dataset = Dataset.from_ratings(
        Path(os.environ["GORTHAUR_DATA"], "online-retail", "online-retail-dataset.csv"),
        user="CustomerID",
        item="StockCode",
        rating="Quantity",
        timestamp="InvoiceDate",
        threshold=1,
        repeats="max",
        incomplete="skip",
    )
    buyer_count, product_count = ((dataset.rewards.sum(axis) > 0).sum() for axis in (1, 0))
    assert (buyer_count, product_count) == (4339, 3665)
    assert dataset.timestamps.min() == pd.Timestamp("2010-12-01 08:26").timestamp()
    assert "skipped 135,080 of 541,909 rows" in caplog.text
