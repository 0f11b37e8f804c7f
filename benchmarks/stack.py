"""Compare the stack with single agents, the paper's selectors and Vowpal Wabbit. Needs real data.

Usage: python benchmarks/stack.py [SECTION ...] [--seeds N] [--first-seed S] [--cache FILE]
    [--without AGENT ...]

The sections are the keys of SECTIONS. The best single agent is chosen in hindsight: all run on seed
1000, and the best three of them on the reported seeds. The catalogues need `movietweetings`,
`online-retail` and `kuairand` in the directory GORTHAUR_DATA.
"""

import argparse
import os
import shelve
import time
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from classification import run_vowpal_wabbit
from markdown_tables import print_table
from scipy.stats import gmean

import gorthaur_gym as gg
from gorthaur_agents import GorthaurStack
from gorthaur_gym.envs.ids import PRESETS

type Rows = Iterator[dict[Any, Any]]

TARGET = "gorthaur-target"
PAPER_MEMBERS = ["ucb1", "thompson-sampling", "exp3", "linucb", "sw-linucb", "lints"]
EARLIER_AGENTS = [
    *PAPER_MEMBERS,
    *("epsilon-decreasing", "most-popular", "forgetting-linucb", "hybrid-linucb", "kernel-ucb"),
    *("personal", "interactive-cf"),
]
NEW_AGENTS = ["neighbor-ucb", "mixed-effects-ucb"]
REAL_IDS = [name for name in PRESETS if not name.startswith(("sim/", "Food", "Control", "Situ"))]
SCREENING_SEED, FINALIST_COUNT = 1000, 3
CATALOGS = "MovieTweetings", "OnlineRetail", "KuaiRand", "MovieLens"
MAX_USER_COUNT, MAX_ITEM_COUNT = 2000, 3000
# The best of 12 settings for each stream, chosen in hindsight.
VW_STREAM_OPTIONS = {
    "Electricity-v0": "-l 0.5 --power_t 0",
    "Weather-v0": "-q aa -l 3",
    "Rialto-v0": "-q aa -l 3",
}


def read_positive_pairs(name: str) -> pd.DataFrame:
    """Return the user and the item of each liked, bought or clicked pair."""
    directory = Path(os.environ["GORTHAUR_DATA"])
    if name == "MovieTweetings":
        path = directory / "movietweetings/ratings.dat"
        table = pd.read_csv(path, sep="::", engine="python", header=None)
        return table.loc[table[2] >= 7, [0, 1]]
    if name == "OnlineRetail":
        table = pd.read_csv(next(directory.glob("online-retail/*.csv*")))
        return table.loc[table["Quantity"] > 0, ["CustomerID", "StockCode"]].dropna()
    if name == "KuaiRand":
        table = pd.read_csv(next(directory.glob("kuairand/log_standard*")))
        return table.loc[table["is_click"] == 1, ["user_id", "video_id"]]
    return pd.DataFrame(np.argwhere(gym.make("MovieLens-v0").unwrapped.dataset.rewards))


@cache
def make_env(name: str) -> gym.Env:
    """Return an id, or slates of 10 without repeats or features from a catalogue's densest part."""
    if name not in CATALOGS:
        return gym.make(name)
    pairs = read_positive_pairs(name).set_axis(["user", "item"], axis=1).drop_duplicates()
    for column, count in ("user", MAX_USER_COUNT), ("item", MAX_ITEM_COUNT):
        pairs = pairs[pairs[column].isin(pairs[column].value_counts().index[:count])]
    users, items = (pd.factorize(pairs[column], sort=True)[0] for column in pairs)
    rewards = np.zeros((users.max() + 1, items.max() + 1))
    rewards[users, items] = 1
    options = {"slate_size": 10, "allow_repeats": False, "expose_user_id": True}
    return gym.make("Table-v0", dataset=gg.Dataset(None, rewards, name=name), **options)


@dataclass
class Runner:
    seeds: range
    values: MutableMapping[str, float]  # by run
    slow_agents: list[str]

    def measure(
        self, env: str, agent: str, metric: str = "", seeds: Any = None, **options: Any
    ) -> float:
        """Return the mean of `metric`, by default the environment's primary one."""
        keys = {seed: repr((env, agent, metric, seed, options)) for seed in seeds or self.seeds}
        for seed, key in keys.items():
            if key not in self.values:
                result = gg.run(make_env(env), agent, seed=seed, **options)
                self.values[key] = result.summary()[metric or result.primary_metric]
        return float(np.mean([self.values[key] for key in keys.values()]))

    def find_best(self, env: str, agents: list[str], **options: Any) -> tuple[float, str]:
        def screen_agent(agent: str) -> float:
            return self.measure(env, agent, seeds=[SCREENING_SEED], **options)

        if (dataset := make_env(env).unwrapped.dataset).n_arms > 200 or dataset.n_features > 200:
            agents = [agent for agent in agents if agent not in self.slow_agents]
        finalists = sorted(agents, key=screen_agent)[-FINALIST_COUNT:]
        return max((self.measure(env, agent, **options), agent) for agent in finalists)


