"""`read_table` on each format, and the parsing of its columns."""

import bz2
import datetime
import gzip
import lzma
import zipfile
from compression import zstd

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gorthaur_gym.core import validation
from gorthaur_gym.tabular import layout
from gorthaur_gym.tabular.columns import factorize_ids, parse_numbers
from gorthaur_gym.tabular.reading import read_table

CSV_TEXT = "user,item,rating\n007,Crème brûlée,4.5\n7,NA,2\nZoé,None,3.5\n"
COLUMNS = ("user", "item", "rating")
ROWS = [["007", "Crème brûlée", "4.5"], ["7", "NA", "2"], ["Zoé", "None", "3.5"]]


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_table_detects_encoding(write_file, encoding):
    assert read_table(write_file(CSV_TEXT.encode(encoding))).to_numpy().tolist() == ROWS


@pytest.mark.parametrize("ascii_row_count", [0, 200_000])
def test_read_table_reads_windows_1252_as_written(write_file, ascii_row_count):
    text = "user,item\n" + "1,tea\n" * ascii_row_count + "2,Caffè\n3,Tiramisù\n"
    assert read_table(write_file(text.encode("cp1252")))["item"].tolist()[-2:] == [
        "Caffè",
        "Tiramisù",
    ]


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1250", "Łódź"), ("cp1251", "Москва"), ("shift_jis", "東京")]
)
def test_read_table_applies_encoding_option(write_file, encoding, name):
    path = write_file(f"user,city\n1,{name}\n".encode(encoding))
    assert read_table(path, encoding=encoding)["city"].tolist() == [name]
    for invalid_encoding in ("utf-8", "no-such-codec"):
        with pytest.raises(ValueError, match=f"as {invalid_encoding} .* set encoding"):
            read_table(path, encoding=invalid_encoding)


def test_read_table_reports_windows_1252(write_file, caplog):
    read_table(write_file(CSV_TEXT))
    assert not caplog.text
    read_table(write_file(CSV_TEXT.encode("cp1252")))
    assert "is read as Windows-1252; set encoding" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma), ("zst", zstd)]
)
def test_read_table_decompresses_and_detects_truncation(write_file, suffix, module):
    compressed = module.compress(CSV_TEXT.encode())
    assert read_table(write_file(compressed, f"t.csv.{suffix}")).to_numpy().tolist() == ROWS
    with pytest.raises(ValueError, match="truncated"):
        read_table(write_file(compressed[:-12], f"t.csv.{suffix}"))


def test_read_table_requires_single_zip_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CSV_TEXT)
        archive.writestr("__MACOSX/._t.csv", "")
    assert read_table(tmp_path / "t.zip").to_numpy().tolist() == ROWS
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("other.csv", CSV_TEXT)
    with pytest.raises(ValueError, match="contains 2 files"):
        read_table(tmp_path / "t.zip")


def test_read_table_indexes_rows_by_line_number(write_file):
    text = 'Title\n\nuser,item,rating\n1,a,4\n\n  \n2,"b\nc",3\n,,\n3,d,5'
    assert read_table(write_file(text), COLUMNS).index.tolist() == [4, 7, 10]
    assert read_table(write_file(text.replace("b\nc", "b")), COLUMNS).index.tolist() == [4, 7, 9]


@pytest.mark.parametrize("required", [(), "user"])
@pytest.mark.parametrize("preamble", ["user\n", "Report,,\n\n", "Made by,Ann\n", "user,,score\n"])
def test_read_table_skips_preamble(write_file, required, preamble):
    table = read_table(write_file(preamble + CSV_TEXT), required)
    assert (list(table), table.to_numpy().tolist()) == (list(COLUMNS), ROWS)


def test_read_table_distinguishes_delimiter_from_tag_separator(write_file):
    table = read_table(write_file("user;tags\n" + "1;a, b, c, d\n" * 50), "user")
    assert table.iloc[0].tolist() == ["1", "a, b, c, d"]


def test_read_table_reads_file_without_header(write_file):
    table = read_table(write_file("junk\n39, ?\n50, Private\n", "a.test"), names=["age", "work"])
    assert table.to_dict("list") == {"age": ["39", "50"], "work": ["?", "Private"]}
    table = read_table(write_file("0;1;0,5\n1;0;2,5\n"), names=())
    assert table.iloc[0].to_dict() == {"column 1": "0", "column 2": "1", "column 3": "0,5"}


def test_read_table_drops_row_labels_and_empty_unnamed_columns(write_file):
    table = read_table(write_file(",a,,b,\n0,x,y,z,\n"))
    assert table.to_dict("list") == {"a": ["x"], "unnamed column 3": ["y"], "b": ["z"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("user,item,rating\n\n", "no rows below its header"),
        ("user,item,rating", "no rows below its header"),
        ("userId,item,rating\n1,a,4\n", "unknown column 'user'; did you mean userId"),
        ("user,item,rating,Rating\n1,a,4,5\n", "more than one column named 'rating'"),
        (CSV_TEXT + "8,b,4,5\n", "line 5: 4 fields separated by ',', expected 3"),
        (CSV_TEXT + '8,"b\nc",4\n9,b\n', "line 7: 2 fields"),
        (CSV_TEXT + '8,b,"4\n9,c,5\n', "line 5: unmatched quote"),
        ('user,item,rating,note\n1,a,4,"oh\n2,b,5,fine\n', "line 2: unmatched quote"),
        (CSV_TEXT + '8,b,"4', "line 5: unmatched quote"),
    ],
)
def test_read_table_rejects_malformed_file(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(text), COLUMNS, required_only=True)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.zip", "t.gz", "t.bz2", "t.xz"])
def test_read_table_rejects_mismatched_suffix(write_file, name):
    with pytest.raises(ValueError, match=name):
        read_table(write_file(CSV_TEXT, name))


