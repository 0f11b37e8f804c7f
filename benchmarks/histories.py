"""Measure the tables of docs/history-agents.md. Needs real data and the extra `peers`.

Each baseline runs with the best of its candidate settings on the validation split. The agents draw
random numbers only to break ties and to initialize ALS, so one seed is enough. A figure is the hits
per visit, or the click rate on KuaiRand, with its standard error over the users.

Usage: python benchmarks/histories.py [--tables hits diversity fit] [--envs ID] [--agents NAME]
"""

import argparse
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from markdown_tables import Row, print_table

import gorthaur_gym as gg

ENV_IDS = (
    "OnlineRetail-History-v0",
    "MovieTweetings-History-v0",
    "MovieLens-History-v0",
    "KuaiRand-v0",
)
CANDIDATES = {
    "most-popular": [""],
    "trending": [f"half_life={h}" for h in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, "none")],
    "item-knn": [
        "normalization=0,half_life=0.01",
        "normalization=0.2,half_life=0.03",
        "normalization=0.2,half_life=0.3",
    ],
    "ease": ["ridge=300", "ridge=100,half_life=0.2", "ridge=30,half_life=0.04"],
    "implicit": ["alpha=3", "alpha=6,half_life=0.2", "alpha=10,half_life=0.04"],
    "gorthaur-target": [""],
}
TUNING_SEED = 1000
DIVERSITY_TARGETS = "gini=0.9", "gini=0.7"


def tune_agent(env_id: str, name: str) -> str:
    specs = [f"{name}:{settings}".rstrip(":") for settings in CANDIDATES[name]]
    if len(specs) == 1:
        return specs[0]
    env = gym.make(env_id, split="validation")
    return max(specs, key=lambda spec: gg.run(env, spec, seed=TUNING_SEED).accuracy)


def list_users(env: gym.Env) -> np.ndarray:
    """Return an index for the user of each round."""
    _, info = env.reset(seed=0)
    user_ids = []
    for _ in range(env.horizon):
        user_ids.append(str(info["user_id"]))
        info = env.step(np.flatnonzero(info["action_mask"])[: env.slate_size])[-1]
    return np.unique(user_ids, return_inverse=True)[1]


def format_mean(values: np.ndarray, users: np.ndarray) -> str:
    error = np.linalg.norm(np.bincount(users, values - values.mean())) / len(values)
    return f"{values.mean():.3f} ± {error:.3f}"


def measure_hits(env_id: str, names: list[str]) -> Iterator[Row]:
    env, target_values = gym.make(env_id), None
    users = list_users(env)
    for name in sorted(names, key=lambda name: name != "gorthaur-target"):
        spec = tune_agent(env_id, name)
        values = gg.run(env, spec).rewards / (env.slate_size if env_id == "KuaiRand-v0" else 1)
        target_values = values if name == "gorthaur-target" else target_values
        lead = "" if target_values is None else format_mean(target_values - values, users)
        yield {"Agent": spec, "Result": format_mean(values, users), "Gorthaur-Target's lead": lead}


def measure_diversity() -> Iterator[Row]:
    env = gym.make(ENV_IDS[0])
    for spec in "gorthaur-target", *(f"gorthaur-target:{each}" for each in DIVERSITY_TARGETS):
        result = gg.run(env, spec)
        metrics = result.summary() | {"hits": result.rewards.mean()}
        yield {"Agent": spec} | {key: f"{metrics[key]:.3f}" for key in ("hits", "gini", "coverage")}


def measure_fit() -> Iterator[Row]:
    """Train on the likes among each MovieLens user's first 80% of ratings, without their times."""
    import pandas as pd

    from gorthaur_gym.catalog.downloads import fetch_files

    path = next(path for path in fetch_files("movielens") if path.name == "u.data")
    log = pd.read_csv(path, sep="\t", names=["user", "item", "rating", "time"])
    log = log.sort_values("time", kind="stable").assign(item=log["item"] - 1)
    is_early = log.groupby("user")["time"].rank(method="first", pct=True) <= 0.8
    likes, arm_count = log[is_early & (log["rating"] >= 4)], log["item"].max() + 1
    rated_items = log[is_early].groupby("user")["item"].agg(list)
    later_likes = log[~is_early & (log["rating"] >= 4)].groupby("user")["item"].agg(set)
    columns = likes["user"].tolist(), likes["item"].to_numpy(), np.ones(len(likes))
    for name in "most-popular", "ease", "gorthaur-target":
        agent, hit_counts = gg.make_agent(name), []
        agent.reset(gg.Problem(1, arm_count), seed=0)
        if name == "gorthaur-target":
            agent.fit(np.ones((len(likes), 1)), *columns[1:], user_ids=columns[0])
        else:
            agent.observe_events(gg.Events(*columns, np.zeros(len(likes))))
        for user, items in later_likes.items():
            mask = np.isin(np.arange(arm_count), rated_items[user], invert=True)
            hit_counts.append(len(items.intersection(agent.recommend([1], 10, mask, user_id=user))))
        yield {"Agent": name, "Precision at 10": f"{np.mean(hit_counts) / 10:.3f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=["hits", "diversity", "fit"])
    parser.add_argument("--envs", nargs="+", default=ENV_IDS)
    parser.add_argument("--agents", nargs="+", default=list(CANDIDATES), choices=CANDIDATES)
    arguments = parser.parse_args()
    for env_id in arguments.envs if "hits" in arguments.tables else ():
        print_table(env_id, measure_hits(env_id, arguments.agents))
    if "diversity" in arguments.tables:
        print_table(f"Diversity targets on {ENV_IDS[0]}", measure_diversity())
    if "fit" in arguments.tables:
        print_table("Positive-only pairs of MovieLens", measure_fit())