def compare_on_ids(runner: Runner) -> Rows:
    for env in REAL_IDS:
        best, name = runner.find_best(env, EARLIER_AGENTS + NEW_AGENTS)
        value = runner.measure(env, TARGET)
        yield {
            "Id": env,
            "Best agent": name,
            "Its result": best,
            "Target": value,
            "Ratio": value / best,
        }


def compare_on_catalogs(runner: Runner) -> Rows:
    ratios = []
    for env in CATALOGS:
        for horizon in 1000, 3000, 10_000:
            best, name = runner.find_best(env, EARLIER_AGENTS, horizon=horizon)
            mixed, value = (
                runner.measure(env, a, horizon=horizon) for a in (NEW_AGENTS[1], TARGET)
            )
            ratios.append((value / best, value / max(best, mixed)))
            yield {
                "Catalogue": f"{env}, {horizon:,} slates",
                "Best other agent": name,
                "Its accuracy": best,
                NEW_AGENTS[1]: mixed,
                "Target": value,
                "Over the other": ratios[-1][0],
                "Over both": ratios[-1][1],
            }
    yield dict(enumerate(["Geometric mean", "", "", "", "", *gmean(ratios)]))


def compare_paper_members(runner: Runner) -> Rows:
    stack = f"gorthaur-stack:members=[{','.join(PAPER_MEMBERS)}]"
    for env in REAL_IDS:
        best, name = runner.find_best(env, PAPER_MEMBERS)
        agents = {"Stack": stack, "EXP3": "gorthaur-exp3", "Wheel": "gorthaur-wheel"}
        ratios = {label: runner.measure(env, agent) / best for label, agent in agents.items()}
        yield {"Id": env, "Best member": name, "Its result": best, **ratios}


def compare_on_streams(runner: Runner) -> Rows:
    ratios = []
    for env, options in VW_STREAM_OPTIONS.items():
        rows = np.arange(PRESETS[env].horizon)
        peer = 1 - run_vowpal_wabbit(env, rows, runner.seeds[0], options)[0] / len(rows)
        value = runner.measure(env, TARGET)
        ratios.append((1 - value) / (1 - peer))
        yield {"Id": env, "Vowpal Wabbit": peer, "Target": value, "Error ratio": ratios[-1]}
    yield dict(enumerate(["Geometric mean", "", "", gmean(ratios)]))


def measure_special_cases(runner: Runner) -> Rows:
    blank = {"Baseline": "", "Its result": ""}
    error_count = 10_000 * (1 - runner.measure("MNIST-v0", TARGET))
    yield {"Case": "MNIST errors", "Target": round(error_count), **blank}
    accuracy = runner.measure("RSASM-v0", f"{TARGET}:diversity=0.87")
    yield {"Case": "RS-ASM at diversity 0.87", "Target": accuracy, **blank}
    for case, env, baseline, options in (
        ("400 slates", "MovieLens-Slate-v0", "hybrid-linucb", {"horizon": 400}),
        (
            "New users",
            "MovieLens-v0",
            "most-popular",
            {"metric": "new_user_accuracy", "holdout": 0.2},
        ),
    ):
        value, other = (runner.measure(env, agent, **options) for agent in (TARGET, baseline))
        yield {"Case": case, "Target": value, "Baseline": baseline, "Its result": other}


def measure_time(runner: Runner) -> Rows:
    def measure_seconds(env: str, agent: Any) -> float:
        gg.run(make_env(env), agent, horizon=20)  # compiles the kernels
        start_time = time.process_time()
        gg.run(make_env(env), agent, seed=runner.seeds[0])
        return time.process_time() - start_time

    for env in "RSASM-v0", "Jester-v0", "MovieLens-Slate-v0", "Letter-v0", "Electricity-v0":
        seconds = measure_seconds(env, stack := GorthaurStack())
        total = sum(measure_seconds(env, name) for name in stack.member_names)
        yield {"Id": env, "Members, s": total, "Stack, s": seconds, "Ratio": seconds / total}


def format_row(row: dict[str, Any]) -> dict[str, Any]:
    return {key: f"{cell:.3f}" if isinstance(cell, float) else cell for key, cell in row.items()}


SECTIONS = {
    "ids": compare_on_ids,
    "catalogs": compare_on_catalogs,
    "paper": compare_paper_members,
    "streams": compare_on_streams,
    "cases": measure_special_cases,
    "time": measure_time,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cache", help="A file of finished runs, which are not run again.")
    parser.add_argument(
        "--without", nargs="+", default=[], help="Agents to skip above 200 arms or features."
    )
    arguments = parser.parse_args()
    with shelve.open(arguments.cache) if arguments.cache else shelve.Shelf({}) as values:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        runner = Runner(seeds, values, arguments.without)
        for section in arguments.sections or SECTIONS:
            print_table(
                f"{section}, seeds {runner.seeds}", map(format_row, SECTIONS[section](runner))
            )
