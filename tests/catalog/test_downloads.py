"""Downloads, the data directory and the parse cache, including their failure modes."""
# ruff: noqa: F811

import os
import pickle
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pooch
import pytest

import gorthaur_gym as gg
from download_support import (  # noqa: F401
    CONTENT,
    data_directory,
    read_directory_files,
    register_toy_source,
    replace_urls,
    run_data_command,
    server,
)
from gorthaur_gym.catalog import cache, downloads
from gorthaur_gym.catalog.downloads import (
    MissingDataError,
    fetch_files,
    find_optional_files,
    import_files,
)
from gorthaur_gym.catalog.sources import SOURCES, DataFile

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")


def start_fetch_process(setup_code=""):
    """Start `gorthaur data fetch toy` in a subprocess, after `setup_code`."""
    code = (
        "from gorthaur_gym.cli import main\n"
        "from gorthaur_gym.catalog.sources import SOURCES, DataFile, DatasetSource\n"
        f"SOURCES.clear(); SOURCES['toy'] = {SOURCES['toy']!r}\n{setup_code}\nmain()"
    )
    command = [sys.executable, "-B", "-c", code, "data", "fetch", "toy"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@contextmanager
def make_read_only_directory(**files):
    """Yield a read-only directory with `files` under `toy/`; root privileges are dropped."""
    with tempfile.TemporaryDirectory() as name:
        toy_directory = Path(name, "toy")
        toy_directory.mkdir()
        for stem, content in files.items():
            (toy_directory / f"{stem}.txt").write_bytes(content)
        for path in (*toy_directory.iterdir(), toy_directory, toy_directory.parent):
            path.chmod(0o555)
        uid = os.geteuid()
        os.seteuid(uid or 65534)
        try:
            yield Path(name)
        finally:
            os.seteuid(uid)


@pytest.mark.parametrize("path", ["good", "zip"])
def test_fetch_downloads_once_and_logs_credit(
    path, register_toy_source, server, data_directory, caplog
):
    register_toy_source(path)
    assert fetch_files("toy") == fetch_files("toy") == [data_directory / "toy" / "toy.txt"]
    assert read_directory_files(data_directory) == {"toy.txt": CONTENT}
    assert server.requested_paths == [f"/{path}"]
    assert "Credit: Toy authors. Any use." in caplog.text


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("truncated", "truncated"),
        ("truncated-no-length", "truncated"),
        ("modified", "modified"),
        ("not-found", "HTTP 404"),
        ("timeout", "Timeout"),
    ],
)
def test_fetch_stores_nothing_after_failed_download(
    path, cause, register_toy_source, data_directory, run_data_command, monkeypatch
):
    if path == "timeout":
        monkeypatch.setattr(downloads, "_TIMEOUT_SECONDS", 0.1)
    register_toy_source(path)
    error, _ = run_data_command("fetch", "toy")
    assert error.startswith("error: toy.txt is missing")
    assert cause in error
    assert "\n" not in error
    assert read_directory_files(data_directory) == {}


@posix_only
@pytest.mark.parametrize("path", ["good", "zip"])
def test_fetch_creates_files_with_default_permissions(path, register_toy_source, tmp_path):
    register_toy_source(path)
    (reference_path := tmp_path / "reference").touch()
    assert fetch_files("toy")[0].stat().st_mode == reference_path.stat().st_mode


@pytest.mark.parametrize("optional_names", [[], ["extra.txt"]])
def test_import_files_stores_optional_file_if_archive_has_it(
    optional_names, register_toy_source, data_directory, tmp_path
):
    register_toy_source("zip")
    with ZipFile(archive_path := tmp_path / "toy.zip", "w") as archive:
        for name in ["toy.txt", *optional_names]:
            archive.writestr(f"toy/{name}", CONTENT)
    SOURCES["toy"] = SOURCES["toy"]._replace(
        archive=DataFile("toy.zip", pooch.file_hash(str(archive_path))),
        optional_files=(DataFile("toy/extra.txt", None),),
    )
    import_files("toy", [archive_path])
    assert [path.name for path in find_optional_files("toy")] == optional_names
    assert downloads.get_status("toy") == "present"


def test_fetch_falls_back_to_mirror(register_toy_source, data_directory):
    register_toy_source("modified", "good")
    fetch_files("toy")
    assert read_directory_files(data_directory) == {"toy.txt": CONTENT}


