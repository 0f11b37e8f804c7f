"""Food: available on request only. An imported copy is stored as one `.npz` file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gorthaur_gym.catalog.downloads import fetch_files, index_files, store_data_file
from gorthaur_gym.catalog.loaders.three_files import FILE_NAMES, read_three_files
from gorthaur_gym.catalog.npz import load_npz, save_npz
from gorthaur_gym.catalog.sources import SOURCES
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.user_files import load_user_dataset
from gorthaur_gym.tabular.paths import split_fragment

_THREE_FILE_OPTIONS = ("threshold", "decimal", "encoding")


def load_dataset() -> Dataset:
    (path,) = fetch_files("food")
    try:
        return load_npz(path)
    except ValueError as error:
        raise ValueError(f"{error}; run `gorthaur data import food` again") from error


def import_food(paths: Sequence[Path], **options: Any) -> Dataset:
    """Store Food from `paths`: RS-ASM's three files, or a ratings table and a users table.

    `options` are those of `Dataset.from_ratings`; the three files take only `_THREE_FILE_OPTIONS`.
    """
    dataset = _read_files(paths, options)
    with store_data_file(*SOURCES["food"].files) as temporary_path:
        save_npz(dataset, temporary_path)
    return dataset


def _read_files(paths: Sequence[Path], options: dict[str, Any]) -> Dataset:
    path_by_name = index_files(split_fragment(path)[0] for path in paths)
    if path_by_name.keys() & FILE_NAMES:
        if missing_names := [name for name in FILE_NAMES if name not in path_by_name]:
            raise ValueError(f"the three-file layout also needs {' and '.join(missing_names)}")
        if unsupported := sorted(options.keys() - set(_THREE_FILE_OPTIONS)):
            raise ValueError(
                f"the three-file layout accepts only "
                f"{', '.join(_THREE_FILE_OPTIONS)}, not {unsupported[0]}"
            )
        return read_three_files(
            *(path_by_name[name] for name in FILE_NAMES), name="Food", **options
        )
    table_paths = [*paths, *([options.pop("users")] if "users" in options else [])]
    if len(table_paths) != 2 or any(Path(path).expanduser().is_dir() for path in table_paths):
        raise ValueError(
            f"Food needs a ratings table and a users table, or {', '.join(FILE_NAMES)}"
        )
    return load_user_dataset(table_paths[0], users=table_paths[1], **options, name="Food")
