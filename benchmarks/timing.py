"""Timers for the benchmarks. By default they report the minimum CPU time of repeated runs."""

import time
from collections.abc import Callable, Mapping

import gymnasium as gym
import numpy as np

import gorthaur_gym as gg

REPEAT_COUNT = 2
WARMUP_ROUND_COUNT = 20


def measure_seconds(
    function: Callable[[], object],
    repeat_count: int = REPEAT_COUNT,
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Return the minimum duration of `repeat_count` calls."""
    durations = []  # not timeit, which disables garbage collection
    for _ in range(repeat_count):
        start = clock()
        function()
        durations.append(clock() - start)
    return min(durations)


def time_per_round(
    function: Callable[[], object],
    round_count: int,
    repeat_count: int = REPEAT_COUNT,
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Return the µs per round of a function that executes `round_count` rounds."""
    return 1e6 * measure_seconds(function, repeat_count, clock) / round_count


def measure_interleaved[K](
    timers: Mapping[K, Callable[[], float]], pass_count: int
) -> dict[K, float]:
    """Return each timer's minimum, interleaving the calls so that load affects all equally."""
    passes = [{key: timer() for key, timer in timers.items()} for _ in range(pass_count)]
    return {key: min(times[key] for times in passes) for key in timers}


def time_run(
    env: gym.Env, agent_spec: str, round_count: int, repeat_count: int = REPEAT_COUNT
) -> float:
    """Return the µs per round of `gg.run`, including agent construction, reset and metrics."""
    gg.run(env, agent_spec, horizon=WARMUP_ROUND_COUNT)
    return time_per_round(
        lambda: gg.run(env, agent_spec, horizon=round_count), round_count, repeat_count
    )


def time_python_loop(
    env: gym.Env, agent_spec: str, round_count: int, repeat_count: int = REPEAT_COUNT
) -> float:
    """Return the µs per round of the README's Gymnasium loop, including the resets."""

    def run_episode(horizon: int = round_count) -> None:
        agent = gg.make_agent(agent_spec)
        agent.reset(gg.Problem.of(env), seed=0)
        context, info = env.reset(seed=0, options={"horizon": horizon})
        for _ in range(horizon):
            action = agent.act(context, info.get("action_mask"))
            next_context, reward, _, _, info = env.step(action)
            agent.observe(context, action, reward)
            context = next_context

    run_episode(WARMUP_ROUND_COUNT)
    return time_per_round(run_episode, round_count, repeat_count)


def make_simulated_env(
    row_count: int, feature_count: int, active_count: int, arm_count: int
) -> gym.Env:
    """Return a table environment whose rewards are logistic in the features."""
    rng = np.random.default_rng(0)
    is_active = np.arange(feature_count) < active_count
    contexts = rng.permuted(np.tile(is_active, (row_count, 1)), axis=1)
    utilities = contexts @ rng.normal(size=(feature_count, arm_count)) / np.sqrt(active_count)
    probabilities = 1 / (1 + np.exp(1.5 - utilities - rng.normal(size=arm_count) / 2))
    return gym.make("Table-v0", dataset=gg.Dataset(contexts, probabilities, simulated=True))
