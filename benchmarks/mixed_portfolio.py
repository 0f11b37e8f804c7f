"""Measure the overhead of a portfolio with Python members. Target: under 15 µs per round.

Python members are timed around each call, and built-in members in the compiled loop. The overhead
is the remaining time in the portfolio's `act` and `observe`.

Usage: python benchmarks/mixed_portfolio.py [--rounds N] [--env ID]
"""

import argparse
from collections.abc import Iterator
from time import perf_counter

import gymnasium as gym
import numpy as np
from markdown_tables import Row, print_table
from timing import measure_seconds

import gorthaur_gym as gg
from gorthaur_agents import GorthaurEXP3, SB3Agent
from gorthaur_agents.portfolio.base import make_default_members

REPEAT_COUNT = 5


class TimedAgent:
    """A wrapper that accumulates the wall time of an agent's `act` and `observe`."""

    def __init__(self, agent: gg.Agent) -> None:
        self.agent = agent
        self.learns_from_others = getattr(agent, "learns_from_others", True)

    def reset(self, problem: gg.Problem, seed: int | None = None) -> None:
        self.agent.reset(problem, seed)
        self.seconds = 0.0

    def act(self, context: np.ndarray, mask: np.ndarray | None = None) -> int:
        start = perf_counter()
        action = self.agent.act(context, mask)
        self.seconds += perf_counter() - start
        return action

    def observe(self, context: np.ndarray, action: int, reward: float) -> None:
        start = perf_counter()
        self.agent.observe(context, action, reward)
        self.seconds += perf_counter() - start


class RoundRobinAgent:
    """A minimal Python member that cycles through the available arms."""

    def reset(self, problem: gg.Problem, seed: int | None = None) -> None:
        self.round_count, self.arms = 0, range(problem.n_arms)

    def act(self, context: np.ndarray, mask: np.ndarray | None = None) -> int:
        self.round_count += 1
        available_arms = self.arms if mask is None else np.flatnonzero(mask)
        return int(available_arms[self.round_count % len(available_arms)])

    def observe(self, context: np.ndarray, action: int, reward: float) -> None:
        pass


# Label: the factory of the Python members, and whether the six built-in members are added.
CASES = {
    "6 built-in, 1 trivial": (lambda: [RoundRobinAgent()], True),
    "6 built-in, 4 trivial": (lambda: [RoundRobinAgent() for _ in range(4)], True),
    "2 trivial": (lambda: [RoundRobinAgent(), RoundRobinAgent()], False),
    "6 built-in, DQN, PPO": (lambda: [SB3Agent("DQN"), SB3Agent("PPO")], True),
}


def time_compiled_portfolio(env: gym.Env, members: list) -> float:
    return measure_seconds(
        lambda: gg.run(env, GorthaurEXP3(members), engine="compiled"), REPEAT_COUNT, perf_counter
    )


def time_mixed_portfolio(
    env: gym.Env, python_members: list[gg.Agent], has_builtin_members: bool
) -> tuple[float, float]:
    """Return the seconds spent in the portfolio and in its Python members."""
    members = [TimedAgent(agent) for agent in python_members]
    builtin_members = make_default_members() if has_builtin_members else []
    portfolio = TimedAgent(GorthaurEXP3(members + builtin_members))
    gg.run(env, portfolio)
    return portfolio.seconds, sum(member.seconds for member in members)


def measure_cases(env: gym.Env, round_count: int) -> Iterator[Row]:
    # A portfolio of random members approximates the cost of everything but the members' kernels.
    kernel_seconds = time_compiled_portfolio(env, make_default_members())
    kernel_seconds -= time_compiled_portfolio(env, ["random"] * 6)
    for label, (make_members, has_builtin_members) in CASES.items():
        timings = [
            time_mixed_portfolio(env, make_members(), has_builtin_members)
            for _ in range(REPEAT_COUNT)
        ]
        total_seconds, python_seconds = min(timings, key=lambda timing: timing[0] - timing[1])
        builtin_seconds = kernel_seconds if has_builtin_members else 0.0
        seconds = {
            "Total": total_seconds,
            "Python members": python_seconds,
            "Built-in members": builtin_seconds,
            "Overhead": total_seconds - python_seconds - builtin_seconds,
        }
        microseconds = {column: 1e6 * value / round_count for column, value in seconds.items()}
        yield {"Members": label, **microseconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--env", default="RSASM-v0")
    arguments = parser.parse_args()
    env = gym.make(arguments.env, horizon=arguments.rounds)
    title = f"Gorthaur-EXP3 on {arguments.env}, {arguments.rounds:,} rounds, in µs per round"
    print_table(title, measure_cases(env, arguments.rounds))


if __name__ == "__main__":
    main()
