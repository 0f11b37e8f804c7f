"""Time the 240 runs of the paper's 24 portfolio results on Control and RS-ASM. Needs real data.

Usage: python benchmarks/reproduction.py [SEEDS] [JOBS]
"""

import sys
import time

from markdown_tables import print_table

from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.reproduction import Reproduction
from gorthaur_gym.reproduction.published import CORE_ENVS, PORTFOLIOS, PRINTED_WHEEL


def main(seed_count: int = 10, job_count: int = 2) -> None:
    agents = {
        portfolio.label: portfolio.make()
        for portfolio in PORTFOLIOS
        if portfolio.selector != PRINTED_WHEEL
    }
    run_grid(CORE_ENVS, agents, seeds=1, horizon=200, jobs=1)  # compiles the kernels
    start = time.perf_counter()
    results = run_grid(CORE_ENVS, agents, seeds=seed_count, jobs=job_count)
    seconds = time.perf_counter() - start
    row = {"Runs": len(results.runs), "Processes": job_count, "Seconds": seconds}
    print_table("Wall time, including worker start-up", [row])
    print(f"\n{Reproduction(results, missing={}).summary}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