@pytest.mark.parametrize(
    ("id_", "name", "file"),
    [
        ("RSASM-Season-v0", "rsasm", "rsasm/classes.txt"),
        ("MovieLens-Rated-v0", "movielens", "ml-100k/u.data"),
        ("Jester-v0", "jester", "jester/jester_dataset_1_1.zip"),
        ("Adult-v0", "adult", "adult/adult.data"),
        ("Shuttle-v0", "shuttle", "pmlb/shuttle.tsv.gz"),
        ("MNIST-v0", "mnist", "pmlb/mnist.tsv.gz"),
        ("Weather-v0", "weather", "drift-streams/NEweather_data.csv"),
        ("DePaulMovie-v0", "depaulmovie", "depaulmovie/Movie_DePaulMovie.zip"),
    ],
)
def test_make_reports_path_and_simulated_id_when_offline(
    id_, name, file, data_directory, monkeypatch
):
    with (
        socket.socket() as unconnected_socket
    ):  # bound but not listening, so connections are refused
        unconnected_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}/"
        monkeypatch.setitem(SOURCES, name, replace_urls(SOURCES[name], url))
        with pytest.raises(MissingDataError) as error:
            gym.make(id_)
    message = str(error.value)
    assert f"{Path(file).name} is missing from {(data_directory / file).parent}" in message
    assert (f"twin sim/{id_} " in message) == (name in ("rsasm", "movielens", "jester"))
    assert str(pickle.loads(pickle.dumps(error.value))) == message  # as from a worker process


def test_fetch_rejects_and_preserves_modified_file(
    register_toy_source, server, data_directory, run_data_command
):
    register_toy_source("good")
    fetch_files("toy")[0].write_bytes(b"my edits")
    with pytest.raises(ValueError, match="corrupt or modified"):
        fetch_files("toy")
    assert "toy (corrupt)" in run_data_command()[1]
    assert (read_directory_files(data_directory), len(server.requested_paths)) == (
        {"toy.txt": b"my edits"},
        1,
    )


@posix_only
def test_fetch_reports_full_disk_and_stores_nothing(register_toy_source, data_directory):
    register_toy_source("good")
    process = start_fetch_process("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000))")
    (line,) = process.communicate(timeout=120)[1].splitlines()
    assert process.returncode == 1
    assert line.startswith(f"error: cannot write {data_directory / 'toy' / 'toy.txt'}: ")
    assert read_directory_files(data_directory) == {}


@posix_only
def test_fetch_reads_read_only_directory_and_reports_write_error(
    register_toy_source, server, monkeypatch
):
    register_toy_source("good")
    fetch_files("toy")  # imports the libraries, which another user may be unable to read
    with make_read_only_directory(toy=CONTENT) as directory:
        monkeypatch.setenv("GORTHAUR_DATA", str(directory))
        assert fetch_files("toy")[0].read_bytes() == CONTENT
    assert len(server.requested_paths) == 1
    with make_read_only_directory() as directory:
        monkeypatch.setenv("GORTHAUR_DATA", str(directory))
        with pytest.raises(OSError, match=r"toy\.txt: Permission denied\. Set GORTHAUR_DATA"):
            fetch_files("toy")


def test_fetch_succeeds_in_concurrent_processes(register_toy_source, server, data_directory):
    register_toy_source("concurrent")  # the server responds only after both requests arrive
    setup_code = "from gorthaur_gym.catalog import downloads; downloads._TIMEOUT_SECONDS = 60"
    for process in [start_fetch_process(setup_code), start_fetch_process(setup_code)]:
        assert "toy (present)" in process.communicate(timeout=120)[0]
        assert process.returncode == 0
    assert (read_directory_files(data_directory), len(server.requested_paths)) == (
        {"toy.txt": CONTENT},
        2,
    )


class CountingParser:
    """Counts its calls. `load` bypasses the in-memory cache, as a new process would."""

    __name__ = "counting_parser"
    call_count = 0

    def __call__(self, path):
        self.call_count += 1
        return gg.Dataset(None, [np.loadtxt(path, delimiter=";", max_rows=1) / 4], name="Toy")

    def load(self, path, version=1):
        dataset = cache.load_cached.__wrapped__(self, path, version=version)
        return dataset.name, dataset.rewards.tolist()


def test_load_cached_parses_once_per_content_and_version(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path / "cache")
    (path := tmp_path / "toy.txt").write_text("1;2")
    parser = CountingParser()
    assert parser.load(path) == parser.load(path) == ("Toy", [[0.25, 0.5]])
    assert parser.call_count == 1

    (entry,) = (tmp_path / "cache").iterdir()
    for corrupt_content in (
        b"",
        entry.read_bytes()[:-30],
        entry.read_bytes().replace(b"\xd0?", b"\xe0?"),
    ):
        entry.write_bytes(corrupt_content)
        assert parser.load(path) == parser.load(path) == ("Toy", [[0.25, 0.5]])
    assert parser.call_count == 4

    path.write_text("4;0")
    assert parser.load(path) == parser.load(path, version=2) == ("Toy", [[1, 0]])
    assert parser.call_count == 6


@posix_only
def test_load_cached_parses_again_if_cache_is_read_only(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)
    (path := tmp_path / "toy.txt").write_text("1;2")
    parser = CountingParser()
    parser.load(path)  # imports the libraries
    with make_read_only_directory(toy=b"4;0") as directory:
        monkeypatch.setattr(cache, "get_cache_directory", lambda: directory)
        path = directory / "toy" / "toy.txt"
        assert parser.load(path) == parser.load(path) == ("Toy", [[1, 0]])
    assert parser.call_count == 3
