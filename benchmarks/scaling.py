"""Measure how `gorthaur bench` and `gorthaur report` scale with core count and run count.

Each measurement covers a whole command, start-up included, on simulated data (Linux and macOS).

Usage: python benchmarks/scaling.py [--seconds 60] [--runs 1000]
"""

import argparse
import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path

from markdown_tables import Row, print_table
from processes import CommandUsage, measure_command

ENV_IDS = ["sim/RSASM-v0", "sim/RSASM-Season-v0"]
AGENTS = ["ucb1", "thompson-sampling", "linucb", "lints", "gorthaur-exp3"]
RUNS_PER_SEED = len(ENV_IDS) * len(AGENTS)
GRID_OPTIONS = [*(f"--env={env_id}" for env_id in ENV_IDS), *(f"--agent={name}" for name in AGENTS)]
SHORT_HORIZON = 200


def measure_bench(output_directory: Path, seed_count: int, *options: str) -> CommandUsage:
    return measure_command(
        "bench", *GRID_OPTIONS, f"--seeds={seed_count}", f"--out={output_directory}", *options
    )


def estimate_seconds_per_seed(directory: Path) -> float:
    measure_bench(directory / "calibration", 2, "--jobs=1")
    runs_path = directory / "calibration.csv"
    measure_command("export", directory / "calibration", runs_path, "--table=runs")
    with runs_path.open(newline="") as file:  # seed 0 includes compilation
        return sum(float(row["seconds"]) for row in csv.DictReader(file) if row["seed"] == "1")


def compare_job_counts(directory: Path, target_seconds: float) -> Row:
    seed_count = max(round(target_seconds / estimate_seconds_per_seed(directory)), 1)
    serial_seconds, parallel_seconds = (
        measure_bench(directory / f"jobs-{job_count}", seed_count, f"--jobs={job_count}").seconds
        for job_count in (1, 2)
    )
    return {
        "Grid": f"{seed_count * RUNS_PER_SEED:,} runs of 50,000 rounds",
        "One job": f"{serial_seconds:.1f} s",
        "Two jobs": f"{parallel_seconds:.1f} s",
        "Speedup": serial_seconds / parallel_seconds,
    }


def measure_grid(directory: Path, run_count: int) -> dict[str, CommandUsage]:
    output_directory = directory / f"runs-{run_count}"
    arguments = output_directory, run_count // RUNS_PER_SEED, f"--horizon={SHORT_HORIZON}"
    return {
        "bench": measure_bench(*arguments),
        "bench, all reused": measure_bench(*arguments),
        "report": measure_command("report", output_directory),
    }


def compare_run_counts(directory: Path, run_count: int) -> Iterator[Row]:
    small_grid, large_grid = (measure_grid(directory, scale * run_count) for scale in (1, 10))
    for command, small in small_grid.items():
        large = large_grid[command]
        yield {
            "Command": command,
            f"{run_count:,} runs": format_usage(small),
            f"{10 * run_count:,} runs": format_usage(large),
            "Time ratio": large.seconds / small.seconds,
            "Memory ratio": large.peak_megabytes / small.peak_megabytes,
        }


def format_usage(usage: CommandUsage) -> str:
    return f"{usage.seconds:.1f} s, {usage.peak_megabytes:,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="grid duration on one core")
    parser.add_argument("--runs", type=int, default=1000, help="run count of the smaller grid")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        row = compare_job_counts(Path(directory), arguments.seconds)
        print_table("Core count. Target: a speedup of 1.7.", [row])
        rows = compare_run_counts(Path(directory), arguments.runs)
        print_table("Run count. Target: ratios of at most 10.", rows)
