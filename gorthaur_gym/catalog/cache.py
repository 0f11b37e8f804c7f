"""Disk cache of parsed datasets. A corrupt or unwritable entry is treated as a cache miss."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pooch

from gorthaur_gym.catalog.npz import FORMAT_VERSION, load_npz, save_npz
from gorthaur_gym.core.atomic import atomic_replace
from gorthaur_gym.datasets.dataset import Dataset


def get_cache_directory() -> Path:
    return Path(pooch.os_cache("gorthaur-gym")) / "parsed"  # GORTHAUR_DATA may be read-only


@cache
def load_cached(parse: Callable[..., Dataset], *paths: Path, version: int) -> Dataset:
    """Return `parse(*paths)`, cached by file content. Increment `version` if `parse` changes."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    entry_path = get_cache_directory() / f"{digest}-{parse.__name__}-{version}-{FORMAT_VERSION}.npz"
    with suppress(OSError, ValueError):
        return load_npz(entry_path)
    dataset = replace(parse(*paths), encoder=None)  # the cache does not store the encoder
    with suppress(OSError), atomic_replace(entry_path) as temporary_path:
        save_npz(dataset, temporary_path)
    return dataset
