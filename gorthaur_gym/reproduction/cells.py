"""Tables 5–8: measured values compared with the published ones."""

import pandas as pd

from gorthaur_gym.harness.statistics import estimate_mean
from gorthaur_gym.reproduction.published import (
    CORE_ENVS,
    ENVS,
    MEMBER_LABELS,
    MOVIELENS,
    PORTFOLIOS,
    PRINTED_WHEEL,
    convert_to_paper_accuracy,
    load_published_values,
)

LARGE_DEVIATION = {"accuracy": 0.05, "diversity": 0.10}
_KEY_COLUMNS = ["env", "agent", "member"]
_METRICS = ("share", "accuracy", "diversity")


def compute_cells(runs: pd.DataFrame, members: pd.DataFrame) -> pd.DataFrame:
    """Return one row per portfolio and member of Tables 5–8.

    Columns for each of share, accuracy and diversity: `<metric>` (the measured mean; NaN without
    runs), `<metric>_half` (its margin of error), `<metric>_published` and `<metric>_gap` (measured
    minus published). `far_off` marks a gap above `LARGE_DEVIATION`.
    """
    members = members.astype(dict.fromkeys(_KEY_COLUMNS, str)).replace({"member": MEMBER_LABELS})
    # Ratings are not recorded per member, and a click rate is not comparable to a mean rating.
    members["accuracy"] = members["accuracy"].mask(members["env"] == MOVIELENS)
    measured = pd.concat([convert_to_paper_accuracy(runs).assign(member="portfolio"), members])
    groups = measured.groupby(_KEY_COLUMNS, observed=True)
    cells = load_published_values().set_index(_KEY_COLUMNS)
    cells = cells.rename(columns={metric: f"{metric}_published" for metric in _METRICS})
    for metric in _METRICS:
        cells[metric], cells[f"{metric}_half"] = estimate_mean(groups[metric])
        cells[f"{metric}_gap"] = cells[metric] - cells[f"{metric}_published"]
    cells = cells.reset_index()
    deviates = pd.DataFrame(
        {metric: cells[f"{metric}_gap"].abs() > limit for metric, limit in LARGE_DEVIATION.items()}
    )
    deviates["accuracy"] &= cells["env"] != MOVIELENS
    cells["far_off"] = deviates.any(axis=1)
    order = [*ENVS, *(portfolio.label for portfolio in PORTFOLIOS)]
    cells = cells.sort_values(["env", "agent"], key=lambda column: column.map(order.index))
    return cells.sort_values("table", kind="stable", ignore_index=True)


def select_core_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the measured ones among the 24 portfolio cells of Control and RS-ASM."""
    is_core = cells["env"].isin(CORE_ENVS) & (cells["form"] != PRINTED_WHEEL)
    return cells[is_core & (cells["member"] == "portfolio")].dropna(subset="accuracy")
