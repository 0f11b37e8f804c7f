"""The result of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.metrics import compute_diversity
from gorthaur_gym.harness.simulation.evaluation import RunEvaluation
from gorthaur_gym.harness.simulation.phases import compute_phase_metrics, summarize_recovery
from gorthaur_gym.harness.simulation.recommendation_metrics import (
    HIT_CUTOFFS,
    RECOMMENDATION_METRICS,
    compute_exposure_metrics,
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
        actions: The arm of each round; with slates, an array of shape (rounds, slate_size).
        rewards: The reward of each round; with slates, its click count.
        slot_rewards, examined: With slates, arrays like `actions`; otherwise None.
        episode_starts: With `episode_length`, the first round of each episode; otherwise None.
        available_arms: A mask of the arms that were available in any round.
        regret: The cumulative expected regret against the optimal policy for the observations.
        references: The expected accuracy of the `uniform` policy, the `best_arm` in hindsight and
            the `ceiling` (the optimal policy), on the rows sampled in this run.
        user_accuracies: The mean reward of each user with at least one round.
        new_user_accuracy: The accuracy on held-out users; None without a holdout, or if omitted.
        member_by_round: The index of the portfolio member that selected each action, or -1.
        marks: The rounds of the drifts' change points.
        engine: "compiled" or "step".
        primary_metric: The environment's default metric for tuning and rankings.
        diversity_target: The agent's diversity target, if it has one.
        metric_targets: The agent's targets for other metrics.
        target_status: "met" if all targets were, "impossible" if one is, otherwise "missed".
        custom_metrics: The values of the functions in the `metrics` of `run`.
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
    available_arms: NDArray[np.bool_] | None = None
    primary_metric: str = "accuracy"
    member_names: tuple[str, ...] = ()
    marks: list[int] = field(default_factory=list)
    new_user_accuracy: float | None = None
    diversity_target: float | None = None
    metric_targets: dict[str, float] = field(default_factory=dict)
    target_status: str | None = None
    custom_metrics: dict[str, float | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    omitted_metrics: dict[str, str] = field(default_factory=dict)

    @property
    def slate_size(self) -> int:
        return self.actions.size // len(self.actions)

    @property
    def accuracy(self) -> float:
        """The mean reward per slot."""
        return float(self.rewards.sum() / self.actions.size)

    @property
    def critical_accuracy(self) -> float | None:
        """The accuracy in critical situations, or None if the dataset defines none."""
        return self.segment_accuracies.get("critical")

    @cached_property
    def pulls(self) -> NDArray[np.intp]:
        """The pull count of each arm."""
        return count_values(self.actions.ravel(), self.n_arms)

    @property
    def diversity(self) -> float:
        return compute_diversity(self.pulls)

    @cached_property
    def hits_by_round(self) -> NDArray[np.float64]:
        """At index t, the mean reward sum of an episode's first t + 1 rounds; empty without any."""
        if self.episode_starts is None:
            return np.empty(0)
        return compute_hits_by_round(self.rewards, self.episode_starts)

    @cached_property
    def recommendation_metrics(self) -> dict[str, float | None]:
        """The metrics of exposure, repeats, slates and episodes; None if absent."""
        is_counted = True if self.available_arms is None else self.available_arms
        metrics: dict[str, Any] = {
            "ndcg": self.ndcg,
            **(self.record.metrics if self.record else {}),
        }
        metrics |= compute_exposure_metrics(self.pulls[is_counted | (self.pulls > 0)])
        if self.episode_starts is not None:
            hits = self.hits_by_round
            metrics |= {name: hits[:cutoff].item(-1) for name, cutoff in HIT_CUTOFFS.items()}
            metrics["episode_return"] = hits.item(-1)
            metrics["episode_length"] = len(self.actions) / len(self.episode_starts)
        return {
            name: None if name in self.omitted_metrics else metrics.get(name)
            for name in RECOMMENDATION_METRICS
        }

    @cached_property
    def members(self) -> "pd.DataFrame":
        """Each member's share of the slots, and its accuracy and diversity in those slots."""
        import pandas as pd

        columns = ["member", "share", "accuracy", "diversity"]
        return pd.DataFrame(self.get_member_rows(), columns=columns)

    def get_member_rows(self) -> list[dict[str, Any]]:
        rows, rewards = [], self.rewards if self.slot_rewards is None else self.slot_rewards
        for index, name in enumerate(self.member_names):
            is_selected = self.member_by_round == index
            pulls = np.bincount(self.actions[is_selected], minlength=self.n_arms)
            slot_count = pulls.sum()
            rows.append(
                {
                    "member": name,
                    "share": float(slot_count / is_selected.size),
                    "accuracy": float(np.vdot(rewards, is_selected) / slot_count)
                    if slot_count
                    else np.nan,
                    "diversity": compute_diversity(pulls) if slot_count else np.nan,
                }
            )
        return rows

    @cached_property
    def phases(self) -> "pd.DataFrame":
        """Accuracy, diversity and rounds to recover, in each phase between `marks`."""
        import pandas as pd

        return pd.DataFrame(self.get_phase_rows()).astype({"rounds_to_recover": float})

    def get_phase_rows(self) -> list[dict[str, Any]]:
        rewards = self.rewards / self.slate_size if self.slate_size > 1 else self.rewards
        return compute_phase_metrics(self.actions, rewards, self.marks, self.n_arms)

    def summary(self) -> dict[str, Any]:
        """Return the run's identity and metrics as a flat dict; inapplicable metrics are None."""
        has_users = len(self.user_accuracies) > 0
        percentile_10, median = (
            np.percentile(self.user_accuracies, [10, 50]).tolist() if has_users else [None] * 2
        )
        return {
            "env": self.env,
            "agent": self.agent,
            "seed": self.seed,
            "simulated": self.simulated,
            "engine": self.engine,
            "rounds": len(self.actions),
            "accuracy": self.accuracy,
            "diversity": self.diversity,
            "regret": None if np.isnan(self.regret) else self.regret,
            "new_user_accuracy": self.new_user_accuracy,
            "user_accuracy_p10": percentile_10,
            "user_accuracy_median": median,
            "mean_rating": self.mean_rating,
            **self.recommendation_metrics,
            "diversity_target": self.diversity_target,
            **{f"{name}_target": target for name, target in self.metric_targets.items()},
            "target_status": self.target_status,
            **summarize_recovery(self.get_phase_rows() if self.marks else []),
            **{f"{name}_accuracy": value for name, value in self.segment_accuracies.items()},
            **self.references,
            **self.custom_metrics,
            "notes": "; ".join(self.notes) or None,
            "omitted_metrics": self.format_omitted_metrics(),
        }

    def format_omitted_metrics(self) -> str | None:
        """Return "metric[, metric]: reason; metric: reason", or None if none was omitted."""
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"metric_targets": {}, "custom_metrics": {}} | state)  # of older pickles

    __eq__ = object.__eq__
    __hash__ = object.__hash__
