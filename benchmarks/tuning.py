"""The overhead of tuning: `tune_agent` against the same runs through `gg.run` alone.

python benchmarks/tuning.py [--env RSASM-v0] [--trials 50] [--passes 3]
"""

import argparse
import time
from functools import partial
from tempfile import TemporaryDirectory

import gymnasium as gym
from timing import measure_interleaved, measure_seconds

import gorthaur_gym as gg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="RSASM-v0")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--passes", type=int, default=3)
    arguments = parser.parse_args()
    env = gym.make(arguments.env)
    tune = partial(gg.tune_agent, env, "linucb", trial_count=arguments.trials)
    results: list[gg.Result] = []
    tune(metrics={"recorded": results.append})  # also imports and compiles

    def run_trials() -> None:
        for result in results:
            assert gg.run(env, result.agent, seed=result.seed).accuracy == result.accuracy

    def tune_with_storage() -> None:
        with TemporaryDirectory() as directory:
            tune(out=directory)

    functions = {"runs alone": run_trials, "tune_agent": tune, "with out=": tune_with_storage}
    timers = {
        name: partial(measure_seconds, function, 1, time.perf_counter)
        for name, function in functions.items()
    }
    seconds = measure_interleaved(timers, arguments.passes)
    print(f"{arguments.trials} trials of linucb on {arguments.env}: {len(results)} serial runs")
    for name, duration in seconds.items():
        print(f"{name:<12}{duration:7.2f} s{duration / seconds['runs alone'] - 1:+8.1%}")


if __name__ == "__main__":
    main()
