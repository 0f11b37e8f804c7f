"""Leaderboards, paired tests, mean ranks and Pareto fronts."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.validation import check_number
from gorthaur_gym.harness.results.tables import get_primary_metrics
from gorthaur_gym.harness.results.user_residuals import decode_user_residuals
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.statistics.inference import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    compute_tolerance,
    estimate_columns,
    merge_ties,
    run_t_tests,
)
from gorthaur_gym.harness.statistics.runs import (
    get_metric_columns,
    get_metrics,
    prepare_runs,
    select_metrics,
)

MAX_AGENTS_FOR_ALL_PAIRS = 100
_SUFFIXES = {"mean": "", "low": "_low", "high": "_high", "uncertainty": "_uncertainty"}
_TEST_COLUMNS = ["seeds", "difference", "low", "high", "p", "p_holm", "ranked_by", "uncertainty"]


def leaderboard(runs: pd.DataFrame, metric: str | Metric | None = None) -> pd.DataFrame:
    """Rank the agents of each environment.

    Args:
        runs: A row per run.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        A row per environment and agent, sorted by rank, with `env`, `agent`, `rank`, `seeds`,
        `simulated`, `ranked_by` and `on_front` (Pareto-optimal in the primary metric and
        diversity). Each metric, `mix` included, has its mean, its 95% confidence interval
        `<metric>_low` to `<metric>_high`, and `<metric>_uncertainty`, which says what that covers.
        `rounds_to_recover` is NaN for an agent that is no better than uniform play.

    Raises:
        ValueError: `metric` is unknown or has no direction, or two rows are the same run.
    """
    runs = prepare_runs(runs, metric)
    names, metrics, specs = (
        get_metric_columns(runs),
        select_metrics(runs, metric),
        get_metrics(runs),
    )
    groups = runs.groupby(["env", "agent"], sort=False, observed=True)
    table = groups.size().rename("seeds").to_frame()
    if "simulated" in runs:
        table["simulated"] = groups["simulated"].any()
    estimates = estimate_groups(runs, names, [groups.indices[key] for key in table.index])
    columns = {
        name + suffix: estimates[key][:, index]
        for index, name in enumerate(names)
        for key, suffix in _SUFFIXES.items()
    }
    table = pd.concat([table.reset_index(), pd.DataFrame(columns)], axis=1)
    ranks, on_front = pd.Series(np.nan, table.index), np.zeros(len(table), bool)
    primary_names = dict(zip(runs["env"], get_primary_metrics(runs), strict=True))
    env_groups = table.groupby("env", sort=False, observed=True)
    for env, rows in env_groups:
        losses = merge_ties(-metrics[env].sign * rows[metrics[env].name])
        ranks[rows.index] = pd.Series(losses, rows.index).rank(method="min")
        primary = specs.get(primary_names[env], specs["accuracy"])
        gains = merge_ties(primary.sign * rows[primary.name]), merge_ties(rows["diversity"])
        on_front[rows.index] = is_pareto_optimal(np.column_stack(gains))
    table.insert(2, "rank", ranks.astype("Int64"))
    table = table.assign(ranked_by=[metrics[env].name for env in table["env"]], on_front=on_front)
    return table.iloc[np.lexsort([ranks, env_groups.ngroup()])].reset_index(drop=True)


def estimate_groups(runs: pd.DataFrame, names: list[str], groups: list[Any]) -> dict[str, Any]:
    """Return `estimate_columns` as (groups, names) arrays. A group is the indices of its runs."""
    values, texts = runs[names].to_numpy(float), _get_residual_texts(runs)
    estimates = [
        estimate_columns(values[indices], decode_user_residuals(texts[indices], names))
        for indices in groups
    ]
    return {
        key: np.array([estimate[key] for estimate in estimates]).reshape(-1, len(names))
        for key in ("seeds", *_SUFFIXES)
    }


def paired_tests(
    runs: pd.DataFrame, metric: str | Metric | None = None, alpha: float = SIGNIFICANCE_LEVEL
) -> pd.DataFrame:
    """Compare each pair of agents in an environment by a two-sided t-test, paired by seed and user.

    With more than 100 agents, only the pairs that include the best agent are listed. The
    correction still counts all pairs.

    Args:
        runs: A row per run.
        metric: The metric to compare. Default: each environment's primary metric.
        alpha: The family-wise significance level of an environment.

    Returns:
        A row per pair, with `env`, `agent` (the better ranked), `other`, `seeds` (in common),
        `difference` (`agent` minus `other`) with its confidence interval `low` to `high`, `p`
        (NaN with one seed), `p_holm` (corrected over the environment's pairs), `ranked_by`,
        `uncertainty` (what the test covers) and `significant`.

    Raises:
        ValueError: `metric` is unknown or has no direction, or two rows are the same run.
    """
    check_number("alpha", alpha, 0, 1, above=True)
    runs, tables = prepare_runs(runs, metric), []
    metrics = select_metrics(runs, metric)
    for env, env_runs in runs.groupby("env", sort=False, observed=True):
        env_runs = env_runs.dropna(subset=metrics[env].name)
        if env_runs["agent"].nunique() > 1:
            tables.append(_test_pairs(env_runs, metrics[env]).assign(env=env))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    table = table.reindex(columns=["env", "agent", "other", *_TEST_COLUMNS])
    return table.assign(significant=table["p_holm"] < alpha)


def _test_pairs(runs: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    means = runs.groupby("agent", sort=False, observed=True)[metric.name].mean()
    agents = means.index[np.argsort(merge_ties(-metric.sign * means), kind="stable")]
    seed_indices, seeds = pd.factorize(runs["seed"], sort=True)
    # The index of each seed's and agent's run; -1 selects the appended missing run.
    indices = np.full((len(seeds), len(agents)), -1)
    indices[seed_indices, agents.get_indexer(runs["agent"])] = np.arange(len(runs))
    values = np.append(runs[metric.name].to_numpy(float), np.nan)[indices]
    residuals = decode_user_residuals([*_get_residual_texts(runs), None], [metric.name])[indices, 0]
    tables, tolerance = [], compute_tolerance(values)
    for first in np.unique(select_pairs(len(agents))[0]):
        differences = values[:, [first]] - values[:, first + 1 :]
        differences[abs(differences) <= tolerance] = 0
        tests = run_t_tests(differences, residuals[:, [first]] - residuals[:, first + 1 :])
        tables.append(pd.DataFrame({"agent": agents[first], "other": agents[first + 1 :], **tests}))
    table = pd.concat(tables, ignore_index=True)
    p_holm = apply_holm_correction(table["p"], math.comb(len(agents), 2) - len(table))
    return table.assign(p_holm=p_holm, ranked_by=metric.name)


def _get_residual_texts(runs: pd.DataFrame) -> NDArray[Any]:
    return runs.reindex(columns=["user_residuals"]).to_numpy(object)[:, 0]


def select_pairs(agent_count: int) -> tuple[NDArray[np.intp], ...]:
    """Return the indices of the pairs to test: all, or those with agent 0 if there are many."""
    row_count = agent_count if agent_count <= MAX_AGENTS_FOR_ALL_PAIRS else 1
    return np.triu_indices(row_count, 1, agent_count)


def mean_ranks(runs: pd.DataFrame, metric: str | Metric | None = None) -> pd.DataFrame:
    """Average each agent's rank over the environments in which every agent has a result.

    Args:
        runs: A row per run.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        A row per agent, with `agent`, `mean_rank` (1 is best; ties get their average rank) and
        `envs`. The table is empty if there is no such environment.

    Raises:
        ValueError: `metric` is unknown or has no direction, or two rows are the same run.
    """
    complete = compute_gains(runs, metric).dropna()
    ranks = complete.rank(axis=1, ascending=False).mean().dropna()
    table = pd.DataFrame({"agent": ranks.index, "mean_rank": ranks.array, "envs": len(complete)})
    return table.sort_values("mean_rank", kind="stable", ignore_index=True)


def compute_means(runs: pd.DataFrame, metric: str | Metric | None = None) -> pd.DataFrame:
    """Average a metric over the seeds. Means that differ by rounding error become equal.

    Args:
        runs: A row per run.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        A row per environment and a column per agent.

    Raises:
        ValueError: `metric` is unknown or has no direction, or two rows are the same run.
    """
    runs = prepare_runs(runs, metric)
    metrics, agents = select_metrics(runs, metric), list(runs["agent"].unique())
    means = [
        merge_ties(rows.groupby("agent", observed=True)[metrics[env].name].mean().reindex(agents))
        for env, rows in runs.groupby("env", sort=False, observed=True)
    ]
    return pd.DataFrame(means, pd.Index(metrics, name="env"), pd.Index(agents, name="agent"))


def compute_gains(runs: pd.DataFrame, metric: str | Metric | None) -> pd.DataFrame:
    """Return `compute_means`, negated where lower is better."""
    signs = [selected.sign for selected in select_metrics(runs, metric).values()]
    return compute_means(runs, metric).mul(signs, axis=0)


def pareto_front(runs: pd.DataFrame) -> pd.DataFrame:
    """Select the agents that are Pareto-optimal in the primary metric and diversity.

    Args:
        runs: A row per run.

    Returns:
        Their rows of the leaderboard.
    """
    table = leaderboard(runs)
    return table[table["on_front"]].reset_index(drop=True)


def is_pareto_optimal(points: ArrayLike) -> NDArray[np.bool_]:
    """Test which points no other point dominates.

    Args:
        points: An array of shape (n, 2). Higher is better on both axes.

    Returns:
        A flag for each point.

    >>> is_pareto_optimal([[1, 0], [0, 1], [0, 0]]).tolist()
    [True, True, False]
    """
    unique_points, inverse = np.unique(np.asarray(points, float), axis=0, return_inverse=True)
    y = unique_points[::-1, 1]  # in descending order of x, an optimal y exceeds all previous ones
    is_optimal = y > np.maximum.accumulate(np.r_[-np.inf, y[:-1]])
    return is_optimal[::-1][inverse.ravel()]
