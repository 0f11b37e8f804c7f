"""Measure errors and speed on the classification tables, beside Vowpal Wabbit. Needs real data.

Usage: python benchmarks/classification.py [SEED_COUNT]

For each seed, both receive the same rows in the same order, each row at most once.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from markdown_tables import print_table
from scipy.stats import gmean, zscore
from vowpalwabbit import Workspace

import gorthaur_gym as gg
from gorthaur_gym.datasets.matrices import get_dense_rows

MAX_ROUND_COUNT = 10_000
AGENTS = ["linucb", "kernel-ucb", "kernel-ucb:landmarks=40"]
VW_OPTIONS = "--cb_explore_adf --cb_type mtr -b 22 --regcbopt --mellowness 0.001 --quiet"
# The best of up to 24 settings for each table, chosen in hindsight.
VW_TABLE_OPTIONS = {
    "Shuttle-v0": "-q aa -l 3",
    "Letter-v0": "-l 3",
    "Magic-v0": "-q aa -l 0.5",
    "Pendigits-v0": "-q aa -l 3",
    "Satimage-v0": "-q aa -l 0.5",
}


def run_agent(agent_spec: str, env_id: str, rows: np.ndarray, seed: int) -> tuple[float, float]:
    """Return the error count and the CPU seconds."""
    dataset = gym.make(env_id).unwrapped.dataset
    ordered = gg.Dataset(
        dataset.contexts[rows],
        get_dense_rows(dataset.rewards, rows),
        context_type="real",
        timestamps=np.arange(len(rows)),
    )
    env = gym.make("Table-v0", dataset=ordered, arrival_order="time", horizon=len(rows))
    start_time = time.process_time()
    accuracy = gg.run(env, agent_spec, seed=seed).accuracy
    return (1 - accuracy) * len(rows), time.process_time() - start_time


def run_vowpal_wabbit(
    env_id: str, rows: np.ndarray, seed: int, flags: str = ""
) -> tuple[float, float]:
    """Return the error count and the wall time, in which a second thread parses."""
    dataset = gym.make(env_id).unwrapped.dataset
    contexts = zscore(np.asarray(dataset.contexts, float))[rows]
    labels = get_dense_rows(dataset.rewards, rows).argmax(axis=1) + 1
    template = "{} |a " + " ".join(f"f{index}:{{:.6g}}" for index in range(contexts.shape[1]))
    lines = (template.format(label, *row) for label, row in zip(labels, contexts, strict=True))
    options = f"--cbify {dataset.n_arms} {VW_OPTIONS} {flags or VW_TABLE_OPTIONS[env_id]}"
    with TemporaryDirectory() as directory:
        path = Path(directory) / "rounds"
        path.write_text("\n".join(lines) + "\n")
        start_time = time.perf_counter()
        workspace = Workspace(arg_list=[*options.split(), f"--random_seed={seed}", "-d", str(path)])
        seconds = time.perf_counter() - start_time
        assert workspace.get_weighted_examples() == len(rows)
        error_count = workspace.get_sum_loss()
        workspace.finish()
    return error_count, seconds


def measure_table(env_id: str, seed_count: int) -> np.ndarray:
    """Return the mean errors and µs per round of Vowpal Wabbit, and then of each agent."""
    row_count = gym.make(env_id).unwrapped.dataset.n_rows
    runners = [run_vowpal_wabbit, *(partial(run_agent, agent_spec) for agent_spec in AGENTS)]
    for run_rounds in runners:
        run_rounds(env_id, np.arange(100), 0)  # compiles the kernels
    measurements = []
    for seed in range(seed_count):
        rows = np.random.default_rng(seed).permutation(row_count)[:MAX_ROUND_COUNT]
        measurements.append([run_rounds(env_id, rows, seed) for run_rounds in runners])
    return np.mean(measurements, axis=0) * [1, 1e6 / len(rows)]


if __name__ == "__main__":
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    results = np.array([measure_table(env_id, seed_count) for env_id in VW_TABLE_OPTIONS])
    rows = (
        {
            "Agent": label,
            **{
                env_id: f"{errors:,.0f}; {time_per_round:.1f}"
                for env_id, (errors, time_per_round) in zip(VW_TABLE_OPTIONS, cells, strict=True)
            },
            "Error ratio": f"{gmean(cells[:, 0] / results[:, 0, 0]):.3f}",
            "Speedup": float(gmean(results[:, 0, 1] / cells[:, 1])),
        }
        for label, cells in zip(["Vowpal Wabbit", *AGENTS], results.swapaxes(0, 1), strict=True)
    )
    print_table(f"Errors; µs per round. Means over {seed_count} seeds; geometric over tables", rows)
