"""Comparisons across environments, in which an agent's mean over seeds is one observation.

Reference: Demšar (2006), "Statistical Comparisons of Classifiers over Multiple Data Sets", JMLR 7.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.statistics.inference import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    merge_ties,
)
from gorthaur_gym.harness.statistics.rankings import compute_gains, select_pairs
from gorthaur_gym.harness.statistics.runs import select_metrics

MIN_ENVS = 2
MIN_FRIEDMAN_AGENTS = 3
_MAX_EXACT_ENVS = 200  # the exact distribution takes cubic time


class InsufficientDataError(ValueError):
    """The runs have too few agents or environments for a test."""


@dataclass(frozen=True, eq=False)
class FriedmanResult:
    """The Friedman test, with the critical difference of Nemenyi's post-hoc test at 5%.

    Attributes:
        ranks: A row per compared environment and a column per compared agent; 1 is best.
        statistic: χ², corrected for ties.
        p: The p-value of `statistic`.
        critical_difference: The smallest significant difference between two mean ranks.
        excluded_agents: The agents that have results but are not compared.
        excluded_envs: The environments that have results but are not compared.
    """

    ranks: pd.DataFrame
    statistic: float
    p: float
    critical_difference: float
    excluded_agents: list[str]
    excluded_envs: list[str]

    @property
    def mean_ranks(self) -> pd.Series:
        """Each agent's mean rank, in ascending order."""
        return self.ranks.mean().sort_values(kind="stable")


def run_friedman_test(runs: pd.DataFrame, metric: str | Metric | None = None) -> FriedmanResult:
    """Test whether the agents' mean ranks differ, over the environments that have all of them.

    While those are fewer than half of the environments, or fewer than 2, the agent with the
    fewest results is excluded.

    Args:
        runs: A row per run.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        The ranks, the test and the critical difference.

    Raises:
        ValueError: Fewer than 3 agents or 2 environments remain.
    """
    gains = _compute_gains(runs, metric, "the Friedman test", MIN_FRIEDMAN_AGENTS)
    compared = gains
    while len(compared.dropna()) < max(MIN_ENVS, len(gains) / 2):
        if compared.shape[1] == MIN_FRIEDMAN_AGENTS:
            break
        compared = compared.drop(columns=compared.count()[::-1].idxmin())
    ranks = compared.dropna().rank(axis=1, ascending=False)
    env_count, agent_count = ranks.shape
    if env_count < MIN_ENVS:
        raise InsufficientDataError(
            f"the Friedman test needs at least {MIN_ENVS} environments in which the same "
            f"{MIN_FRIEDMAN_AGENTS} agents have results, not {env_count}"
        )
    is_all_tied = (ranks.nunique(axis=1) == 1).all()  # the tie correction would divide by 0
    statistic, p = (0, 1) if is_all_tied else stats.friedmanchisquare(*ranks.to_numpy().T)
    quantile = stats.studentized_range.isf(SIGNIFICANCE_LEVEL, agent_count, np.inf)
    return FriedmanResult(
        ranks,
        float(statistic),
        float(p),
        float(quantile * math.sqrt(agent_count * (agent_count + 1) / (12 * env_count))),
        excluded_agents=list(gains.columns.difference(ranks.columns, sort=False)),
        excluded_envs=list(gains.index.difference(ranks.index, sort=False)),
    )


