import csv
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from gorthaur_gym.harness import export
from gorthaur_gym.harness.benchmark import run_grid
from support import make_small_env

SPECIAL_NAMES = [
    *("<script>alert(1)</script>", "=1+1", "a_b & 50%", "@SUM(A1)", "-2", " +1", 'x";=1'),
    *("[a](b) | *c* `d` &amp;", "\\input{x}~^$#", "two\nlines"),
]


@pytest.fixture(scope="module")
def results():
    agents = dict.fromkeys(SPECIAL_NAMES, "random") | {"portfolio": "gorthaur-exp3"}
    return run_grid({"=env": make_small_env(drifts="reward-shift")}, agents, seeds=3, jobs=1)


@pytest.mark.parametrize("table", [*export.COMPUTED_TABLES, *export.STORED_TABLES])
def test_csv_escapes_formulas_and_has_simulated_column(results, table, tmp_path):
    export.export(results, tmp_path / "t.CSV", table)
    with (tmp_path / "t.CSV").open(newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_ALL))
    texts = [cell for row in rows for cell in row if not re.fullmatch(r"-\d+\.[\de-]+", cell)]
    assert not [cell for cell in texts if cell.strip().startswith(tuple("=+-@"))]
    assert {row[rows[0].index("simulated")] for row in rows[1:]} <= {"True"}


def test_csv_preserves_names_and_precision(results, tmp_path):
    export.export(results, tmp_path / "runs.csv", "runs")
    table = pd.read_csv(tmp_path / "runs.csv")
    assert table["agent"].str.removeprefix("'").tolist() == results.runs["agent"].tolist()
    assert table["diversity"].tolist() == pytest.approx(results.runs["diversity"].tolist(), 1e-14)


def test_markdown_renders_names_literally(results):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(export.render_table(results, "markdown"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    rendered = {"".join(part.content for part in cell) for cell in cells}
    assert {" ".join(name.split()) for name in SPECIAL_NAMES} | {
        "=env (simulated)",
        "(ceiling)",
    } <= rendered


def test_markdown_preserves_numeric_text():
    table = pd.DataFrame({"agent": ["007", "1e3"], "rank": pd.array([1, None], "Int64")})
    header, separator, *rows = export.render_markdown(table).replace(" ", "").splitlines()
    assert (header, rows) == ("|agent|rank|", ["|007|1|", "|1e3||"])
    assert separator.endswith("-:|")


@pytest.mark.parametrize(("file_format", "line_count"), [("markdown", 2), ("latex", 6)])
def test_render_table_accepts_empty_table(results, file_format, line_count):
    assert len(export.render_table(results, file_format, "failures").splitlines()) == line_count


def test_latex_ignores_styler_element_limit():
    with pd.option_context("styler.render.max_elements", 10):
        text = export.render_latex(pd.DataFrame({"seed": range(50)}))
    assert text.count(r"\\") == 51


def test_format_leaderboard_marks_missing_recovery():
    runs = pd.DataFrame({"agent": ["a", "b"], "rounds_to_recover": [40, 500], "recovered": [1, 0]})
    runs = runs.assign(env="e", seed=0, accuracy=[0.9, 0.5], diversity=0.5, simulated=False)
    assert export.format_leaderboard(runs)["rounds to recover"].tolist() == ["40.0", "≥ 500.0"]


def test_latex_escapes_special_characters():
    names = ["<script>alert(1)</script>", "a_b & 50%", "[1]--\\x{~^$#}"]
    assert export.render_latex(pd.DataFrame({"agent": names, "p_holm": [0.5, 1e-6, None]})) == (
        r"""\begin{tabular}{lr}
\toprule
agent & p\_holm \\
\midrule
\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{} & 0.500 \\
a\_b \& 50\% & 1.0e-06 \\
{[}1]-{}-\textbackslash{}x\{\textasciitilde{}\textasciicircum{}\$\#\} &  \\
\bottomrule
\end{tabular}
"""
    )


def test_format_leaderboard_matches_known_values():
    runs = pd.DataFrame(
        {"agent": list("aabb"), "seed": [0, 1] * 2, "accuracy": [0.5, 0.6, 0.7, 0.9]}
    ).assign(env="e", diversity=0.5, simulated=False, ceiling=[0.9, 1.0] * 2)
    assert export.format_leaderboard(runs).to_numpy().tolist() == [
        [
            "e",
            "b",
            "2",
            "0.800 ± 1.271",
            "0.500 ± 0.000",
            "",
            "yes",
            "accuracy",
            "seeds",
        ],  # t(1) = 12.706
        [
            "e",
            "a",
            "2",
            "0.550 ± 0.635",
            "0.500 ± 0.000",
            "0.126",
            "",
            "accuracy",
            "seeds",
        ],  # 2·atan(1/5)/π
        ["e", "(ceiling)", "", "0.950", *[""] * 5],
    ]


@pytest.mark.parametrize(
    ("name", "table", "message"), [("t.xlsx", "runs", "suffix"), ("t.csv", "run", "mean runs")]
)
def test_export_with_invalid_argument_preserves_existing_file(
    results, tmp_path, name, table, message
):
    (tmp_path / name).write_text("old")
    with pytest.raises(ValueError, match=message):
        export.export(results, tmp_path / name, table)
    assert (tmp_path / name).read_text() == "old"
