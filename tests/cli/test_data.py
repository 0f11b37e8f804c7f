"""`gorthaur data`."""
# ruff: noqa: F811

import gymnasium as gym
import pytest

from download_support import (  # noqa: F401
    ARCHIVE,
    CONTENT,
    data_directory,
    read_directory_files,
    register_toy_source,
    run_data_command,
    server,
)
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.catalog.sources import SOURCES


def test_data_lists_status_credit_and_terms_without_download(
    run_data_command, server, data_directory
):
    status, output = run_data_command()
    assert (status, server.requested_paths, data_directory.exists()) == (0, [], False)
    assert str(data_directory) in output
    for name, source in SOURCES.items():
        assert f"{name} (missing)" in output
        assert f"Credit: {source.credit}\n  Terms: {source.terms}" in output


def test_fetch_defaults_to_all_public_datasets(run_data_command, register_toy_source, monkeypatch):
    for name in SOURCES.keys() - {"food"}:
        monkeypatch.delitem(SOURCES, name)
    register_toy_source("good")
    status, output = run_data_command("fetch")
    assert status == 0
    assert "toy (present)" in output


def test_fetch_rejects_unknown_name_before_download(run_data_command, register_toy_source, server):
    register_toy_source("good")
    assert "did you mean jester" in run_data_command("fetch", "toy", "jestr")[0]
    assert server.requested_paths == []


@pytest.mark.parametrize("relative_path", ["TOY.TXT", "toy.zip", "."])
def test_import_accepts_file_archive_or_directory(
    relative_path, register_toy_source, run_data_command, tmp_path, data_directory
):
    register_toy_source("zip")
    (source_directory := tmp_path / "source").mkdir()
    (source_directory / "TOY.TXT").write_bytes(CONTENT)
    if relative_path == "toy.zip":
        (source_directory / relative_path).write_bytes(ARCHIVE)
    assert run_data_command("import", "Toy", source_directory / relative_path)[0] == 0
    assert read_directory_files(data_directory) == {"toy.txt": CONTENT}


def test_import_rejects_invalid_files_and_preserves_existing_data(
    register_toy_source, run_data_command, tmp_path, data_directory
):
    register_toy_source("good")
    (corrupt_file := tmp_path / "toy.txt").write_bytes(CONTENT[1:])
    fetch_files("toy")
    assert "SHA-256 differs" in run_data_command("import", "toy", corrupt_file)[0]
    assert "needs classes.txt" in run_data_command("import", "rsasm", corrupt_file)[0]
    assert "no file or directory" in run_data_command("import", "toy", tmp_path / "typo.txt")[0]
    assert (
        "--threshold applies only to food"
        in run_data_command("import", "toy", corrupt_file, "--threshold", 1)[0]
    )
    assert read_directory_files(data_directory) == {"toy.txt": CONTENT}


def test_import_reads_food_from_ratings_and_users(run_data_command, tmp_path):
    (ratings := tmp_path / "r.csv").write_text("user;dish;rating\na;soup;4,5\na;rice;2\nb;rice;5\n")
    (users := tmp_path / "u.csv").write_text("user,hungry\na,yes\nb,no\n")
    status, output = run_data_command(
        "import", "food", ratings, users, "--threshold=4", "--item=dish"
    )
    assert status == 0
    assert "food (present)" in output
    food = gym.make("Food-v0").dataset
    assert (food.arm_names, food.feature_names) == (("rice", "soup"), ("hungry=no", "hungry=yes"))
    assert (food.rewards.tolist(), food.contexts.tolist()) == ([[0, 1], [1, 0]], [[0, 1], [1, 0]])
    assert "a users table" in run_data_command("import", "food", ratings, "--threshold=4")[0]
