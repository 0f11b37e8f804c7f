"""The table of agents by environments, and the table of their tuned settings."""

import math
from typing import Any

import numpy as np
import pandas as pd

from gorthaur_gym.harness.export import add_caveat_columns, list_notes, list_tuned_settings
from gorthaur_gym.harness.paper_tables.table import (
    Cell,
    Table,
    describe_metrics,
    format_labels,
    format_metric,
)
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.result import LEAVING_NOTE, TRAINED_NOTE
from gorthaur_gym.harness.statistics.inference import SEEDS_AND_USERS, merge_ties
from gorthaur_gym.harness.statistics.rankings import estimate_groups, paired_tests
from gorthaur_gym.harness.statistics.runs import prepare_runs, select_metrics

_KEYS = ["env", "agent"]
_SCORE_COLUMNS = [
    *_KEYS,
    "mean",
    "low",
    "high",
    "seeds",
    "p_holm",
    "status",
    "ranked_by",
    "uncertainty",
]
_MISSING = "–"
_MARKER_NOTES = {
    "*": "Simulated data.",
    "‡": f"{LEAVING_NOTE.capitalize()}.",
    "†": "The agent was trained before the run.",
    "?": "Not tested: fewer than 2 seeds in common with the best.",
    "§": "The interval and the test cover the seeds only, on these users.",
}
_TIE_LEGEND = (
    " {tie_style}: not significantly worse than the best (two-sided paired t-tests, at 5%,"
    " with Holm's correction over the pairs of each environment)."
)


def compute_scores(runs: pd.DataFrame, metric: str | Metric | None = None) -> pd.DataFrame:
    """Compare each agent with the best one of its environment.

    Args:
        runs: A row per run.
        metric: The metric to rank by. Default: each environment's primary metric.

    Returns:
        A row per environment and agent that has a value of the metric, with `env`, `agent`, `mean`
        with its 95% confidence interval `low` to `high`, `seeds`, `p_holm` (from
        `statistics.paired_tests`, against the best agent), `status`, `ranked_by` and `uncertainty`
        (what the interval and the test cover). `status` is "best" (the best mean, possibly
        shared), "tied" (not significantly worse), "worse", or "untested" (fewer than two seeds in
        common with the best).

    Raises:
        ValueError: `metric` is unknown or has no direction, or two rows are the same run.
    """
    runs = prepare_runs(runs, metric)
    metrics, tests = select_metrics(runs, metric), paired_tests(runs, metric)
    tables = [
        _compute_env_scores(env_runs, tests[tests["env"] == env], metrics[env]).assign(env=env)
        for env, env_runs in runs.groupby("env", sort=False, observed=True)
        if env_runs[metrics[env].name].notna().any()
    ]
    scores = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return scores.reindex(columns=_SCORE_COLUMNS)