def test_read_table_rejects_invalid_source(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(TypeError, match="ratings must be a path or a pandas DataFrame, not a list"):
        read_table([[1, 2, 3]], role="ratings")


def test_read_table_enforces_size_limits(write_file, monkeypatch):
    monkeypatch.setattr(layout, "MAX_ROWS", 3)
    with pytest.raises(ValueError, match="to 3, not 4"):
        read_table(write_file(CSV_TEXT))
    monkeypatch.setattr(validation, "MAX_BYTES", 500)
    with pytest.raises(ValueError, match="would need"):
        read_table(write_file(gzip.compress(CSV_TEXT.encode() * 100), "t.csv.gz"))
    with pytest.raises(ValueError, match=r"t\.xlsx would need"):
        read_table(write_file(CSV_TEXT, "t.xlsx"))


def test_read_table_selects_matching_or_named_sheet(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Notes": ["none"]}).to_excel(writer, sheet_name="notes", index=False)
        frame = pd.DataFrame(ROWS, columns=COLUMNS)
        frame.to_excel(writer, sheet_name="ratings", index=False, startrow=2, startcol=2)
        pd.DataFrame({"user": [7]}).to_excel(writer, sheet_name="people", index=False)
    table = read_table(path, COLUMNS)
    assert (table.to_numpy().tolist(), table.index.tolist()) == (ROWS, [4, 5, 6])
    assert read_table(f"{path}#people", "user")["user"].tolist() == ["7"]
    with pytest.raises(ValueError, match=r"several matching sheets \(ratings, people\)"):
        read_table(path, "user")
    with pytest.raises(ValueError, match="did you mean people"):
        read_table(f"{path}#poeple", "user")


def test_read_table_preserves_merged_and_error_cells(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Title"], ["city", "score"], ["Lyon", 1], [None, "#DIV/0!"], [None, 3]):
        workbook.active.append(row)
    for cells in ("A1:B1", "A3:A4", "H2:H4", "A20:A22"):
        workbook.active.merge_cells(cells)
    workbook.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx")
    assert table.to_dict("list") == {"city": ["Lyon", "Lyon", ""], "score": ["1", "#DIV/0!", "3"]}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([7.0, 0.1, np.nan, 1e15], ["7", "0.1", "", "1000000000000000"]),
        (np.array([0.1, 2], np.float32), ["0.1", "2"]),
        (pd.array([2**62 + 1, None], "Int64"), [str(2**62 + 1), ""]),
        ([" a", 7.0, None, pd.NA, [1], b"b", 2**70], ["a", "7", "", "", "[1]", "b", str(2**70)]),
        (pd.Categorical(["b ", None, "b"], ["unused", "b", "b "]), ["b", "", "b"]),
        (pd.cut([1, 9], [0, 2]), ["(0.0, 2.0]", ""]),
        ([True, False], ["True", "False"]),
        ([None, None], ["", ""]),
        ([datetime.date(2024, 1, 31), pd.NaT], ["2024-01-31", ""]),
        (["Zoe\u0301\xa0", "Zoé"], ["Zoé", "Zoé"]),
    ],
)
def test_read_table_formats_typed_cells_as_text(column, expected):
    frame = pd.DataFrame({"x": column})
    original = frame.copy()
    assert read_table(frame, keep_empty=True)["x"].tolist() == expected
    pd.testing.assert_frame_equal(frame, original)


def test_read_table_converts_named_index_to_column():
    frame = pd.DataFrame(ROWS, columns=COLUMNS).set_index("user")
    assert read_table(frame, COLUMNS).to_numpy().tolist() == ROWS


def test_factorize_ids_sorts_text_naturally():
    codes, ids = factorize_ids(read_table(pd.DataFrame({"x": ["10", "7", "007", "9", "7"]})), "x")
    assert (codes.tolist(), ids) == ([3, 1, 0, 2, 1], ["007", "7", "9", "10"])


@pytest.mark.parametrize(
    ("separator", "texts", "decimal", "expected"),
    [
        (",", ["1.234", "-.5", "2e3", "+4", "−1"], None, [1.234, -0.5, 2000, 4, -1]),
        (",", ["TRUE", "false"], None, [1, 0]),
        (",", ["4", "true"], None, "line 3: x 'true' is not a number"),
        (";", ["1,234", "5"], None, [1.234, 5]),
        (";", ["4.5", "1.234"], None, [4.5, 1.234]),
        ("\t", ["4,5", "1,234"], None, [4.5, 1.234]),
        ("\t", ["1,234.5", "1,234"], None, [1234.5, 1234]),
        (";", ["1.234,5", "1\xa0234,5"], None, [1234.5, 1234.5]),
        ("\t", ["1,234", "5"], ".", [1234, 5]),
        ("\t", ["1,234", "5"], ",", [1.234, 5]),
        ("\t", ["5", "1,234"], None, "line 3: x '1,234' has an ambiguous decimal"),
        (";", ["5", "1.234"], None, "line 3: x '1.234' has an ambiguous decimal"),
        (";", ["4,5", "3,5", "2.5"], None, "line 4: x '2.5' is not a number"),
        (",", ["5", "inf", "1e999"], None, r"line 3 \(and 1 more\): x 'inf' is not a number"),
    ],
)
def test_parse_numbers_detects_decimal_mark(write_file, separator, texts, decimal, expected):
    path = write_file("".join(f"id{separator}{text}\n" for text in ["x", *texts]))
    table = read_table(path, "x", decimal=decimal)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            parse_numbers(table, "x")
    else:
        assert parse_numbers(table, "x").tolist() == expected
