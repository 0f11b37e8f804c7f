"""KuaiRand-Pure: clicks on uniformly drawn videos, and the earlier log of Kuaishou's own feed."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.event_log import EventLog, FixedSplit

_MIN_VIDEO_COUNTS = {"test": 20, "validation": 15, "train": 5}
# The users' counts of followers and friends are left out, because they may postdate the logs.
_USER_COLUMNS = ["user_id", "user_active_degree", "is_video_author", "register_days_range"]


def load_dataset() -> Dataset:
    return _parse_files(*fetch_files("kuairand"))


@cache
def _parse_files(
    random_path: Path, standard_path: Path, users_path: Path, videos_path: Path
) -> Dataset:
    import pandas as pd

    random_log, standard_log = (
        pd.read_csv(
            path, usecols=["user_id", "video_id", "time_ms", "is_click"], engine="pyarrow"
        ).sort_values("time_ms", kind="stable")
        for path in (random_path, standard_path)
    )
    dataset = Dataset.from_ratings(
        random_log.drop(columns="time_ms"),
        pd.read_csv(users_path, usecols=_USER_COLUMNS),
        pd.read_csv(videos_path, usecols=["video_id", "video_duration", "tag"]),
        user="user_id",
        item="video_id",
        rating="is_click",
        repeats="first",
        unrated="masked",
        tags="tag",
        name="KuaiRand",
    )
    warm_start = EventLog(
        pd.Index(dataset.users.astype(int)).get_indexer(standard_log["user_id"]),
        pd.Index(map(int, dataset.arm_names)).get_indexer(standard_log["video_id"]),
        standard_log["is_click"].to_numpy(),
        standard_log["time_ms"].to_numpy(),
    )
    video_counts = dataset.offered.sum(axis=1)  # type: ignore[union-attr]
    conditions = [video_counts >= count for count in _MIN_VIDEO_COUNTS.values()]
    row_splits = np.select(conditions, list(_MIN_VIDEO_COUNTS), "")
    return replace(dataset, ratings=None, fixed_split=FixedSplit(warm_start, row_splits))
