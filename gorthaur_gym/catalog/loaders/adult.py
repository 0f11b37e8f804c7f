"""Adult: census records, with the occupation as the label."""

from pathlib import Path

from gorthaur_gym.catalog.cache import load_cached
from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset

_COLUMNS = (
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week",
    "native-country", "income",
)  # fmt: skip
_IGNORED_COLUMNS = ("fnlwgt", "education-num")  # a sampling weight, and a duplicate of `education`


def load_dataset() -> Dataset:
    return load_cached(_parse_files, *fetch_files("adult"), version=1)


def _parse_files(*paths: Path) -> Dataset:
    import pandas as pd

    # The test file starts with a "|" comment line, and its records end with a period.
    options = {"names": _COLUMNS, "comment": "|", "skipinitialspace": True, "na_values": "?"}
    records = pd.concat([pd.read_csv(path, **options) for path in paths], ignore_index=True)
    records["income"] = records["income"].str.rstrip(".")
    records = records.dropna(subset="occupation")
    return Dataset.from_labels(records, "occupation", bins=5, ignore=_IGNORED_COLUMNS, name="Adult")
