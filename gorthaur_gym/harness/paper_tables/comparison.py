"""The tables and the diagram of one metric, which the files and the HTML report share."""

from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from gorthaur_gym.harness.export import add_caveat_columns, format_p_value, list_notes
from gorthaur_gym.harness.paper_tables import rank_tests
from gorthaur_gym.harness.paper_tables.rank_tests import FriedmanResult, InsufficientDataError
from gorthaur_gym.harness.paper_tables.scores import build_score_table
from gorthaur_gym.harness.paper_tables.table import Cell, Table, describe_metrics, format_labels
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.result import LEAVING_NOTE, TRAINED_NOTE
from gorthaur_gym.harness.statistics import SIGNIFICANCE_LEVEL, compute_means
from gorthaur_gym.plotting.critical_difference import draw_critical_difference

MAX_DIAGRAM_AGENTS = 50
_MIN_ENVS_FOR_APPROXIMATION = 10


@dataclass(eq=False)
class Comparison:
    """The outputs for one metric. `omissions` has the reason for each one that is None."""

    scores: Table
    wilcoxon: Table | None = None
    friedman: Table | None = None
    diagram: Figure | None = None
    omissions: list[str] = field(default_factory=list)


def build_comparison(
    runs: pd.DataFrame, metric: str | Metric | None, transpose: bool = False
) -> Comparison:
    """Compare the agents of `runs`, which may include failed runs."""
    comparison = Comparison(build_score_table(runs, metric, transpose))
    try:
        comparison.wilcoxon = _build_wilcoxon_table(runs, metric)
    except InsufficientDataError as error:
        comparison.omissions.append(f"Test omitted: {error}.")
    try:
        result = rank_tests.run_friedman_test(runs, metric)
    except InsufficientDataError as error:
        comparison.omissions.append(f"Test and diagram omitted: {error}.")
        return comparison
    comparison.friedman = _build_friedman_table(result, runs, metric)
    if result.ranks.shape[1] > MAX_DIAGRAM_AGENTS:
        comparison.omissions.append(
            f"Diagram omitted: it shows at most {MAX_DIAGRAM_AGENTS} agents."
        )
    else:
        comparison.diagram = draw_diagram(result, runs, metric)
    return comparison


def draw_diagram(result: FriedmanResult, runs: pd.DataFrame, metric: str | Metric | None) -> Figure:
    env_count, agent_count = result.ranks.shape
    if agent_count > MAX_DIAGRAM_AGENTS:
        raise ValueError(
            f"a critical-difference diagram shows at most {MAX_DIAGRAM_AGENTS} agents, "
            f"not {agent_count:,}"
        )
    from scikit_posthocs import posthoc_nemenyi_friedman  # slow: imports seaborn

    subset = f", {agent_count} of {agent_count + len(result.excluded_agents)} agents"
    return draw_critical_difference(
        result.mean_ranks,
        posthoc_nemenyi_friedman(result.ranks),
        result.critical_difference,
        f"Mean rank by {describe_metrics(runs, metric)} over {env_count} environments"
        + (subset if result.excluded_agents else ""),
        f"Friedman test: p {format_p_value(result.p, '= ')}",
        *_list_caveats(_select_compared_runs(result, runs)),
    )


def _build_friedman_table(
    result: FriedmanResult, runs: pd.DataFrame, metric: str | Metric | None
) -> Table:
    env_count, agent_count = result.ranks.shape
    runs = _select_compared_runs(result, runs)
    notes = _list_caveats(runs)
    if result.p >= SIGNIFICANCE_LEVEL:
        notes.append("The test finds no significant difference between the agents.")
    if env_count < _MIN_ENVS_FOR_APPROXIMATION:
        notes.append(f"With only {env_count} environments, p is a rough approximation.")
    for noun, labels in (
        ("Agents", result.excluded_agents),
        ("Environments", result.excluded_envs),
    ):
        if labels:
            notes.append(f"{noun} excluded for missing results: {format_labels(labels)}.")
    data = result.mean_ranks.rename_axis("agent").reset_index(name="mean_rank")
    data = data.assign(envs=env_count, statistic=result.statistic, p=result.p)
    return Table(
        f"Mean rank by {describe_metrics(runs, metric)} over {env_count} environments (1 is best). "
        f"Friedman test: χ²({agent_count - 1}) = {result.statistic:.2f}, "
        f"p {format_p_value(result.p, '= ')}. Nemenyi's critical difference at 5% is "
        f"{result.critical_difference:.2f}.",
        notes,
        [Cell("Agent"), Cell("Mean rank")],
        [[Cell(agent), Cell(f"{rank:.2f}")] for agent, rank in result.mean_ranks.items()],
        add_caveat_columns(data.assign(critical_difference=result.critical_difference), runs),
    )


def _build_wilcoxon_table(runs: pd.DataFrame, metric: str | Metric | None) -> Table:
    tests = rank_tests.run_wilcoxon_tests(runs, metric)
    measured = compute_means(runs, metric).stack().dropna().index
    runs = runs[runs.set_index(["env", "agent"]).index.isin(measured)]
    notes = _list_caveats(runs)
    agent_count = len({*tests["agent"], *tests["other"]})
    unlisted_count = agent_count * (agent_count - 1) // 2 - len(tests)
    required_count = rank_tests.count_required_envs(max(tests["p"].count() + unlisted_count, 1))
    if tests["envs"].max() < required_count and not tests["significant"].any():
        notes.append(
            f"Too few environments: no pair can be significant with fewer than {required_count}."
        )
    if tests["p"].isna().any():
        notes.append("A dash marks a pair with fewer than 2 common environments.")
    if unlisted_count:
        notes.append("Only the pairs with the best-ranked agent are listed.")
    rows = [
        [
            *map(Cell, (row.agent, row.other, f"{row.wins}/{row.ties}/{row.losses}")),
            Cell("–" if pd.isna(row.statistic) else f"{row.statistic:g}"),
            Cell(format_p_value(row.p)),
            Cell(format_p_value(row.p_holm), status="best" if row.significant else ""),
        ]
        for row in tests.itertuples()
    ]
    return Table(
        f"Two-sided Wilcoxon signed-rank tests of mean {describe_metrics(runs, metric)}, paired by "
        "environment. W/T/L: the first agent's wins, ties and losses. T: the smaller rank sum. "
        "Bold: significant at 5%, with Holm's correction over all pairs.",
        notes,
        list(map(Cell, ("Agent", "Against", "W/T/L", "T", "p", "p (Holm)"))),
        rows,
        add_caveat_columns(tests, runs),
        label_column_count=2,
    )


def _select_compared_runs(result: FriedmanResult, runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["env"].isin(result.ranks.index) & runs["agent"].isin(result.ranks.columns)]


def _list_caveats(runs: pd.DataFrame) -> list[str]:
    """Return the statements that must accompany a result that aggregates `runs`."""
    caveats, notes = [], list_notes(runs)
    if simulated_count := runs.loc[runs["simulated"], "env"].nunique():
        env_count = runs["env"].nunique()
        caveats.append(f"Simulated data in {simulated_count} of {env_count} environments.")
    if leaving_count := len({env for env, _, text in notes if LEAVING_NOTE in text}):
        caveats.append(f"{LEAVING_NOTE.capitalize()} in {leaving_count} of the environments.")
    if trained := dict.fromkeys(agent for _, agent, text in notes if TRAINED_NOTE in text):
        caveats.append(f"Trained before the run: {format_labels(trained)}.")
    return caveats
