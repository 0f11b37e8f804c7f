"""The results of one environment, with the derived values that plots and pages use."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.harness import statistics
from gorthaur_gym.harness.export import format_env_title, list_notes
from gorthaur_gym.harness.results.tables import Results, load_results
from gorthaur_gym.harness.simulation.metric import Metric, MetricSpec
from gorthaur_gym.harness.simulation.result import LEAVING_NOTE, TRAINED_NOTE
from gorthaur_gym.harness.statistics.inference import SEEDS
from gorthaur_gym.harness.statistics.runs import get_metrics, select_metrics
from gorthaur_gym.plotting.style import PALETTE, assign_colors
from gorthaur_gym.report.sweeps import Sweep, find_sweeps

MAX_PLOTTED_AGENTS = 8
REFERENCE_LABELS = {"ceiling": "ceiling", "best_arm": "best single arm", "uniform": "uniform play"}
_TABLE_NAMES = (
    *("runs", "curves", "episode_curves", "members"),
    *("member_curves", "arms", "phases", "failures"),
)

ResultsSource = Results | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class EnvironmentView:
    """The tables of `Results`, restricted to `env`."""

    env: str
    all_agents: list[str]  # of every environment, so that colors are consistent across them
    runs: pd.DataFrame
    curves: pd.DataFrame
    episode_curves: pd.DataFrame
    members: pd.DataFrame
    member_curves: pd.DataFrame
    arms: pd.DataFrame
    phases: pd.DataFrame
    failures: pd.DataFrame
    requested_metric: str | Metric | None = None

    @cached_property
    def metrics(self) -> dict[str, MetricSpec]:
        """The metrics that have a value, by name."""
        return {
            name: spec for name, spec in get_metrics(self.runs).items() if self.has_metric(name)
        }

    @cached_property
    def ranking_metric(self) -> MetricSpec:
        """The requested metric if it applies to the environment, otherwise the primary one."""
        metric = select_metrics(self.runs, self.requested_metric)[self.env]
        has_values = statistics.prepare_runs(self.runs)[metric.name].notna().any()
        return metric if has_values else select_metrics(self.runs, None)[self.env]

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """The leaderboard, indexed by agent."""
        return statistics.leaderboard(self.runs, self.ranking_metric).set_index("agent")

    @cached_property
    def exceeds_uniform(self) -> pd.Series:
        """By agent, whether its accuracy is significantly above that of uniform play."""
        return self._compare_with_reference(self.runs["uniform"])

    @cached_property
    def exceeds_baseline(self) -> pd.Series:
        """By agent, whether its mix is significantly above 0."""
        baseline = self.runs["accuracy"] - statistics.compute_mix(self.runs)
        return self._compare_with_reference(baseline)

    @cached_property
    def failure_counts(self) -> dict[str, int]:
        """The number of failed runs, for each agent that has any."""
        return self.failures.groupby("agent", observed=True).size().to_dict()

    @property
    def is_simulated(self) -> bool:
        return bool(self.runs["simulated"].any())

    @cached_property
    def trained_agents(self) -> list[str]:
        """The agents whose results are no evidence about cold start."""
        return [agent for _, agent, notes in list_notes(self.runs) if TRAINED_NOTE in notes]

    @cached_property
    def has_simulated_leaving(self) -> bool:
        return any(LEAVING_NOTE in notes for *_, notes in list_notes(self.runs))

    @cached_property
    def title(self) -> str:
        return format_env_title(self.env, self.runs)

    @property
    def horizon(self) -> int:
        return int(self.runs["rounds"].max())

    @property
    def change_points(self) -> tuple[int, ...]:
        return max(self.runs["marks"], key=len)

    @cached_property
    def references(self) -> dict[str, float]:
        """The accuracy of each known reference line, by label."""
        lines = statistics.compute_reference_lines(self.runs)
        return {label: lines[name] for name, label in REFERENCE_LABELS.items() if name in lines}

    @cached_property
    def sweeps(self) -> list[Sweep]:
        settings = self.runs.drop_duplicates("agent").set_index("agent")["agent_settings"]
        return find_sweeps({agent: json.loads(text) for agent, text in settings.items()})

    @cached_property
    def agents_by_priority(self) -> list[str]:
        """The best agent on each metric, then the others by mix, with one per sweep first."""
        table = self.leaderboard
        mix = table["mix"].fillna(table["accuracy"] - 2)  # a missing mix sorts last
        leaders = [mix.idxmax(), table["accuracy"].idxmax()]
        leaders += list(table.loc[self.exceeds_uniform, "diversity"].nlargest(1).index)
        if self.ranking_metric.name != "accuracy":
            leaders.insert(0, table.index[0])
        ranked = mix.sort_values(ascending=False, kind="stable").index
        deferred = {
            agent for sweep in self.sweeps for agent in sorted(sweep.values, key=mix.get)[:-1]
        }
        return list(dict.fromkeys([*leaders, *sorted(ranked, key=deferred.__contains__)]))

    @cached_property
    def stacks(self) -> set[str]:
        """The agents whose members have weights."""
        return set(self.member_curves.dropna(subset="weight")["agent"].unique())

    @cached_property
    def portfolios(self) -> list[str]:
        """The agents that have members, in order of priority."""
        portfolios = set(self.members["agent"].unique())
        return [agent for agent in self.agents_by_priority if agent in portfolios]

    def select_agents(
        self, agents: Iterable[str] | None = None, max_count: int = MAX_PLOTTED_AGENTS
    ) -> list[str]:
        """Validate and return `agents`; by default, the top `max_count` in leaderboard order."""
        labels = self.leaderboard.index
        if agents is None:
            return list(labels[labels.isin(self.agents_by_priority[:max_count])])
        selected = [agents] if isinstance(agents, str) else list(dict.fromkeys(agents))
        if not selected:
            raise ValueError("agents must name at least one agent")
        for agent in selected:
            check_choice("agent", agent, labels)
        return selected

    def format_title(self, agents: list[str]) -> str:
        """Return the title of a plot of `agents`, with their count if they are a subset."""
        if len(agents) == len(self.leaderboard):
            return self.title
        return f"{self.title}: {len(agents)} of {len(self.leaderboard):,} agents"

    def get_colors(self, names: Iterable[str]) -> dict[str, str]:
        """Return each name's color, the same in every plot if the palette is large enough."""
        names = list(names)
        for reserved in (self.all_agents, self.select_agents(), []):
            colors = assign_colors(dict.fromkeys([*reserved, *names]))
            if len(colors) <= len(PALETTE):
                break
        return {name: colors[name] for name in names}

    def has_metric(self, metric: str) -> bool:
        return metric in self.leaderboard and bool(self.leaderboard[metric].notna().any())

    def describe_uncertainty(self, names: Iterable[str]) -> str:
        """Return a sentence on what the intervals of the metrics in `names` cover."""
        table, metrics = self.leaderboard, [self.metrics[name] for name in names]
        seeds_only = [
            metric.heading
            for metric in metrics
            if (table[f"{metric.name}_uncertainty"][table[metric.name].notna()] == SEEDS).any()
        ]
        if len(seeds_only) == len(metrics):
            return "Intervals cover the seeds only, on these users."
        suffix = f"; the seeds only for: {', '.join(seeds_only)}" if seeds_only else ""
        return f"Intervals cover the seeds and the sample of users{suffix}."

    def _compare_with_reference(self, reference: pd.Series) -> pd.Series:
        exceeds = statistics.exceeds_reference(self.runs, reference)
        return exceeds.groupby(self.runs["agent"]).any()[self.leaderboard.index]


