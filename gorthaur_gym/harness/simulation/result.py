"""The result of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.metrics import compute_diversity
from gorthaur_gym.harness.simulation.evaluation import RunEvaluation
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.metric_table import (
    EPISODES,
    EXPOSURE,
    METRICS,
    REQUIREMENTS,
    SLATES,
)
from gorthaur_gym.harness.simulation.phases import compute_phase_metrics
from gorthaur_gym.harness.simulation.recommendation_metrics import (
    compute_hits_by_round,
    count_values,
)

if TYPE_CHECKING:
    import pandas as pd

# The keys of `Result.summary` that identify the run; the others are metrics.
IDENTITY_FIELDS = ("env", "agent", "seed", "simulated", "engine", "rounds")
TEXT_FIELDS = ("notes", "omitted_metrics")
LEAVING_NOTE = "leaving is simulated"
TRAINED_NOTE = "the agent was trained before this run, so its users may not be new to it"


class MetricUnavailableError(Exception):
    """A metric cannot be computed reliably. The message goes into `Result.omitted_metrics`."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(RunEvaluation):
    """The trajectory and metrics of one run, recorded by the harness independently of the agent.

    Attributes:
        env: The environment's label.
        agent: The agent's label.
        seed: The seed of the environment and the agent.
        simulated: Whether the dataset is simulated.
        n_arms: The number of arms, available or not.
        actions: The arm of each round; with slates, an array of shape (rounds, slate_size).
        rewards: The reward of each round; with slates, its click count.
        slot_rewards: With slates, the reward of each slot; otherwise None.
        examined: With slates, whether the user examined each slot; otherwise None.
        episode_starts: With `episode_length`, the first round of each episode; otherwise None.
        max_episode_length: With `fatigue`, the length of an episode whose user does not leave.
        available_arms: A mask of the arms that were available in any round. Only these, and any
            other that was pulled, count in diversity and in the exposure metrics.
        regret: The cumulative expected regret against the optimal policy for the observations.
        references: The expected accuracy of the `uniform` policy, the `best_arm` in hindsight and
            the `ceiling` (the optimal policy), on the rows sampled in this run.
        user_accuracies: The mean reward of each user with at least one round.
        new_user_accuracy: The accuracy on held-out users; None without a holdout, or if omitted.
        member_by_round: The index of the portfolio member that selected each action, or -1.
        member_names: The labels of the portfolio's members.
        timestamps: The Unix time of each round, in a history with calendar times; otherwise None.
        member_weights: A stack's weights at even intervals, with a row for each; the last is at the
            end of the run. None for an agent without `member_weights`.
        marks: The rounds of the drifts' change points.
        engine: "compiled" or "step".
        primary_metric: The environment's default metric for tuning and rankings.
        diversity_target: The agent's diversity target, if it has one.
        metric_targets: The agent's targets for other metrics.
        target_status: "met" if all targets were, "impossible" if one is, otherwise "missed".
        custom_metrics: The values of the functions in the `metrics` of `run`.
        metric_definitions: Their declarations, without the functions.
        notes: Statements that must accompany the metrics, such as "leaving is simulated".
        omitted_metrics: The reason for each metric that applies to the run but could not be
            computed reliably, by its key in `summary()`.
    """

    env: str
    agent: str
    seed: int | None
    simulated: bool
    engine: str
    n_arms: int
    actions: NDArray[np.int32]
    rewards: NDArray[np.float64]
    member_by_round: NDArray[np.int16]
    slot_rewards: NDArray[np.float64] | None = None
    examined: NDArray[np.bool_] | None = None
    episode_starts: NDArray[np.intp] | None = None
    max_episode_length: int | None = None
    available_arms: NDArray[np.bool_] | None = None
    primary_metric: str = "accuracy"
    member_names: tuple[str, ...] = ()
    member_weights: NDArray[np.float64] | None = None
    marks: list[int] = field(default_factory=list)
    timestamps: NDArray[np.float64] | None = None
    new_user_accuracy: float | None = None
    diversity_target: float | None = None
    metric_targets: dict[str, float] = field(default_factory=dict)
    target_status: str | None = None
    custom_metrics: dict[str, float | None] = field(default_factory=dict)
    metric_definitions: dict[str, Metric] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    omitted_metrics: dict[str, str] = field(default_factory=dict)

    @property
    def slate_size(self) -> int:
        """The number of slots of a round."""
        return self.actions.size // len(self.actions)

    @property
    def accuracy(self) -> float:
        """The mean reward per slot."""
        return float(self.rewards.sum() / self.actions.size)

    @property
    def critical_accuracy(self) -> float | None:
        """The accuracy in critical situations, or None if the dataset defines none."""
        return self.segment_accuracies.get("critical")

    @property
    def recall(self) -> float | None:
        """In a history, the mean share of a visit's relevant items that its slate has."""
        return self.compute_metric("recall")

    @property
    def hit_rate(self) -> float | None:
        """In a history, the share of the slates that have a relevant item."""
        return self.compute_metric("hit_rate")

    @cached_property
    def pulls(self) -> NDArray[np.intp]:
        """The pull count of each arm."""
        return count_values(self.actions.ravel(), self.n_arms)

    @cached_property
    def _counted_arms(self) -> NDArray[np.bool_]:
        return (self.pulls > 0) | (True if self.available_arms is None else self.available_arms)

    @property
    def _counted_pulls(self) -> NDArray[np.intp]:
        return self.pulls[self._counted_arms]

    @property
    def diversity(self) -> float:
        """0 if one arm has all pulls, and 1 if the available arms have equal counts."""
        return compute_diversity(self._counted_pulls)

    @cached_property
    def hits_by_round(self) -> NDArray[np.float64]:
        """At index t, the mean reward sum of an episode's first t + 1 rounds; empty without any."""
        if self.episode_starts is None:
            return np.empty(0)
        return compute_hits_by_round(self.rewards, self.episode_starts)

    @property
    def recommendation_metrics(self) -> dict[str, float | None]:
        """The metrics of exposure, repeats, slates and episodes; None if absent."""
        names = [
            name for name, row in METRICS.items() if row.section in (EXPOSURE, SLATES, EPISODES)
        ]
        return {
            n: self.compute_metric(n) for n in (*names, "first_time_accuracy", "episode_return")
        }

    def compute_metric(self, name: str) -> float | None:
        """Compute one metric of `summary()`, without the cost of the others.

        Args:
            name: A built-in metric, a custom one, or the accuracy of a segment.

        Returns:
            The value, or None if it does not apply to the run or was omitted.
        """
        if name in self.omitted_metrics:
            return None
        if not ((metric := METRICS.get(name)) and metric.function):
            return self._get_named_metrics().get(name)
        if name not in self._metric_cache:
            is_applicable = all(REQUIREMENTS[key](self) for key in metric.requires)
            value = metric.function(self) if is_applicable else None
            self._metric_cache[name] = None if value is None else float(value)
        return self._metric_cache[name]

    @cached_property
    def _metric_cache(self) -> dict[str, float | None]:
        return {}

    def _get_named_metrics(self) -> dict[str, float | None]:
        segments = {f"{name}_accuracy": value for name, value in self.segment_accuracies.items()}
        return {**segments, **self.references, **self.custom_metrics}

    @cached_property
    def members(self) -> "pd.DataFrame":
        """Each member's share of the slots, its accuracy and diversity there, and its weight."""
        import pandas as pd

        columns = ["member", "share", "accuracy", "diversity", "weight"]
        return pd.DataFrame(self.get_member_rows(), columns=columns)

    def get_member_rows(self) -> list[dict[str, Any]]:
        """Return `members` without importing pandas.

        Returns:
            A dict for each row.
        """
        rows, rewards = [], self.rewards if self.slot_rewards is None else self.slot_rewards
        for index, name in enumerate(self.member_names):
            is_selected = self.member_by_round == index
            pulls = np.bincount(self.actions[is_selected], minlength=self.n_arms)[
                self._counted_arms
            ]
            slot_count = pulls.sum()
            rows.append(
                {
                    "member": name,
                    "share": float(slot_count / is_selected.size),
                    "accuracy": float(np.vdot(rewards, is_selected) / slot_count)
                    if slot_count
                    else np.nan,
                    "diversity": compute_diversity(pulls) if slot_count else np.nan,
                    "weight": np.nan
                    if self.member_weights is None
                    else float(self.member_weights[-1, index]),
                }
            )
        return rows

    @cached_property
    def phases(self) -> "pd.DataFrame":
        """Accuracy, diversity and rounds to recover, in each phase between `marks`."""
        import pandas as pd

        return pd.DataFrame(self.get_phase_rows()).astype({"rounds_to_recover": float})

    def get_phase_rows(self) -> list[dict[str, Any]]:
        """Return `phases` without importing pandas.

        Returns:
            A dict for each row.
        """
        return list(map(dict, self._phase_rows))

    @cached_property
    def _phase_rows(self) -> list[dict[str, Any]]:
        rewards = self.rewards / self.slate_size if self.slate_size > 1 else self.rewards
        return compute_phase_metrics(self.actions, rewards, self.marks, self._counted_arms)

    def summary(self) -> dict[str, Any]:
        """Compute all metrics.

        Returns:
            The run's identity and metrics as a flat dict; inapplicable metrics are None.
        """
        return {
            "env": self.env,
            "agent": self.agent,
            "seed": self.seed,
            "simulated": self.simulated,
            "engine": self.engine,
            "rounds": len(self.actions),
            **{name: self.compute_metric(name) for name, row in METRICS.items() if row.function},
            "diversity_target": self.diversity_target,
            **{f"{name}_target": target for name, target in self.metric_targets.items()},
            "target_status": self.target_status,
            **self._get_named_metrics(),
            "notes": "; ".join(self.notes) or None,
            "omitted_metrics": self.format_omitted_metrics(),
        }

    def format_omitted_metrics(self) -> str | None:
        """Format `omitted_metrics` as one line.

        Returns:
            "metric[, metric]: reason; metric: reason", or None if none was omitted.
        """
        metrics_by_reason: dict[str, list[str]] = {}
        for metric, reason in self.omitted_metrics.items():
            metrics_by_reason.setdefault(reason, []).append(metric)
        groups = (f"{', '.join(names)}: {reason}" for reason, names in metrics_by_reason.items())
        return "; ".join(groups) or None

    def __repr__(self) -> str:
        regret = "unavailable" if np.isnan(self.regret) else f"{self.regret:,.1f}"
        return (
            f"Result({self.agent} on {self.env}{' (simulated)' if self.simulated else ''}: "
            f"accuracy {self.accuracy:.3f}, diversity {self.diversity:.3f}, regret {regret}"
            f"{''.join(f'; {note}' for note in self.notes)})"
        )

    def __getstate__(self) -> dict[str, Any]:
        self.summary()  # caches the metrics that need the dataset, which is not pickled
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        names = "metric_targets", "custom_metrics", "metric_definitions", "user_totals"
        vars(self).update({name: {} for name in names} | state)  # older pickles lack these

    __eq__ = object.__eq__
    __hash__ = object.__hash__
