"""Time LinUCB against a NumPy Sherman–Morrison loop on simulated tables, for models up to 1 GB.

Usage: python benchmarks/shapes.py
"""

import peers
from markdown_tables import Row, print_table
from timing import make_simulated_env, measure_interleaved, time_python_loop, time_run

# Rows, features, active features, arms, rounds. With many rows, few contexts repeat.
SHAPES = [
    (100, 1, 1, 2, 50_000),
    (100, 1, 1, 10_000, 20_000),
    (1000, 10, 5, 10_000, 10_000),
    (200_000, 30, 15, 5, 20_000),
    (200_000, 60, 10, 100, 20_000),
    (2000, 100, 50, 50, 20_000),
    (100_000, 100, 50, 50, 10_000),
    (1000, 100, 10, 1000, 10_000),
    (20_000, 100, 10, 1000, 5000),
    (1000, 110, 10, 10_000, 3000),
    (1000, 1000, 10, 2, 3000),
    (20_000, 1000, 10, 120, 3000),
    (20_000, 300, 150, 20, 2000),
    (5000, 1000, 500, 10, 300),
]


def measure_shape(
    row_count: int, feature_count: int, active_count: int, arm_count: int, round_count: int
) -> Row:
    env = make_simulated_env(row_count, feature_count, active_count, arm_count)
    timers = {
        "NumPy": lambda: peers.time_numpy_linucb(env, round_count // 10),
        "`run`": lambda: time_run(env, "linucb", round_count, repeat_count=1),
        "Python loop": lambda: time_python_loop(env, "linucb", round_count, repeat_count=1),
    }
    times = measure_interleaved(timers, pass_count=3)
    return {
        "Features (active)": f"{feature_count:,} ({active_count})",
        "Arms": f"{arm_count:,}",
        "Rows": f"{row_count:,}",
        "Rounds": f"{round_count:,}",
        **times,
        "`run` speedup": times["NumPy"] / times["`run`"],
    }


if __name__ == "__main__":
    print_table("LinUCB, µs per round", (measure_shape(*shape) for shape in SHAPES))