def run_wilcoxon_tests(runs: pd.DataFrame, metric: str | Metric | None = None) -> pd.DataFrame:
    """Compare each pair of agents by a two-sided signed-rank test over their common environments.

    The p-value is exact, also with ties, for up to 200 environments. If their metrics differ, each
    environment's means are divided by their largest magnitude. With more than 100 agents, only
    the pairs with the best-ranked one are listed.

    Args:
        runs: A row per run.
        metric: The metric to compare. Default: each environment's primary metric.

    Returns:
        A row per pair, with `agent` (the one with the larger rank sum), `other`, `envs`, the
        `wins`, `ties` and `losses` of `agent`, `statistic` (the smaller rank sum; the ranks of
        ties are split), `p` (NaN with fewer than 2 common environments), `p_holm` (corrected over
        all pairs) and `significant`.

    Raises:
        ValueError: There are fewer than 2 agents or 2 environments.
    """
    gains = _compute_gains(runs, metric, "the Wilcoxon test", 2)
    if len({selected.name for selected in select_metrics(runs, metric).values()}) > 1:
        gains = gains.div(gains.abs().max(axis=1).replace(0, 1), axis=0)
    mean_ranks = gains.rank(axis=1, ascending=False, pct=True).mean()
    agents = mean_ranks.sort_values(kind="stable").index
    values = gains[agents].to_numpy()
    table = pd.DataFrame(
        _test_pair(agents[first], agents[second], values[:, [first, second]])
        for first, second in zip(*select_pairs(len(agents)), strict=True)
    )
    p_holm = apply_holm_correction(table["p"], math.comb(len(agents), 2) - len(table))
    return table.assign(p_holm=p_holm, significant=p_holm < SIGNIFICANCE_LEVEL)


def count_required_envs(pair_count: int) -> int:
    """Return the fewest environments with which one of `pair_count` exact tests can be significant.

    The smallest two-sided p-value for n environments is 2 / 2ⁿ.

    >>> count_required_envs(1), count_required_envs(6)
    (6, 8)
    """
    return math.floor(math.log2(2 * pair_count / SIGNIFICANCE_LEVEL)) + 1


def _test_pair(agent: str, other: str, gains: NDArray[np.float64]) -> dict[str, object]:
    gains = gains[~np.isnan(gains).any(axis=1)]
    differences = gains[:, 0] - gains[:, 1]
    ranks = stats.rankdata(merge_ties(abs(differences), scale=gains))
    if np.sign(differences) @ ranks < 0:
        agent, other, differences = other, agent, -differences
    statistic = p = math.nan
    if len(differences) >= MIN_ENVS:
        loss_sum, signed_ranks = ranks[differences < 0].sum(), ranks[differences != 0]
        statistic = loss_sum + ranks[differences == 0].sum() / 2
        p = min(2 * _compute_lower_tail(tuple(np.sort(signed_ranks)), loss_sum), 1.0)
    return {
        "agent": agent,
        "other": other,
        "envs": len(differences),
        "wins": np.sum(differences > 0),
        "ties": np.sum(differences == 0),
        "losses": np.sum(differences < 0),
        "statistic": statistic,
        "p": p,
    }


@lru_cache(maxsize=4096)
def _compute_lower_tail(ranks: tuple[float, ...], rank_sum: float) -> float:
    """Return the probability that a uniformly random subset of `ranks` sums to at most `rank_sum`.

    SciPy's exact distribution assumes that there is no tie.
    """
    if len(ranks) > _MAX_EXACT_ENVS:
        return stats.norm.cdf(rank_sum, sum(ranks) / 2, math.hypot(*ranks) / 2)
    probabilities = np.zeros(round(2 * rank_sum) + 1)  # by doubled sum, which is an integer
    probabilities[0] = 1
    for step in (round(2 * rank) for rank in ranks):
        probabilities[step:] += probabilities[:-step]
        probabilities /= 2
    return probabilities.sum()


def _compute_gains(
    runs: pd.DataFrame, metric: str | Metric | None, test_name: str, min_agent_count: int
) -> pd.DataFrame:
    """Return the means by environment and agent, negated if lower is better."""
    means = compute_gains(runs, metric).dropna(how="all").dropna(axis=1, how="all")
    for noun, count, minimum in (
        ("environments", means.shape[0], MIN_ENVS),
        ("agents", means.shape[1], min_agent_count),
    ):
        if count < minimum:
            raise InsufficientDataError(f"{test_name} needs at least {minimum} {noun}, not {count}")
    return means
