"""The best agent of an environment on each metric, and the significance of its lead."""

from dataclasses import dataclass

import pandas as pd

from gorthaur_gym.harness.export import format_p_value
from gorthaur_gym.harness.paper_tables.table import format_metric
from gorthaur_gym.harness.statistics import has_repeats, paired_tests
from gorthaur_gym.report.view import EnvironmentView

COMPARISON_TITLES = {
    "mix": "Best mix",
    "accuracy": "Most accurate",
    "diversity": "Most diverse that beats uniform play",
}
_MAX_LISTED_AGENTS = 3


@dataclass(frozen=True, eq=False)
class BestAgent:
    """The candidate with the best mean of `metric`, and its paired tests against the others.

    `agent` is None if no agent qualifies. `tests` is indexed by the other agent.
    """

    view: EnvironmentView
    metric: str
    agent: str | None
    tests: pd.DataFrame

    @property
    def comparison(self) -> str:
        superlative = "Highest" if self.sign > 0 else "Lowest"
        return COMPARISON_TITLES.get(self.metric, f"{superlative} {format_metric(self.metric)}")

    @property
    def sign(self) -> int:
        return self.view.ranking_metric.sign if self.metric == self.view.ranking_metric.name else 1

    @property
    def value(self) -> float:
        return self.view.leaderboard[self.metric].get(self.agent, float("nan"))

    @property
    def tied_agents(self) -> list[str]:
        """The other candidates that are not significantly worse."""
        is_ahead = self.sign * self.tests["difference"] > 0
        return list(self.tests.index[~(self.tests["significant"] & is_ahead)])

    @property
    def status(self) -> str:
        if self.agent is None:
            return "no winner"
        if self.agent in self.view.failure_counts:
            return "incomplete"
        if self.tests["p_holm"].isna().all():
            return "untested"
        return "not significant" if self.tied_agents else "significant"

    @property
    def reason(self) -> str:
        """The explanation of `status`."""
        if self.agent is None:
            return self._explain_missing_winner()
        if failure_count := self.view.failure_counts.get(self.agent):
            return f"{failure_count:,} of its runs failed, and its mean omits them."
        if len(self.view.leaderboard) == 1:
            return "It is the only agent."
        if self.tests.empty:
            return "No other agent qualifies."
        if self.status == "untested":
            equal_agents = list(self.tests.index[self.tests["difference"] == 0])
            prefix = f"Tied with {_format_agents(equal_agents)}. " if equal_agents else ""
            return f"{prefix}A test needs at least two seeds in common."
        if self.tied_agents:
            return f"Not significantly better than {_format_agents(self.tied_agents)}."
        test = self.tests.iloc[0]
        p_value = format_p_value(test["p_holm"], "= ")
        lead = float(f"{abs(test['difference']):.2g}")
        return f"Leads {test.name} by {lead:,g} (p {p_value}, over {test['uncertainty']})."

    @property
    def caveats(self) -> list[str]:
        """Sentences on the agent's other metrics and on the reference lines."""
        if self.agent is None:
            return []
        view, row = self.view, self.view.leaderboard.loc[self.agent]
        caveats = []
        if self.metric != "accuracy":
            caveats.append(f"Accuracy {row['accuracy']:.3f} at diversity {row['diversity']:.3f}.")
        is_within_baseline = view.has_metric("mix") and not view.exceeds_baseline[self.agent]
        if not view.has_metric("uniform"):
            caveats.append("Without reference lines, its gain over uniform play is unknown.")
        elif self.metric == "accuracy" and row["accuracy"] < row.get("best_arm", 0):
            caveats.append(f"The best single arm in hindsight scores {row['best_arm']:.3f}.")
        elif self.metric == "diversity" and is_within_baseline:
            caveats.append("It has no measurable gain over the baseline.")
        if view.has_metric("new_user_accuracy"):
            caveats.append(self._describe_new_user_accuracy())
        if has_repeats(view.leaderboard.loc[[self.agent]]) and view.has_metric(
            "first_time_accuracy"
        ):
            caveats.append(
                f"{row['repeat_rate']:.0%} of its recommendations are repeats; the others score "
                f"{row['first_time_accuracy']:.3f}."
            )
        if self.agent in view.trained_agents:
            caveats.append("It was trained before the run, so this is no cold-start result.")
        return caveats

    def _describe_new_user_accuracy(self) -> str:
        accuracies = self.view.leaderboard["new_user_accuracy"]
        accuracy = accuracies[self.agent]
        if pd.isna(accuracy):
            return "Its accuracy on new users was not measured."
        text = f"On new users it scores {accuracy:.3f}"
        if round(accuracies.max(), 3) > round(accuracy, 3):
            return f"{text}; {accuracies.idxmax()} scores {accuracies.max():.3f}."
        return f"{text}."

    def _explain_missing_winner(self) -> str:
        if not self.view.has_metric("mix" if self.metric == "mix" else "uniform"):
            return "This needs the reference lines, which these runs lack."
        if self.metric == "mix":
            return "Even the highest mix is no measurable gain over the baseline."
        return "Even the highest accuracy is not measurably above that of uniform play."


def find_winners(view: EnvironmentView) -> dict[str, BestAgent]:
    ranked_by, titled = view.ranking_metric.name, list(COMPARISON_TITLES)
    if view.has_simulated_leaving:  # accuracy, and so mix, reward driving users away
        titled = ["diversity"]
    metrics = [ranked_by] * (ranked_by not in titled)
    metrics += ["episode_return"] * view.has_metric("episode_return") + titled
    return {metric: find_best_agent(view, metric) for metric in dict.fromkeys(metrics)}


def find_best_agent(view: EnvironmentView, metric: str) -> BestAgent:
    means = view.leaderboard[metric]
    ranked_by = view.ranking_metric if metric == view.ranking_metric.name else metric
    # Uniform play maximizes diversity, so only more accurate agents are candidates on it.
    means = (means[view.exceeds_uniform] if metric == "diversity" else means).dropna()
    tests = paired_tests(view.runs[view.runs["agent"].isin(means.index)], ranked_by)
    if means.empty:
        return BestAgent(view, metric, None, tests.set_index("other"))
    leader = tests["agent"].iloc[0] if len(tests) else means.index[0]
    if metric == "mix":
        qualifies = view.exceeds_baseline[leader]
    elif metric not in COMPARISON_TITLES:
        qualifies = True
    else:
        qualifies = view.exceeds_uniform[leader] or not view.has_metric("uniform")
    leader_tests = tests[tests["agent"] == leader].set_index("other")
    return BestAgent(view, metric, leader if qualifies else None, leader_tests)


def describe_missing_runs(view: EnvironmentView) -> list[str]:
    """Return a sentence on agents without a finished run, and one on unequal seeds."""
    sentences = []
    if absent := [agent for agent in view.all_agents if agent not in view.leaderboard.index]:
        sentences.append(f"Not compared, for lack of a finished run: {_format_agents(absent)}.")
    if view.leaderboard["seeds"].min() < view.runs["seed"].nunique():
        sentences.append("The agents' means cover different seeds; each test uses the shared ones.")
    return sentences


def _format_agents(agents: list[str]) -> str:
    unlisted_count = len(agents) - _MAX_LISTED_AGENTS
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return "; ".join(agents[:_MAX_LISTED_AGENTS]) + suffix
