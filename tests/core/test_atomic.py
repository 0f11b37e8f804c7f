"""Atomic file replacement, as `save` and every other writer use it."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gorthaur_agents import UCB1, LinUCB, load, save
from gorthaur_gym.core.atomic import atomic_replace, atomic_write

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX file modes and links")

KILLED_WRITER_SCRIPT = """
import os, pathlib, sys
from gorthaur_gym.core.atomic import atomic_write
with atomic_write(pathlib.Path(sys.argv[1])) as file:
    file.write(b"partial")
    os._exit(9)
"""


def test_save_and_load_expand_home_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    save(LinUCB(alpha=0.3), "~/a.agent")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.agent", "home"]
    assert load("~/a.agent").alpha == 0.3


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_save_keeps_mode_and_symbolic_link(tmp_path, mode):
    target, link = tmp_path / "v1.agent", tmp_path / "current.agent"
    save(UCB1(), target)
    target.chmod(mode)
    link.symlink_to(target.name)
    save(LinUCB(), link)
    assert link.is_symlink()
    assert isinstance(load(target), LinUCB)
    assert stat.S_IMODE(target.stat().st_mode) == mode


@posix_only
def test_temporary_file_is_private_while_it_is_written(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    with atomic_replace(path) as temporary_path:
        temporary_path.write_text("content")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600


def test_save_removes_files_of_killed_writer(tmp_path):
    path = tmp_path / "a.agent"
    subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, path], check=False)
    assert list(tmp_path.iterdir()) and not path.exists()
    save(UCB1(), path)
    assert list(tmp_path.iterdir()) == [path]


def test_concurrent_writers_leave_one_complete_file(tmp_path):
    path = tmp_path / "shared"

    def write_bytes(value):
        with atomic_write(path) as file:
            for _ in range(50):
                file.write(bytes([value]) * 10_000)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(write_bytes, range(12)))
    content = path.read_bytes()
    assert content == content[:1] * 500_000
    assert list(tmp_path.iterdir()) == [path]
