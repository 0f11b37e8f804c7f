"""Online Retail: the invoice lines of a British gift shop, December 2010 to December 2011."""

from functools import cache
from pathlib import Path

from gorthaur_gym.catalog.downloads import fetch_files
from gorthaur_gym.datasets.dataset import Dataset


def load_dataset() -> Dataset:
    return _parse_file(*fetch_files("online-retail"))


@cache
def _parse_file(path: Path) -> Dataset:
    import pandas as pd

    names = {"CustomerID": "user", "StockCode": "item", "Description": "title"}
    lines = pd.read_csv(path, dtype=dict.fromkeys(names, str)).rename(columns=names)
    lines = lines[lines["user"].notna() & (lines["Quantity"] > 0)]  # no guests and no returns
    timestamps = pd.to_datetime(lines["InvoiceDate"], format="%m/%d/%Y %H:%M")
    return Dataset.from_events(
        lines[["user", "item"]].assign(timestamp=timestamps),
        items=lines[["item", "title"]].drop_duplicates("item"),
        name="Online Retail",
    )
