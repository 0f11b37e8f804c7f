"""Parallel execution in a process pool and on a Dask cluster on loopback."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import gorthaur_gym as gg
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.executors import cluster
from support import make_small_env

# A user's script, with a local module that the workers cannot import.
SCRIPT_SOURCE = """
import os, sys, time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
import gymnasium as gym
import gorthaur_gym as gg
from scipy.special import expit
from user_module import StepCountingWrapper

if TYPE_CHECKING:
    from gorthaur_gym import Problem

@cache
def get_arm_count() -> Problem:
    return int(8 * expit(0))

@dataclass
class BlockingAgent:
    step: int
    problem: Problem | None = None

    def reset(self, problem: Problem, seed=None):
        while seed == 2 and os.path.exists("blocked"):
            Path("waiting").touch()
            time.sleep(0.02)
        self.counter = seed

    def act(self, context, mask=None):
        self.counter += self.step
        return self.counter % get_arm_count()

    def observe(self, context, action, reward):
        pass

jobs, out, *scheduler = sys.argv[1:]
envs = {"season": "sim/RSASM-Season-v0", "wrapped": StepCountingWrapper(gym.make("Control-v0"))}
agents = [BlockingAgent(1), BlockingAgent(2), "linucb"]
options = {"jobs": int(jobs), "out": out, "scheduler": scheduler[0] if scheduler else None}
from gorthaur_gym.cli.bench import run_grid_interruptibly
try:
    print(run_grid_interruptibly(envs, agents, seeds=4, horizon=200, **options).reused)
except RuntimeError as error:
    sys.exit(error.exit_code)
"""
MODULE_SOURCE = """
from typing import TYPE_CHECKING
import gymnasium as gym

if TYPE_CHECKING:
    from typing import SupportsFloat

class StepCountingWrapper(gym.RewardWrapper):
    step_count = 0  # never reset, so a run that shared this object with another would differ

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        self.step_count += 1
        return reward * (self.step_count < 150)
"""
KERNEL_SOURCE = """
from gorthaur_agents import RandomAgent
from gorthaur_gym.compiled.jit import kernel

@kernel
def get_arm(): return 1

@kernel
def choose(state, round_input): return get_arm()

class SecondArmAgent(RandomAgent):
    rules = RandomAgent.rules._replace(choose=choose)