PlotSource = ResultsSource | EnvironmentView


def build_views(
    source: ResultsSource, metric: str | Metric | None = None
) -> dict[str, EnvironmentView]:
    """Return a view of each environment that has a finished run."""
    results = resolve_results(source)
    tables = {name: getattr(results, name) for name in _TABLE_NAMES}
    indices = {name: table.groupby("env", observed=True).indices for name, table in tables.items()}
    return {
        env: EnvironmentView(
            env,
            results.agents,
            **{name: _slice_rows(tables[name], indices[name].get(env, ())) for name in tables},
            requested_metric=metric,
        )
        for env in results.envs
        if env in indices["runs"]
    }


def build_view(source: PlotSource, env: str | None = None) -> EnvironmentView:
    """Return the view of `env`, which is optional if there is only one environment."""
    if isinstance(source, EnvironmentView):
        return source
    views = build_views(source)
    if not views:
        raise ValueError("results contains no finished run")
    if env is None and len(views) > 1:
        raise ValueError(f"env is required; choose from: {', '.join(views)}")
    env = next(iter(views)) if env is None else env
    check_choice("environment", env, views)
    return views[env]


def resolve_results(source: ResultsSource) -> Results:
    if not isinstance(source, Results | str | os.PathLike):
        raise TypeError(
            f"results must be a results directory or a Results, not {type(source).__name__}; "
            "pass the directory given to benchmark(out=...)"
        )
    return source if isinstance(source, Results) else load_results(source)


def _slice_rows(table: pd.DataFrame, indices: Any) -> pd.DataFrame:
    """Return the rows at the contiguous `indices` without copying them."""
    return table.iloc[indices[0] : indices[-1] + 1] if len(indices) else table.iloc[:0]
