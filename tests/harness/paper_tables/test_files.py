import csv
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from gorthaur_gym.harness.export import render_latex
from gorthaur_gym.harness.paper_tables import compute_scores, write_paper_tables
from gorthaur_gym.harness.paper_tables.scores import build_score_table
from gorthaur_gym.harness.simulation.result import LEAVING_NOTE, TRAINED_NOTE
from paper_table_support import make_random_runs, make_runs

SPECIAL_LABELS = ["a_b & 50%", "=1+1", "+x", "[1]*<b>|`c`", r"\foo{$#~^}", "ε-greedy λ=1 Ω"]
# With 3 seeds, p = 1 − t / √(t² + 2). "best" minus "near" is 0.01, 0.02, 0.03: t = 2√3, p = 0.074.
# Minus "far" it is 0.29, 0.30, 0.31: t = 30√3, p = 0.00037, though their intervals overlap.
# "near" minus "far" is constant, so the sign test gives the largest p-value, 0.25.
ACCURACIES = {"near": [0.49, 0.68, 0.87], "best": [0.5, 0.7, 0.9], "far": [0.21, 0.4, 0.59]}


def parse_markdown_cells(path):
    tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text("utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert not [part for cell in cells for part in cell if "html" in part.type]
    return ["".join(part.content for part in cell) for cell in cells]


def compile_latex(directory, class_options=""):
    """Compile every .tex file in `directory`, and return the log."""
    executable = shutil.which("pdflatex") or pytest.skip("there is no pdflatex on PATH")
    inputs = "".join(rf"\input{{{path.name}}}" for path in sorted(directory.glob("*.tex")))
    preamble = rf"\documentclass[{class_options}]{{article}}\usepackage{{booktabs,graphicx}}"
    (directory / "paper.ltx").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    command = [executable, "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper.ltx"]
    process = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout
    return process.stdout


@pytest.mark.parametrize("metric", ["accuracy", "regret"])
def test_scores_mark_ties_by_paired_tests(metric):
    scores = compute_scores(make_runs({"e": ACCURACIES}), metric).set_index("agent")
    assert scores["status"].to_dict() == {"near": "tied", "best": "best", "far": "worse"}
    assert scores["p_holm"]["near"] == pytest.approx(1 - (12 / 14) ** 0.5)
    assert scores["p_holm"]["far"] == pytest.approx(2 * (1 - (2700 / 2702) ** 0.5))


def test_scores_mark_tie_that_only_the_correction_causes():
    # Both differences have t = 3√3 and p = 0.035, which Holm's correction multiplies by 3.
    accuracies = {"a": [0.5] * 3, "b": [0.48, 0.47, 0.46], "c": [0.46, 0.47, 0.48]}
    runs = make_runs({"three": accuracies, "two": {"a": accuracies["a"], "b": accuracies["b"]}})
    assert compute_scores(runs)["status"].tolist() == ["best", "tied", "tied", "best", "worse"]


def test_scores_handle_equal_means_and_unequal_seeds():
    accuracies = {"a": [0.1, 0.2, 0.3, 1], "b": [0.1, 0.2, 0.3, 1], "c": [0.2, 0.301, 0.399]}
    table = build_score_table(make_runs({"e": accuracies | {"d": [0.1]}}), "accuracy")
    assert table.data["p_holm"][2] < 0.05  # c is ahead of the best on their common seeds
    assert [(cell.status, cell.marker) for _, cell in table.rows] == [
        *(("best", ""), ("best", ""), ("tied", "(3)"), ("untested", "?(1)"))
    ]


def test_files_contain_hand_computed_cells(tmp_path):
    runs = make_runs({"e": ACCURACIES, "sim/f": {"near": [0.1, 0.2, 0.3], "far": None}})
    paths = write_paper_tables(runs, tmp_path / "new")
    assert set(paths) == set((tmp_path / "new").iterdir())
    latex, markdown = (path.read_text("utf-8") for path in paths[:2])
    # t(2) = 4.303, and the standard deviations are 0.19, 0.2 and 0.1.
    assert r"Agent & e & sim/f\textsuperscript{{*}} \\" in latex
    assert r"near & \underline{0.680}{\scriptsize\,$\pm$0.472} & \textbf{0.200}" in latex
    assert r"best & \textbf{0.700}{\scriptsize\,$\pm$0.497} & \textendash{} \\" in latex
    assert "|near|*0.680*±0.472|**0.200**±0.248|" in markdown.replace(" ", "")
    assert "Simulated data." in latex and "Simulated data." in markdown
    data = pd.read_csv(paths[2])
    assert data["mean"].tolist() == pytest.approx([0.68, 0.7, 0.4, 0.2])
    assert data["simulated"].tolist() == [False, False, False, True]


def test_one_seed_and_one_environment_are_explained(tmp_path, caplog):
    write_paper_tables(make_random_runs("12", "abc"), tmp_path)
    assert (tmp_path / "accuracy-critical-difference.pdf").read_bytes().startswith(b"%PDF")
    paths = write_paper_tables(make_runs({"e": {"a": 0.5, "b": 0.49, "c": None}}), tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(paths) and len(paths) == 3
    text = paths[1].read_text("utf-8")
    assert "|a|**0.500**|\n|b|0.490|" in text.replace(" ", "")
    assert "need at least 2 seeds" in text and "Omitted for lack of a result: c." in text
    assert all("needs at least 2 environments, not 1" in output for output in (text, caplog.text))


def test_transpose_makes_environments_rows():
    runs = make_random_runs("123", "ab")
    table, transposed = (build_score_table(runs, "regret", flag) for flag in (False, True))
    assert [cell.text for cell in transposed.header] == ["Environment", "a", "b"]
    assert transposed.rows[2] == [table.header[3], table.rows[0][3], table.rows[1][3]]
    assert "(lower is better)" in table.caption


def test_tables_state_caveats_and_tuned_settings(tmp_path):
    runs = make_random_runs("12", "abc", 1).assign(
        notes=[LEAVING_NOTE, f"{LEAVING_NOTE}; {TRAINED_NOTE}", LEAVING_NOTE, None, None, None],
        tuned_settings=["alpha=0.5,ridge=2", "c=1", "", "alpha=1,ridge=3", None, ""],
    )
    write_paper_tables(runs, tmp_path)
    cells = parse_markdown_cells(tmp_path / "accuracy.md")
    assert cells[2:4] == ["1 ‡", "2"] and cells[8].endswith("†")
    assert cells[-1] == (
        "‡ Leaving is simulated. † The agent was trained before the run. "
        "Not tuned: b (in some environments); c."
    )
    assert "Trained before the run: b." in (tmp_path / "accuracy-friedman.tex").read_text("utf-8")
    settings = pd.read_csv(tmp_path / "tuned-settings.csv")["tuned_settings"]
    assert settings.tolist() == ["alpha=0.5,ridge=2", "c=1", "alpha=1,ridge=3"]


def test_special_labels_stay_text(tmp_path):
    metric = "../%_{tie_style}"
    runs = make_random_runs(SPECIAL_LABELS[:3], SPECIAL_LABELS).rename(columns={"regret": metric})
    paths = write_paper_tables(runs.assign(tuned_settings="=a_b%"), tmp_path, f"{metric}:minimize")
    assert {path.parent for path in paths} == {tmp_path}
    assert set(SPECIAL_LABELS) <= set(parse_markdown_cells(paths[1]))
    for path in tmp_path.glob("*.csv"):
        cells = {cell for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row}
        assert {"'=1+1", "'+x"} <= cells and not any(cell.startswith(("=", "+")) for cell in cells)
    assert r"$\varepsilon$-greedy $\lambda$=1 $\Omega$ & " in paths[0].read_text("utf-8")
    compile_latex(tmp_path)


def test_latex_compiles_with_any_character(tmp_path):
    text = "".join(map(chr, [*range(0x500), *range(0x1E00, 0x2300)])) + "中文😀"
    lines = [text[start : start + 40] for start in range(0, len(text), 40)]
    (tmp_path / "table.tex").write_text(render_latex(pd.DataFrame({"text": lines})), "utf-8")
    compile_latex(tmp_path)


@pytest.mark.parametrize(("transpose", "class_options"), [(False, ""), (True, "twocolumn")])
def test_large_grid_is_split_to_fit_pages(tmp_path, transpose, class_options):
    envs = [f"sim/MovieLens-ColdStart{index}-v0" for index in range(25)]
    agents = [f"forgetting-thompson-{index}" for index in range(28)]
    runs = make_random_runs(envs, agents).assign(tuned_settings="alpha=0.1234,window=20000," * 2)
    path, *_ = write_paper_tables(runs, tmp_path, transpose=transpose)
    latex = path.read_text("utf-8")
    assert latex.count(r"{\scriptsize") == 25 * 28 and latex.count(r"\textbf") == 25
    assert max(map(len, re.findall(r"\\begin\{tabular\}\{l(r+)\}", latex))) <= 5
    assert not re.search("Overfull|Float too large", compile_latex(tmp_path, class_options))


@pytest.mark.parametrize(
    ("runs", "metric", "message"),
    [
        (make_runs({"e": ACCURACIES}), "regert", "did you mean regret"),
        (make_runs({"e": ACCURACIES}), "mix", "no finished run has a value of metric 'mix'"),
        (make_runs({"e": {"a": None}}), "accuracy", "no finished run"),
        (make_runs({"e": ACCURACIES}).drop(columns="seed"), "accuracy", "lacks the columns seed"),
    ],
)
def test_invalid_input_writes_no_file(tmp_path, runs, metric, message):
    with pytest.raises(ValueError, match=message):
        write_paper_tables(runs, tmp_path / "tables", metric)
    assert not list(tmp_path.iterdir())
