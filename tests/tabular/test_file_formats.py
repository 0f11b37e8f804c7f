"""Delimiters, quoting, missing headers, suffixes and date formats of input files."""

import csv
import gzip
import json
import os
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gorthaur_gym as gg
from gorthaur_gym.datasets.user_files import is_data_file, load_user_dataset
from gorthaur_gym.harness.grid_file import read_grid
from gorthaur_gym.tabular.columns import factorize_column, parse_distinct_dates
from gorthaur_gym.tabular.reading import read_table
from support import run_cli

NAMES = ["user", "item", "rating"]
ROWS = [["196", "242", "3"], ["186", "302", "4.5"], ["22", "377", "1"], ["196", "377", "5"]]


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="table.txt"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def format_rows(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


def read_rows(*args, **kwargs):
    return read_table(*args, **kwargs).to_numpy().tolist()


@pytest.mark.parametrize(
    "delimiter",
    [",", ", ", ";", "\t", "|", " | ", "||", "::", " :: ", " ", "    ", ":", "^", "~", "\x01"],
)
@pytest.mark.parametrize("required", [(), NAMES])
def test_read_table_detects_delimiter(write_file, delimiter, required):
    table = read_table(write_file(format_rows([NAMES, *ROWS], delimiter)), required)
    assert (list(table), table.to_numpy().tolist()) == (NAMES, ROWS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('  id  city\n   1  "New  York" \n  22\tLyon\n', [["1", "New  York"], ["22", "Lyon"]]),
        ("city\n" + "New York\n" * 20, [["New York"]] * 20),
        ("id::title\n1::Alien: 3, The\n2::Up, Up\n", [["1", "Alien: 3, The"], ["2", "Up, Up"]]),
        ('id::title\n1::"a::b"\n2::c\n', [["1", "a::b"], ["2", "c"]]),
        ("id,address\n1,fe80::1\n2,fe80::2\n", [["1", "fe80::1"], ["2", "fe80::2"]]),
        ("id,tags\n1,a|b\n2,c|d\n", [["1", "a|b"], ["2", "c|d"]]),
        ("id,title\n1,'Til\n2,Rockin'\n", [["1", "'Til"], ["2", "Rockin'"]]),
        ('id, title\n1, "a, b" \n2, "c"\n', [["1", "a, b"], ["2", "c"]]),
        ('"id";"title"\n"1";"a \\"b\\"; c"\n', [["1", 'a "b"; c']]),
        ('id,note\n1,"Hello\nworld, again"\n', [["1", "Hello\nworld, again"]]),
        ('id\tnote\n1\t"two\nlines"\n2\t"a ""b"""\n', [["1", "two\nlines"], ["2", 'a "b"']]),
    ],
)
def test_read_table_keeps_delimiters_and_quotes_inside_values(write_file, text, expected):
    assert read_rows(write_file(text)) == expected


