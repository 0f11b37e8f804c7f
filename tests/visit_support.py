"""A random event log, and its visits as computed with pandas alone."""

import gymnasium as gym
import numpy as np
import pandas as pd

import gorthaur_gym as gg

START_TIME = 1_700_000_000


def make_log(event_count=600, seed=0):
    """Return ratings in random order, with tied times, repeated pairs, and late users and items."""
    rng = np.random.default_rng(seed)
    steps = np.sort(rng.integers(event_count // 3, size=event_count))
    limits = np.linspace(0.3, 1, event_count)
    users = (rng.random(event_count) * 3 + steps // 2 * 7) % (40 * limits).astype(int)
    log = pd.DataFrame(
        {
            "user": [f"u{user:02}" for user in users.astype(int)],
            "item": [f"i{item:02}" for item in rng.integers((50 * limits).astype(int))],
            "rating": rng.integers(1, 6, event_count),
            "timestamp": START_TIME + 900 * steps,
        }
    )
    return log.sample(frac=1, random_state=seed, ignore_index=True)


def make_visit_env(log=None, **options):
    log = make_log() if log is None else log
    items = pd.DataFrame({"item": sorted(set(log["item"]))})
    items["genre"] = items["item"].str[-1].map(lambda digit: "abc"[int(digit) % 3])
    dataset = gg.Dataset.from_ratings(log, items=items, threshold=3, repeats="last")
    defaults = {"slate_size": 3, "allow_repeats": False, "warm_start_fraction": 0.5}
    return gym.make("Table-v0", dataset=dataset, arrival_order="visits", **defaults | options)


def list_visits(log, slate_size=3, allow_repeats=False, warm_start_fraction=0.5, visit_gap=1800):
    """Return a row for each round, with its user, start time, and sets of item ids."""
    log = log.sort_values("timestamp", kind="stable", ignore_index=True)
    cut_time = log["timestamp"][int(warm_start_fraction * len(log))]
    is_start = ~(log.groupby("user")["timestamp"].diff() <= visit_gap)
    rows = []
    for (user, _), visit in log.groupby(["user", is_start.groupby(log["user"]).cumsum()]):
        earlier = log[log["timestamp"] < visit["timestamp"].min()]
        own_items = set(earlier["item"][earlier["user"] == user])
        masked = set() if allow_repeats else own_items
        row = {
            "position": visit.index[0],
            "user": user,
            "start": visit["timestamp"].min(),
            "relevant": set(visit["item"][visit["rating"] >= 3]) - masked,
            "available": set(earlier["item"]) - masked,
            "is_first": not own_items,
            "old_items": set(log["item"][log["timestamp"] < cut_time]),
        }
        if row["start"] >= cut_time and row["relevant"] and len(row["available"]) >= slate_size:
            rows.append(row)
    return pd.DataFrame(rows).sort_values("position", ignore_index=True)


class CountingAgent:
    """Plays the arm with the highest total reward in the events, and keeps each batch."""

    def reset(self, problem, seed=None):
        self.totals, self.batches = np.zeros(problem.n_arms), []

    def observe_events(self, events):
        self.batches.append(events)
        np.add.at(self.totals, events.arms, events.rewards)

    def act(self, context, mask=None):
        return int(np.where(mask, self.totals, -1).argmax())

    def observe(self, context, action, reward):
        pass
