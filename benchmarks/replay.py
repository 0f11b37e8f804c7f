"""Measure time and peak memory of `replay` on simulated RS-ASM logs (55 features, 18 arms).

Each case runs in a new process, after a warm-up that loads the compiled kernels.

Usage: python benchmarks/replay.py [--rows 100000 1000000]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
from markdown_tables import Row, print_table
from processes import call_in_subprocess
from pyarrow import csv
from timing import measure_seconds

import gorthaur_gym as gg
from gorthaur_agents import Frozen
from gorthaur_gym.offline.log import Log

ENV_ID, WARMUP_ROW_COUNT = "sim/RSASM-v0", 1000
REJECTION, ONLINE = "rejection, one seed", "online run, for comparison"
FROZEN, FROM_CSV = "frozen, three estimators", "CSV parsing and rejection"
CASES = [
    *((REJECTION, name) for name in ("ucb1", "linucb", "gorthaur-exp3")),
    *((task, "linucb") for task in (ONLINE, FROZEN, FROM_CSV)),
]


def draw_uniform_log(row_count: int) -> Log:
    dataset, rng = gym.make(ENV_ID).unwrapped.dataset, np.random.default_rng(0)
    rows, actions = rng.integers([[dataset.n_rows], [dataset.n_arms]], size=(2, row_count))
    rewards = rng.random(row_count) < dataset.rewards[rows, actions]
    propensities = np.full(row_count, 1 / dataset.n_arms)
    return Log(dataset.contexts[rows], actions, rewards, propensities, n_arms=dataset.n_arms)


def write_log(row_count: int, directory: Path) -> None:
    log = draw_uniform_log(row_count)
    columns = {f"x{index}": column for index, column in enumerate(log.contexts.T)}
    columns |= {"action": log.actions, "reward": log.rewards, "propensity": log.propensities}
    csv.write_csv(pa.table(columns), directory / f"{row_count}.csv")


def prepare_task(task: str, name: str, row_count: int, directory: Path) -> Callable[[], object]:
    """Run the untimed set-up and return the function to time."""
    if task == ONLINE:
        return lambda: gg.run(ENV_ID, name, horizon=row_count)
    if task == FROM_CSV:
        return lambda: gg.replay(directory / f"{row_count}.csv", name, seeds=1)
    log, agent = draw_uniform_log(row_count), gg.make_agent(name)
    if task == FROZEN:
        gg.run(ENV_ID, agent, seed=1000, horizon=5000)
        agent = Frozen(agent)
    return lambda: gg.replay(log, agent, seeds=1)


def time_task(task: str, name: str, row_count: int, directory: Path) -> float:
    prepare_task(task, name, WARMUP_ROW_COUNT, directory)()
    run_task = prepare_task(task, name, row_count, directory)
    return measure_seconds(run_task, repeat_count=1, clock=time.perf_counter)


def measure_task(task: str, name: str, row_count: int, directory: Path) -> Row:
    seconds, peak_megabytes = call_in_subprocess(time_task, task, name, row_count, directory)
    return {
        "Task": task,
        "Agent": name,
        "Rounds": f"{row_count:,}",
        "Seconds": seconds,
        "µs per round": 1e6 * seconds / row_count,
        "Peak MB": peak_megabytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    row_counts = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for row_count in {WARMUP_ROW_COUNT, *row_counts}:
            call_in_subprocess(write_log, row_count, directory)
        rows = (measure_task(*case, count, directory) for case in CASES for count in row_counts)
        print_table("Replay", rows)


if __name__ == "__main__":
    main()