@settings(deadline=None, max_examples=60, derandomize=True)
@given(
    st.lists(st.text("ab,;\t|:' \"\\", max_size=8), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_read_table_inverts_csv_writer(tmp_path_factory, titles, delimiter, quoting):
    rows = [[str(index), title] for index, title in enumerate(titles)]
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([["id", "title"], *rows])
    assert read_rows(path, "id") == [[index, title.strip()] for index, title in rows]


UNMATCHED_QUOTES = [
    ['"Harbour nights', "Plain", 'Vinyl 12"'],
    ['"Harbour nights', 'Vinyl 12"'],
    ['"Harbour nights', "Plain"],
    ['"Great Performances" Cats', "Plain"],
]


@pytest.mark.parametrize("titles", UNMATCHED_QUOTES)
@pytest.mark.parametrize("delimiter", ["\t", "|", "::"])
@pytest.mark.parametrize("unquoted_row_count", [0, 150])
def test_read_table_keeps_unmatched_quotes(write_file, titles, delimiter, unquoted_row_count):
    rows = [[str(i), title, "x"] for i, title in enumerate(["Up"] * unquoted_row_count + titles)]
    assert read_rows(write_file(format_rows([["id", "title", "tag"], *rows], delimiter))) == rows


@pytest.mark.parametrize("titles", UNMATCHED_QUOTES)
@pytest.mark.parametrize("delimiter", ",;")
def test_read_table_rejects_unmatched_quotes_in_csv(write_file, titles, delimiter):
    text = format_rows([["id", "title"], *(["1", title] for title in titles)], delimiter)
    with pytest.raises(ValueError, match="line 2: unmatched quote"):
        read_table(write_file(text))


@pytest.mark.parametrize("delimiter", [",", "\t", "::", " "])
def test_from_ratings_requires_column_names_without_header(write_file, delimiter):
    path = write_file(format_rows(ROWS, delimiter))
    for options in ({}, dict(zip(NAMES, ROWS[0], strict=True))):
        with pytest.raises(ValueError, match=r"the header is missing.*column_names="):
            gg.Dataset.from_ratings(path, threshold=4, **options)
    dataset = gg.Dataset.from_ratings(path, threshold=4, column_names=NAMES)
    assert dataset.ratings.sum() == 13.5


@pytest.mark.parametrize(
    ("text", "required"),
    [
        ("1|24|M|technician\n2|53|F|other\n3|23|M|writer\n", ()),
        ("1|24|M|technician\n2|53|F|other\n3|23|M|writer\n", "1"),
        ("ann,38,FR\nbob,21,DE\n", ()),
        ("p,x,s\ne,x,s\ne,b,y\np,x,y\n", "e"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,virginica\n", "setosa"),
        ("A1,B1,5.0\nA2,B2,3.0\n", NAMES),
        ("ann,tea,yes\nbob,jam,no\n", NAMES),
    ],
)
def test_read_table_reports_missing_header(write_file, text, required):
    with pytest.raises(ValueError, match=r"the header is missing.*users_column_names="):
        read_table(write_file(text), required, role="users")


@pytest.mark.parametrize("header", ["0,1,2", "shop,2023,2024", "shop,2020,sales"])
def test_read_table_accepts_numeric_column_names(write_file, header):
    assert list(read_table(write_file(f"{header}\na,1,7\nb,0,9\n"))) == header.split(",")


def test_read_table_applies_names_to_every_row(write_file):
    assert read_rows(write_file("# Ratings, 2024\n1,,\n2,a,4\n"), names=NAMES) == [
        ["1", "", ""],
        ["2", "a", "4"],
    ]
    assert read_rows(write_file(format_rows([NAMES, *ROWS])), names=NAMES) == ROWS
    assert list(read_table(pd.DataFrame(ROWS), names=NAMES)) == NAMES


def test_read_table_rejects_inconsistent_names(write_file):
    with pytest.raises(ValueError, match=r"has 3 columns.*column_names has 2 names"):
        read_table(write_file(format_rows(ROWS)), names=["user", "item"])
    with pytest.raises(ValueError, match="has a header"):
        read_table(write_file(format_rows([["a", "b", "c"], *ROWS])), names=NAMES)
    with pytest.raises(ValueError, match="already has column names"):
        read_table(pd.DataFrame(ROWS[1:], columns=ROWS[0]), names=NAMES)


def test_read_table_selects_zip_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/README", "Ratings")
        archive.writestr("data/ratings.dat", format_rows(ROWS, "::"))
    assert read_rows(tmp_path / "data.zip", names=NAMES) == ROWS
    with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
        archive.writestr("data/users.dat", "user::age\n22::40\n")
    assert read_rows(f"{tmp_path}/data.zip#users.dat") == [["22", "40"]]


def test_is_data_file_accepts_any_suffix(write_file):
    assert all(map(is_data_file, ["shop.inter", "u1.base", "~/u.user", write_file("", "ratings")]))
    names = ["RSASM-v0", "ucb1", "linucb:alpha=0.5", "my.envs:Shop-v0", "{a,b}.agent"]
    assert not any(map(is_data_file, names))


def test_run_command_reads_files_without_header(write_file, tmp_path):
    (tmp_path / "shop.inter").write_text(format_rows(ROWS, "::"))
    (tmp_path / "u.user.gz").write_bytes(gzip.compress(b"196|a\n186|b\n22|a\n"))
    arguments = (
        "run shop.inter ucb1 --threshold 1 --unrated masked --horizon 20 --json --column-names "
        "user,item,rating --users u.user.gz --users-column-names number,job --users-key number"
    )
    assert json.loads(run_cli(*arguments.split(), cwd=tmp_path).stdout)["accuracy"] == 1


@pytest.mark.parametrize("names", [NAMES, "user, item, rating"])
def test_grid_file_reads_file_without_header(write_file, names):
    path = write_file(format_rows(ROWS, "\t"), "shop.inter")
    assert read_grid(write_file('envs = ["shop.inter"]'))["envs"] == [{"data": str(path)}]
    grid = f'[[envs]]\ndata = "shop.inter"\nthreshold = 4\ncolumn_names = {json.dumps(names)}'
    (options,) = read_grid(write_file(grid))["envs"]
    assert load_user_dataset(options.pop("data"), **options).ratings.sum() == 13.5


def parse_date_column(texts):
    table = read_table(pd.DataFrame({"date": texts}))
    return parse_distinct_dates(table, "date")[factorize_column(table, "date")[0]].tolist()


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %I:%M %p",
        "%Y%m%dT%H%M%S",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d/%m/%Y, %H:%M:%S",
        "%d.%m.%Y %H:%M",
        "%d-%b-%y %H:%M",
        "%d %B %Y %H:%M",
        "%B %d, %Y at %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
    ],
)
def test_parse_distinct_dates_reads_common_formats(date_format):
    fields = (2024, 7, 27, 13), (2024, 2, 1, 0), (2023, 12, 31, 9)
    dates = [datetime(*values, tzinfo=UTC) for values in fields]
    texts = [date.strftime(date_format) for date in dates]
    assert parse_date_column(texts) == [date.timestamp() for date in dates]


def test_parse_distinct_dates_reads_mixed_formats_and_offsets():
    texts = ["2024-07-27T15:00+02:00", "7/27/2024 1:00 pm", "Sat Jul 27 2024 15:00:00 GMT+0200 (X)"]
    assert parse_date_column(texts) == [datetime(2024, 7, 27, 13, tzinfo=UTC).timestamp()] * 3


@pytest.mark.parametrize(
    "texts", [["01/02/2024", "03/04/2024"], ["1/2/24 1:00 PM"], ["24/07/01", "24/07/31"]]
)
def test_parse_distinct_dates_rejects_ambiguous_order(texts):
    with pytest.raises(ValueError, match="write dates like 2024-01-31"):
        parse_date_column(texts)


def test_parse_distinct_dates_ignores_other_text():
    assert np.isnan(parse_date_column(["2024", "now", "May", "1.2.10", "13:00", "99-99-99"])).all()


@pytest.mark.real_data
def test_from_ratings_reads_movielens_as_published():
    directory = Path(os.environ["GORTHAUR_DATA"], "ml-100k")
    dataset = gg.Dataset.from_ratings(
        directory / "u.data",
        directory / "u.user",
        threshold=4,
        column_names=[*NAMES, "timestamp"],
        users_column_names=["user", "age", "gender", "occupation", "zip"],
        ignore="zip",
    )
    assert (dataset.n_rows, dataset.n_arms, dataset.rewards.sum()) == (943, 1682, 55_375)


def test_read_table_reads_long_lines(write_file):
    rows = [[f"x{index}" for index in range(300)], ["a" * 500] * 300]
    assert read_rows(write_file(format_rows(rows, ";"))) == rows[1:]


def test_from_ratings_rejects_integer_and_float_spelling_of_id(write_file):
    with pytest.raises(ValueError, match=r"user '7\.0' looks like '7'"):
        gg.Dataset.from_ratings(write_file("user,item,rating\n7,a,1\n7.0,b,0\n"))