"""


class UserProject:
    def __init__(self, directory):
        self.directory, self.processes = directory, []
        (directory / "code").mkdir()
        (directory / "code" / "script.py").write_text(SCRIPT_SOURCE)
        (directory / "code" / "user_module.py").write_text(MODULE_SOURCE)

    def start_script(self, *arguments):
        command = [sys.executable, "code/script.py", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A background job inherits an ignored SIGINT.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.processes.append(
            subprocess.Popen(command, cwd=self.directory, start_new_session=True, **pipes)
        )
        return self.processes[-1]

    def wait_for_exit(self, process):
        """Wait for the script to exit, and return the number of reused runs."""
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == 0, stderr
        return int(stdout)

    def start_until_blocked(self, *arguments):
        """Start a grid, and wait until it has stored some runs and is blocked in others."""
        (self.directory / "waiting").unlink(missing_ok=True)
        (self.directory / "blocked").touch()
        process = self.start_script(*arguments)
        runs = self.directory / arguments[1] / "runs"
        wait_until(
            lambda: (self.directory / "waiting").exists() and len([*runs.glob("run-*")]) >= 8
        )
        return process

    def unblock_runs(self):
        (self.directory / "blocked").unlink()

    def assert_matches_serial(self, output_name):
        expected, results = (
            gg.load_results(self.directory / name) for name in ("serial", output_name)
        )
        assert len(results.runs) == 24
        for name in ("runs", "curves", "arms", "phases"):
            pair = (
                getattr(r, name).drop(columns="seconds", errors="ignore")
                for r in (expected, results)
            )
            pd.testing.assert_frame_equal(*pair, check_exact=True)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = UserProject(tmp_path_factory.mktemp("project"))
    project.wait_for_exit(project.start_script(1, "serial"))
    yield project
    for process in project.processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def client(project):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):
        client.run(os.chdir, project.directory)  # where the agent looks for the file "blocked"
        yield client


def test_pool_resumes_after_kill_and_matches_serial(project):
    process = project.start_until_blocked(2, "killed")
    workers = psutil.Process(process.pid).children()
    process.kill()
    wait_until(lambda: all(map(has_exited, workers)))
    stored = gg.load_results(project.directory / "killed")
    assert stored.missing == 24 - len(stored.runs) > 0
    project.unblock_runs()
    assert project.wait_for_exit(project.start_script(2, "killed")) == len(stored.runs)
    project.assert_matches_serial("killed")


def test_sigint_terminates_workers_and_prints_resume_hint(project):
    process = project.start_until_blocked(2, "stopped")
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does; the runs stay blocked
    _, stderr = process.communicate(timeout=300)
    assert process.returncode == 130
    assert stderr.strip().startswith("Interrupted. The finished runs are in stopped;")
    assert len(stderr.strip().splitlines()) == 1
    wait_until(lambda: all(map(has_exited, workers)))
    stored = gg.load_results(project.directory / "stopped")
    assert len(stored.runs) >= 8
    assert stored.failures.empty
    project.unblock_runs()


def test_keyboard_interrupt_stops_compiled_run(tmp_path):
    gg.run(make_small_env(), "lints")  # compiles
    wide_dataset = gg.Dataset([[1] * 200], [[0.5] * 50])
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_grid(wide_dataset, "lints", seeds=100, horizon=10**6, jobs=1, out=tmp_path)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert not list(tmp_path.rglob("*.parquet"))


def test_concurrent_commands_share_output_directory(project):
    first = project.start_until_blocked(1, "shared")
    second = project.start_until_blocked(1, "shared")
    project.unblock_runs()
    project.wait_for_exit(first), project.wait_for_exit(second)
    project.assert_matches_serial("shared")


def test_cluster_matches_serial_after_worker_crash(project, client):
    process = project.start_until_blocked(1, "cluster", client.scheduler.address)
    busy_worker = next(worker for worker, tasks in client.processing().items() if tasks)
    os.kill(client.run(os.getpid, workers=[busy_worker])[busy_worker], signal.SIGKILL)
    project.unblock_runs()
    project.wait_for_exit(process)
    project.assert_matches_serial("cluster")
    assert project.wait_for_exit(project.start_script(1, "cluster", client.scheduler.address)) == 24


def test_cluster_rejects_worker_with_different_build_id(client, monkeypatch):
    monkeypatch.setattr(cluster, "get_build_id", lambda: "another build")
    with pytest.raises(RuntimeError, match=r"a worker has .* but the client has another build"):
        run_grid(make_small_env(), "random", seeds=1, scheduler=client)


ARM = 0


class CrashingAgent:
    def reset(self, problem, seed=None):
        if seed == 1:
            os._exit(1)

    def act(self, context, mask=None):
        return ARM

    def observe(self, context, action, reward):
        pass


def test_pool_isolates_worker_crash():
    results = run_grid(make_small_env(), CrashingAgent(), seeds=20, jobs=2)
    assert results.runs["seed"].tolist() == [0, *range(2, 20)]
    assert "terminated its worker process" in results.failures["error"].item()


def test_pool_reports_full_temporary_directory(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(OSError, match=r"workers' data.*No space left.*TMPDIR"):
        run_grid(make_small_env(), CrashingAgent(), seeds=1, jobs=2)


def test_workers_see_changed_globals(monkeypatch):
    for arm in (0, 1, 0):
        monkeypatch.setitem(globals(), "ARM", arm)
        arms = run_grid(make_small_env(), CrashingAgent(), seeds=range(2, 10), jobs=2).arms
        assert set(arms.loc[arms["pulls"] > 0, "arm"]) == {arm}


class EnvironmentVariableAgent(CrashingAgent):
    def act(self, context, mask=None):
        return int(os.environ["TEST_ARM"])


def test_workers_see_changed_environment_variable(monkeypatch, tmp_path):
    for arm in (0, 1):
        monkeypatch.setenv("TEST_ARM", str(arm))
        agent = EnvironmentVariableAgent()
        arms = run_grid(make_small_env(), agent, seeds=[2, 3], jobs=2, out=tmp_path).arms
        assert set(arms.loc[arms["pulls"] > 0, "arm"]) == {arm}


def test_workers_compile_kernels_from_script():
    namespace = {"__name__": "__main__"}
    exec(KERNEL_SOURCE, namespace)
    runs = run_grid(make_small_env(), namespace["SecondArmAgent"](), seeds=1, jobs=2).table
    assert runs["accuracy"][0] == gg.run(make_small_env(), namespace["SecondArmAgent"]()).accuracy
    assert runs["engine"][0] == "compiled"