def _compute_env_scores(runs: pd.DataFrame, tests: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    runs = runs.dropna(subset=metric.name)
    groups = runs.groupby("agent", sort=False, observed=True).indices
    estimates = estimate_groups(runs, [metric.name], list(groups.values()))
    scores = pd.DataFrame({key: value[:, 0] for key, value in estimates.items()}, list(groups))
    gains = merge_ties(metric.sign * scores["mean"])
    tests = tests[tests["agent"] == scores.index[gains.argmax()]].set_index("other")
    scores.update(tests["uncertainty"])
    tests = tests.reindex(scores.index)
    conditions = {
        "best": gains == gains.max(),
        "untested": tests["p_holm"].isna(),
        # With unequal seeds, the best mean can be significantly behind on the common ones.
        "worse": tests["significant"].eq(True) & (metric.sign * tests["difference"] > 0),
    }
    status = np.select(list(conditions.values()), list(conditions), "tied")
    scores = scores.assign(p_holm=tests["p_holm"], status=status, ranked_by=metric.name)
    return scores.reset_index(names="agent")


def build_score_table(
    runs: pd.DataFrame, metric: str | Metric | None, transpose: bool = False
) -> Table:
    """Return a row per agent and a column per environment, or the reverse with `transpose`."""
    scores, metrics = compute_scores(runs, metric), select_metrics(runs, metric)
    if scores.empty:
        raise ValueError(f"no finished run has a value of metric {metric or 'accuracy'!r}")
    envs, agents = (
        [label for label in runs[key].unique() if label in set(scores[key])] for key in _KEYS
    )
    seed_count = scores["seeds"].max()
    cells = _format_scores(scores, runs)
    corner, header = "Agent", list(_format_envs(runs, envs).values())
    if scores["ranked_by"].nunique() > 1:
        header = [
            cell._replace(text=f"{cell.text} ({format_metric(metrics[cell.text].name)})")
            for cell in header
        ]
    labels = [Cell(agent) for agent in agents]
    body = [[cells.get((env, agent), Cell(_MISSING)) for env in envs] for agent in agents]

    notes = _explain_markers([*header, *cells.values()])
    if scores["seeds"].min() < seed_count:
        notes.append("A number in parentheses is a smaller seed count.")
    if any(cell.text.startswith("≥") for cell in cells.values()):
        notes.append("≥ marks a lower bound: some phases ended without recovery.")
    if len(cells) < len(envs) * len(agents):
        notes.append("A dash marks a pair without a result.")
    if absent := [
        label
        for key, shown in zip(_KEYS, (envs, agents), strict=True)
        for label in runs[key].unique()
        if label not in shown
    ]:
        notes.append(f"Omitted for lack of a result: {format_labels(absent)}.")
    notes += _describe_tuning(scores, runs)

    if transpose:
        corner, header, labels = "Environment", labels, header
        body = [list(column) for column in zip(*body, strict=True)]
    directions = {"lower" if metrics[env].sign < 0 else "higher" for env in envs}
    suffix = f" ({directions.pop()} is better)" if len(directions) == 1 else ""
    has_users = (scores["uncertainty"] == SEEDS_AND_USERS).any()
    scope = "the seeds and the sample of users" if has_users else "the seeds only, on these users"
    caption = f"Mean {describe_metrics(runs, metric)}{suffix} " + (
        f"over {seed_count} seeds, ± the half-width of its 95% confidence interval. "
        f"Intervals and tests cover {scope}."
        if seed_count > 1
        else "of one seed. Intervals and tests need at least 2 seeds."
    )
    return Table(
        caption,
        notes,
        [Cell(corner), *header],
        [[label, *row] for label, row in zip(labels, body, strict=True)],
        add_caveat_columns(scores, runs),
        legend="Bold: the best." + (_TIE_LEGEND if seed_count > 1 else ""),
    )


def build_settings_table(runs: pd.DataFrame) -> Table | None:
    """Return the settings that tuning chose, or None if no agent is tuned."""
    data = pd.DataFrame(list_tuned_settings(runs), columns=[*_KEYS, "tuned_settings"])
    if data.empty:
        return None
    env_cells = _format_envs(runs, list(data["env"].unique()))
    return Table(
        "The settings that tuning chose for each environment and agent.",
        _explain_markers(list(env_cells.values())),
        [Cell("Environment"), Cell("Agent"), Cell("Settings")],
        [[env_cells[env], Cell(agent), Cell(text)] for env, agent, text in data.to_numpy()],
        add_caveat_columns(data, runs),
        label_column_count=3,
    )


def _format_scores(scores: pd.DataFrame, runs: pd.DataFrame) -> dict[tuple[str, str], Cell]:
    has_users = (scores["uncertainty"] == SEEDS_AND_USERS).any()
    seed_count = scores["seeds"].max()
    decimals = scores["mean"].abs().groupby(scores["env"]).max().map(_choose_decimals)
    trained = {(env, agent) for env, agent, notes in list_notes(runs) if TRAINED_NOTE in notes}
    censored = set()
    if set(scores["ranked_by"]) == {"rounds_to_recover"} and "recovered" in runs:
        censored = set(runs.loc[runs["recovered"] < 1, _KEYS].itertuples(index=False, name=None))

    def format_score(row: Any) -> Cell:
        key, spec = (row.env, row.agent), f"z,.{decimals[row.env]}f"
        marker = "†" if key in trained else ""
        marker += "?" if row.status == "untested" and seed_count > 1 else ""
        marker += "§" if has_users and row.uncertainty != SEEDS_AND_USERS else ""
        marker += f"({row.seeds})" if row.seeds < seed_count else ""
        text = ("≥" if key in censored else "") + format(row.mean, spec).replace("-", "−")
        margin = "" if pd.isna(row.high) else format(row.high - row.mean, spec)
        return Cell(text, margin, row.status, marker)

    return {(row.env, row.agent): format_score(row) for row in scores.itertuples()}


def _choose_decimals(max_magnitude: float) -> int:
    """Return the number of decimals, up to 6, that gives `max_magnitude` 3 significant digits.

    >>> [_choose_decimals(value) for value in (0.05, 0.5, 1, 12.5, 1234, 0)]
    [4, 3, 3, 1, 0, 3]
    """
    if not 0 < max_magnitude < math.inf:
        return 3
    return min(max(3 - math.ceil(math.log10(max_magnitude)), 0), 6)


def _format_envs(runs: pd.DataFrame, envs: list[str]) -> dict[str, Cell]:
    simulated = set(runs.loc[runs["simulated"], "env"])
    with_leaving = {env for env, _, notes in list_notes(runs) if LEAVING_NOTE in notes}
    return {
        env: Cell(env, marker="*" * (env in simulated) + "‡" * (env in with_leaving))
        for env in envs
    }


def _describe_tuning(scores: pd.DataFrame, runs: pd.DataFrame) -> list[str]:
    """Name the untuned agents if others are tuned, since such a comparison is biased."""
    tuned_pairs = [(env, agent) for env, agent, _ in list_tuned_settings(runs)]
    if not tuned_pairs:
        return []
    is_tuned = pd.Series(scores.set_index(_KEYS).index.isin(tuned_pairs))
    untuned = [
        f"{agent} (in some environments)" if fraction else agent
        for agent, fraction in is_tuned.groupby(scores["agent"], sort=False).mean().items()
        if fraction < 1
    ]
    return [f"Not tuned: {format_labels(untuned)}." if untuned else "All agents are tuned."]


def _explain_markers(cells: list[Cell]) -> list[str]:
    markers = "".join(cell.marker for cell in cells)
    return [f"{marker} {note}" for marker, note in _MARKER_NOTES.items() if marker in markers]
