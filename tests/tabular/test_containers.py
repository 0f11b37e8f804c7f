"""JSON records, Parquet as pandas and PyArrow write it, and archives."""

import gzip
import json
import tarfile
import zipfile

import pandas as pd
import pytest

from gorthaur_gym import Dataset, Encoder
from gorthaur_gym.datasets.user_files import load_user_dataset
from gorthaur_gym.tabular.reading import read_table

FRAME = pd.DataFrame({"user": [1, 2, 3, 4], "item": ["007", "7", "7", "8"], "rating": [5, 1, 4, 2]})
EXPECTED = FRAME.astype(str).to_dict("list")
REVIEWS = [
    {"overall": 5.0, "reviewerID": "A1", "asin": "0439", "reviewTime": "09 13, 2009", "vote": "2"},
    {"overall": 2, "reviewerID": "A2", "asin": "0439", "reviewTime": "01 2, 2010", "text": "a\nb"},
    {"asin": "B00X", "overall": 4.0, "reviewerID": "A1", "reviewTime": "09 14, 2009", "style": {}},
]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("reviews.jsonl", format_json_lines(REVIEWS).encode()),
        ("reviews.json.gz", gzip.compress(format_json_lines(REVIEWS).encode())),
        ("reviews.txt", format_json_lines(REVIEWS).replace("\n", "\r\n\r\n").encode("utf-16")),
        ("reviews.json", json.dumps(REVIEWS, indent=2).encode()),
    ],
    ids=["lines", "gzip", "utf-16", "array"],
)
def test_from_ratings_reads_json_reviews(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    columns = {"user": "reviewerID", "item": "asin", "rating": "overall", "timestamp": "reviewTime"}
    dataset = load_user_dataset(tmp_path / name, threshold=4, **columns)
    assert (dataset.arm_names, dataset.ratings.tolist()) == (("0439", "B00X"), [[5, 4], [2, 0]])
    assert dataset.timestamps[0] == pd.Timestamp("2009-09-13").timestamp()


def test_read_table_keeps_long_json_ids_and_line_numbers(tmp_path):
    path = tmp_path / "table.jsonl"
    path.write_text('{"id": 9007199254740993, "a": true}\n\n{"id": null, "a": 1.5}\n')
    table = read_table(path)
    assert table.to_dict("list") == {"id": ["9007199254740993", ""], "a": ["True", "1.5"]}
    assert table.index.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("last_line", "message"),
    [('{"a": 1', "line 20001: invalid JSON"), ("[1]", "record 20001 is not a JSON object")],
)
def test_read_table_locates_invalid_json(tmp_path, last_line, message):
    path = tmp_path / "table.jsonl"
    path.write_text(format_json_lines([{"a": "x" * 60}] * 20_000) + last_line)
    with pytest.raises(ValueError, match=message):
        read_table(path)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_objects_become_columns(tmp_path, suffix):
    items = [
        {"item": "007", "shop": {"wifi": "free"}, "hours": {"monday": "9-5", "friday": "9-1"}},
        {"item": "7", "shop": {"wifi": "no"}, "hours": None},
        {"item": "8", "shop": None, "hours": None},
    ]
    (tmp_path / "items.jsonl").write_text(format_json_lines(items))
    pd.DataFrame(items).to_parquet(tmp_path / "items.parquet")
    path = tmp_path / f"items.{suffix}"
    dataset = Dataset.from_ratings(FRAME, items=path, threshold=4, ignore="hours")
    assert dataset.category_names == ("free", "no")
    assert dataset.arm_features.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert Encoder.fit(path, ignore=["item", "hours"]).apply(items[1]).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: FRAME.set_index("user").to_parquet(path),
        lambda path: FRAME.set_index("user", drop=False).to_parquet(path),
        lambda path: FRAME.set_index(["user", "item"]).to_parquet(path),
        lambda path: FRAME.set_axis([9, 3, 5, 1]).to_parquet(path),
        lambda path: FRAME.astype("category").to_parquet(path, row_group_size=1),
        lambda path: FRAME.to_parquet(path, partition_cols=["item"]),
        lambda path: FRAME.to_parquet(path, partition_cols=["item", "user"]),
    ],
    ids=["range", "kept", "levels", "unnamed", "row groups", "partition", "partitions"],
)
@pytest.mark.parametrize("name", ["table.parquet", "table.parquet.gzip"])
def test_read_table_reads_parquet_as_pandas_writes_it(tmp_path, write, name):
    write(tmp_path / name)
    assert read_table(tmp_path / name).to_dict("list") == EXPECTED


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet"])
def test_read_table_reads_any_format_inside_archive(tmp_path, name):
    path = tmp_path / name
    writers = {".xlsx": FRAME.to_excel, ".parquet": FRAME.to_parquet}
    writers.get(path.suffix, FRAME.to_csv)(path, index=False)
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.write(path, f"data/{name}")
    with tarfile.open(tmp_path / "data.tar.gz", "w:gz") as archive:
        archive.add(path, f"data/{name}")
        archive.add(path, "data/other.csv")
    for source in ("data.zip", f"data.zip#{name}", f"data.tar.gz#{name}"):
        assert read_table(tmp_path / source).to_dict("list") == EXPECTED
