"""Results directories: corrupt files, full disks, interrupts and other format versions."""

import errno
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_gym.core.atomic import atomic_replace
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.executors import serial
from gorthaur_gym.harness.results.directory import ResultStore
from support import ROOT, make_small_env

TABLE_NAMES = ("runs", "curves", "members", "member_curves", "arms", "phases")


def run_benchmark(output_directory, seeds=4):
    return run_grid(make_small_env(), ["ucb1", "random"], seeds=seeds, jobs=1, out=output_directory)


def list_run_files(output_directory):
    return sorted((output_directory / "runs").glob("*.parquet"))


def assert_complete(output_directory):
    stored, expected = gg.load_results(output_directory), run_benchmark(None)
    for name in TABLE_NAMES:
        pair = (
            getattr(r, name).drop(columns="seconds", errors="ignore") for r in (stored, expected)
        )
        pd.testing.assert_frame_equal(*pair)
    assert stored.missing == 0


def fail_on_call(monkeypatch, owner, name, call_number, error):
    original, calls = getattr(owner, name), []

    def call_or_raise(*arguments, **options):
        calls.append(original(*arguments, **options))
        if len(calls) == call_number:
            raise error
        return calls[-1]

    monkeypatch.setattr(owner, name, call_or_raise)


def test_load_results_reads_format_1():
    """Never regenerate this fixture: it represents existing directories of users."""
    results = gg.load_results(ROOT / "tests" / "fixtures" / "results-v1")
    assert results.envs == ["sim/RSASM-Season-v0"]
    assert results.agents == ["linucb", "gorthaur-exp3", "Broken"]
    assert [len(getattr(results, name)) for name in TABLE_NAMES] == [4, 80, 12, 240, 72, 8]
    assert results.runs["accuracy"].tolist() == [0.405, 0.385, 0.34, 0.31]
    assert results.runs["simulated"].all()
    assert results.runs["marks"].tolist() == [(100,)] * 4
    assert results.runs["omitted_metrics"].tolist() == [None] * 4
    assert results.failures["error"].tolist() == ["RuntimeError: broken on purpose"] * 2


def test_run_files_are_readable_by_pandas(tmp_path):
    run_benchmark(tmp_path)
    assert len(list_run_files(tmp_path)) == 1
    assert len(pd.read_parquet(tmp_path / "runs")) == 8


def flip_bit(content):
    return content[:70] + bytes([content[70] ^ 1]) + content[71:]


@pytest.mark.parametrize("corruption", [lambda b: b"", lambda b: b[:-100], flip_bit])
def test_corrupt_run_file_is_reported_and_only_its_runs_are_repeated(tmp_path, corruption):
    run_benchmark(tmp_path, seeds=3)
    run_benchmark(tmp_path)
    last_file = list_run_files(tmp_path)[-1]
    last_file.write_bytes(corruption(last_file.read_bytes()))
    with pytest.raises(ValueError, match=f"{last_file.name} is corrupt.*run the benchmark again"):
        gg.load_results(tmp_path)
    assert run_benchmark(tmp_path).reused == 6
    assert len(list(tmp_path.rglob("*.damaged"))) == 1
    assert_complete(tmp_path)


@pytest.mark.parametrize("corruption", [None, "", "[]", "7", '{"version": 1}', "edit"])
def test_index_is_rebuilt_from_run_files(tmp_path, corruption):
    run_benchmark(tmp_path)
    index = tmp_path / "gorthaur.json"
    if corruption is None:
        index.unlink()
    else:
        index.write_text(
            index.read_text().replace("ucb1", "ucb2") if corruption == "edit" else corruption
        )
    assert_complete(tmp_path)
    assert run_grid(make_small_env(), "random", seeds=1, jobs=1, out=tmp_path).reused == 1
    assert_complete(tmp_path)


def test_rebuilt_index_keeps_all_runs_and_arm_names(tmp_path):
    dataset = gg.Dataset([[0], [1]], [[0, 1], [1, 0]], arm_names=["tea", "soup"])
    options = {"horizon": 10, "jobs": 1, "out": tmp_path}
    gg.benchmark(dataset, ["ucb1", "random", "exp3"], seeds=100, **options)
    gg.benchmark("Control-v0", "linucb", seeds=3, **options)
    (tmp_path / "gorthaur.json").write_text("{")
    gg.benchmark("Control-v0", "linucb", seeds=3, **options)
    results = gg.load_results(tmp_path)
    assert len(results.runs) == 303
    assert results.arms["name"][:2].tolist() == ["tea", "soup"]


