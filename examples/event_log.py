"""From an event log and a catalogue with tags to a report, in one command.

The log has times, so its last fifth is replayed visit by visit.

The script writes three simulated CSV files to simulated-shop/, and then prints and runs the
command. For your own files, change the paths and omit --simulated.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

COMMAND = """
gorthaur bench --env simulated-shop/events.csv --simulated
    --event-rewards view=0,click=1,purchase=1
    --items simulated-shop/catalogue.csv --users simulated-shop/users.csv
    --agent linucb --agent hybrid-linucb --agent gorthaur-target
    --seeds 3 --jobs 1 --out simulated-shop/results --report
"""
TAGS = np.array(["books", "cooking", "games", "garden", "music", "sport"])
REGIONS = np.array(["east", "north", "south", "west"])
USER_COUNT, ITEM_COUNT, VIEW_COUNT = 300, 200, 9000


def write_simulated_files(directory: Path) -> None:
    """Simulate a shop in which a click depends on the user's region and the item's two tags."""
    rng = np.random.default_rng(0)
    regions = rng.integers(len(REGIONS), size=USER_COUNT)
    tags = np.array([rng.choice(len(TAGS), 2, replace=False) for _ in range(ITEM_COUNT)])
    affinities = rng.normal(0, 1.5, (len(REGIONS), len(TAGS)))

    users, items = rng.integers((USER_COUNT, ITEM_COUNT), size=(VIEW_COUNT, 2)).T
    logits = affinities[regions[users, None], tags[items]].sum(axis=1) - 2
    is_clicked = rng.logistic(size=VIEW_COUNT) < logits
    times = np.datetime64("2025-01-01T00:00:00") + rng.integers(30 * 86_400, size=VIEW_COUNT)
    views = pd.DataFrame({"user": users, "item": items, "event": "view", "timestamp": times})
    clicks = views[is_clicked].assign(event="click")
    purchases = clicks.sample(frac=0.2, random_state=rng).assign(event="purchase")

    tables = {
        "events": pd.concat([views, clicks, purchases]).sort_values("timestamp", kind="stable"),
        "users": pd.DataFrame({"user": range(USER_COUNT), "region": REGIONS[regions]}),
        "catalogue": pd.DataFrame({"item": range(ITEM_COUNT), "tags": map("|".join, TAGS[tags])}),
    }
    directory.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)


write_simulated_files(Path("simulated-shop"))
arguments = shlex.split(COMMAND)
print(shlex.join(arguments), flush=True)
subprocess.run([sys.executable, "-m", "gorthaur_gym", *arguments[1:]], check=True)
