"""Measure CPU time and peak memory of loading simulated ratings and events (Linux and macOS).

Usage: python benchmarks/loading.py [--ratings 10000000] [--formats csv parquet]
"""

import argparse
import tempfile
import time
from pathlib import Path

from markdown_tables import Row, print_table
from processes import call_in_subprocess

RATINGS_PER_USER = 100
FORMATS = ["csv", "parquet"]
EVENT_REWARDS = {"view": 0, "click": 0.5, "purchase": 1}
# By case: the table, and the options of its importer.
CASES = {
    "ratings, timestamps skipped": ("ratings", {"threshold": 4, "timestamp": ""}),
    "ratings": ("ratings", {"threshold": 4}),
    "events": ("events", {"event_rewards": EVENT_REWARDS}),
}


def write_tables(directory: Path, rating_count: int, item_count: int, formats: list[str]) -> None:
    """Write shuffled, timestamped ratings and events, and a users table, in each format."""
    # Imported here to keep them out of the parent's peak memory, which children inherit.
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng = np.random.default_rng(0)
    user_count = rating_count // RATINGS_PER_USER
    user_ids, offsets = np.divmod(rng.permutation(user_count * RATINGS_PER_USER), RATINGS_PER_USER)
    stride = item_count // RATINGS_PER_USER  # keeps (user, item) pairs unique
    ratings = {
        "user": user_ids,
        "item": offsets * stride + rng.integers(stride, size=len(user_ids)),
        "rating": rng.integers(1, 11, len(user_ids)) / 2,
        "timestamp": rng.integers(10**9, 2 * 10**9, len(user_ids)),
    }
    rows = rng.integers(len(user_ids), size=len(user_ids))  # so that pairs repeat
    events = {
        "user": user_ids[rows],
        "item": ratings["item"][rows],
        "event": pa.array(list(EVENT_REWARDS)).take(rng.choice(3, len(rows), p=[0.8, 0.15, 0.05])),
        "timestamp": ratings["timestamp"],
    }
    users = {
        "user": np.arange(user_count),
        "age": rng.integers(18, 90, user_count),
        "spend": rng.lognormal(3, 1, user_count).round(2),
        "region": rng.choice([f"region {index}" for index in range(30)], user_count),
    }
    for suffix in formats:
        write_table = csv.write_csv if suffix == "csv" else parquet.write_table
        for name, columns in {"ratings": ratings, "events": events, "users": users}.items():
            write_table(pa.table(columns), directory / f"{name}.{suffix}")


def time_loading(directory: Path, suffix: str, case: str) -> Row:
    start = time.process_time()
    from gorthaur_gym import Dataset

    name, options = CASES[case]
    path, users_path = directory / f"{name}.{suffix}", directory / f"users.{suffix}"
    dataset = getattr(Dataset, f"from_{name}")(path, users=users_path, unrated="masked", **options)
    seconds = time.process_time() - start
    return {
        "Table": case,
        "Format": suffix,
        "File MB": path.stat().st_size / 1e6,
        "Pairs": f"{int(dataset.offered.sum()):,}",
        "Users": f"{dataset.n_rows:,}",
        "Items": f"{dataset.n_arms:,}",
        "CPU seconds, with imports": seconds,
    }


def measure_case(directory: Path, suffix: str, case: str) -> Row:
    row, peak_megabytes = call_in_subprocess(time_loading, directory, suffix, case)
    return {**row, "Peak MB": peak_megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", type=int, default=10_000_000)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory, formats = Path(directory_name), arguments.formats
        call_in_subprocess(write_tables, directory, arguments.ratings, arguments.items, formats)
        rows = (measure_case(directory, suffix, case) for suffix in formats for case in CASES)
        print_table("Loading. Target: events within 1.5 times the cost of ratings.", rows)


if __name__ == "__main__":
    main()
