"""The package after a wheel build and an installation, with an empty compilation cache."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT

# Root ignores permission bits, so an audit hook denies writes to the installation directory.
READ_ONLY_DEMO_SCRIPT = """
import os, sys
directory = sys.argv.pop()

def deny_writes(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event == "os.mkdir") and str(arguments[0]).startswith(directory):
        raise PermissionError(13, "Read-only", arguments[0])

sys.addaudithook(deny_writes)
import gorthaur_agents, gorthaur_gym.cli
assert gorthaur_agents.__file__.startswith(directory)
assert gorthaur_gym.__file__.startswith(directory)
gorthaur_gym.cli.main()
"""


def run_git(*arguments, cwd):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=cwd, check=True, capture_output=True)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_demo_runs_from_read_only_git_install(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for directory in ("gorthaur_gym", "agents"):
        shutil.copytree(
            ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run_git(*arguments, cwd=source)
    pip_options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--quiet"]
    install = ["pip", "install", *pip_options, "--target", installed, f"git+{source.as_uri()}"]
    subprocess.run([sys.executable, "-m", *install], check=True)  # builds a wheel
    initial_files = sorted(installed.rglob("*"))

    variables = {"PYTHONPATH": str(installed), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    demo_arguments = ["demo", "--seeds", "2", "--horizon", "500"]
    process = subprocess.run(
        [sys.executable, "-c", READ_ONLY_DEMO_SCRIPT, *demo_arguments, installed],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "simulated" in process.stdout
    assert (tmp_path / "gorthaur-demo" / "report.html").stat().st_size > 10_000
    assert sorted(installed.rglob("*")) == initial_files
    assert {path.parent.name for path in installed.rglob("py.typed")} == {
        "gorthaur_gym",
        "gorthaur_agents",
    }
