"""Time the ε-greedy agents on Situations-v0 at several horizons.

"Loop" is the compiled loop, including user sampling and construction of the 41 environment states.
"Run" is `gg.run`, which also resets the agent and computes the regret.
"""

import argparse
import timeit

import gymnasium as gym
import numpy as np
from markdown_tables import print_table

import gorthaur_gym as gg
from gorthaur_gym.harness.simulation.compiled_loop import run_compiled_loop
from gorthaur_gym.harness.simulation.trajectory import Feedback

AGENTS = (
    "linearized-epsilon-greedy",
    "linearized-epsilon-greedy:period=1",
    "linearized-epsilon-greedy:use_ontology=false",
    "epsilon-greedy",
    "epsilon-greedy:per_situation=true",
    "epsilon-beginning",
    "epsilon-decreasing",
    "eg-greedy",
)


def time_agent(name: str, horizon: int) -> dict[str, float]:
    env, agent = gym.make("Situations-v0", horizon=horizon), gg.make_agent(name)

    def reset_agent() -> None:
        agent.reset(gg.Problem.of(env), seed=0)

    def run_loop() -> None:
        env.reset(seed=0)
        feedback = Feedback(0, 0.0, np.random.default_rng(0))
        run_compiled_loop(env.source, agent, gg.Problem.of(env), feedback)

    def run_harness() -> None:
        gg.run(env, agent, engine="compiled")

    times = {}
    for label, function in {"Loop": run_loop, "Run": run_harness}.items():
        seconds = min(timeit.repeat(function, reset_agent, number=1, repeat=2))
        times[f"{label}, {horizon:,} rounds"] = 1e6 * seconds / horizon
    return times


def measure_agent(name: str, horizons: list[int]) -> dict[str, object]:
    row = {"Agent": f"`{name}`"}
    for horizon in horizons:
        row |= time_agent(name, horizon)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("horizons", type=int, nargs="*", default=[50_000, 500_000, 2_000_000])
    horizons = parser.parse_args().horizons
    print_table("µs per round", (measure_agent(name, horizons) for name in AGENTS))


if __name__ == "__main__":
    main()