def test_format_1_directory_accepts_new_runs_and_needs_no_index(tmp_path):
    shutil.copytree(ROOT / "tests" / "fixtures" / "results-v1", tmp_path, dirs_exist_ok=True)
    expected = gg.load_results(tmp_path)
    run_benchmark(tmp_path)
    for _ in range(2):
        results = gg.load_results(tmp_path)
        assert (len(results.runs), len(results.failures)) == (12, 2)
        pd.testing.assert_frame_equal(results.runs[expected.runs.columns][:4], expected.runs)
        (tmp_path / "gorthaur.json").unlink(missing_ok=True)


def test_benchmark_removes_only_stale_temporary_files(tmp_path):
    run_benchmark(tmp_path)
    stale_paths = [
        directory / f".{digit * 32}.{suffix}"
        for directory in (tmp_path, tmp_path / "runs")
        for digit, suffix in (("a", "tmp"), ("a", "lock"), ("b", "lock"), ("c", "draft"))
    ]
    for path in stale_paths:
        path.touch()
    with atomic_replace(tmp_path / "report.html") as temporary_path:
        temporary_path.write_text("in progress")
        run_benchmark(tmp_path)
    assert (tmp_path / "report.html").read_text() == "in progress"
    assert {path.name for path in tmp_path.rglob(".*")} <= {".lock"}


def test_deleted_runs_count_as_missing(tmp_path):
    run_benchmark(tmp_path)
    shutil.rmtree(tmp_path / "runs")
    assert gg.load_results(tmp_path).missing == 8


def test_newer_format_raises_and_is_not_modified(tmp_path):
    (tmp_path / "gorthaur.json").write_text(json.dumps({"version": 4}))
    for function in (gg.load_results, run_benchmark):
        with pytest.raises(ValueError, match=r"format version 4.*upgrade"):
            function(tmp_path)
    assert json.loads((tmp_path / "gorthaur.json").read_text()) == {"version": 4}


def test_store_preserves_unrelated_files(tmp_path):
    (user_file := tmp_path / "runs" / "my-notes.parquet").parent.mkdir()
    user_file.write_text("user data")
    with pytest.raises(ValueError, match="contains no results"):
        gg.load_results(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        run_benchmark(user_file)
    run_benchmark(tmp_path)
    assert user_file.read_text() == "user data"


def test_full_disk_raises_and_preserves_stored_runs(tmp_path, monkeypatch):
    fail_on_call(monkeypatch, Path, "write_bytes", 4, OSError(errno.ENOSPC, "No space left"))
    with pytest.raises(OSError, match=r"cannot write to .*No space left.*same command"):
        run_benchmark(tmp_path)
    assert len(list((tmp_path / "runs").iterdir())) == 3
    assert gg.load_results(tmp_path).missing == 5
    assert run_benchmark(tmp_path).reused == 3
    assert_complete(tmp_path)


def test_failed_compaction_preserves_single_run_files(tmp_path, monkeypatch):
    fail_on_call(monkeypatch, os, "fsync", 2, OSError(errno.ENOSPC, "No space left"))
    run_benchmark(tmp_path)
    assert len(list_run_files(tmp_path)) == 8
    assert_complete(tmp_path)


def test_interrupt_in_compiled_code_is_not_recorded_as_failure(tmp_path, monkeypatch):
    error = SystemError("returned a result with an exception set")
    error.__context__ = KeyboardInterrupt()
    fail_on_call(monkeypatch, serial, "run", 3, error)
    with pytest.raises(KeyboardInterrupt):
        run_benchmark(tmp_path)
    assert gg.load_results(tmp_path).failures.empty
    assert run_benchmark(tmp_path).reused == 2


def test_load_results_is_complete_during_concurrent_compaction(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ResultStore, "compact", lambda *_: None)
        run_benchmark(tmp_path)
    third_file, read_bytes = list_run_files(tmp_path)[2], Path.read_bytes

    def compact_before_read(path):
        if path == third_file:
            monkeypatch.undo()
            run_benchmark(tmp_path)
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", compact_before_read)
    assert_complete(tmp_path)
    assert len(list_run_files(tmp_path)) == 1
