"""Fixtures: a synthetic dataset on a loopback HTTP server, and an empty data directory."""

import hashlib
import io
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gorthaur_gym.catalog.sources import SOURCES, DataFile, DatasetSource
from gorthaur_gym.cli import main

CONTENT = b"1;0;1\n" * 5000


def build_zip(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


ARCHIVE = build_zip("toy/toy.txt", CONTENT)


class DownloadHandler(BaseHTTPRequestHandler):
    """Serves `CONTENT`, or simulates the failure that the request path names."""

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if self.path == "/timeout":
            self.server.shutdown_event.wait(30)
            return
        if self.path == "/concurrent":
            self.server.barrier.wait(60)
        bodies = {"/modified": CONTENT[::-1], "/zip": ARCHIVE}
        bodies["/truncated"] = bodies["/truncated-no-length"] = CONTENT[:9000]
        body = bodies.get(self.path, CONTENT)
        self.send_response(404 if self.path == "/not-found" else 200)
        if self.path != "/truncated-no-length":
            self.send_header("Content-Length", len(CONTENT if self.path == "/truncated" else body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), DownloadHandler) as server:
        server.requested_paths, server.shutdown_event, server.barrier = (
            [],
            threading.Event(),
            threading.Barrier(2),
        )
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch, server):
    """Return an empty data directory, and redirect every source to the loopback server."""
    monkeypatch.setenv("GORTHAUR_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, source in SOURCES.items():
        monkeypatch.setitem(SOURCES, name, replace_urls(source, f"{server.url}/not-found"))
    return tmp_path / "data"


def replace_urls(source, *urls):
    return source._replace(
        files=tuple(file._replace(urls=urls) for file in source.files),
        archive=source.archive and source.archive._replace(urls=urls),
    )


@pytest.fixture
def register_toy_source(server, monkeypatch):
    """Return a function that registers the source `toy` at the given server paths."""

    def register_source(*paths):
        file = DataFile("toy/toy.txt", hashlib.sha256(CONTENT).hexdigest())
        archive = (
            DataFile("toy.zip", hashlib.sha256(ARCHIVE).hexdigest()) if "zip" in paths else None
        )
        source = DatasetSource("Toy", "Toy authors", "Any use", (file,), "sim/Toy-v0", archive)
        urls = [f"{server.url}/{path}" for path in paths]
        monkeypatch.setitem(SOURCES, "toy", replace_urls(source, *urls))

    return register_source


@pytest.fixture
def run_data_command(monkeypatch, capsys):
    """Return a runner of `gorthaur data`, which returns (exit code or error line, stdout)."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["gorthaur", "data", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", [*sys.path])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().out

    return run_command


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
