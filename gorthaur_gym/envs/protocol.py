"""The options that define how users interact with an agent."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.fields import Flag, IntegerRange, OneOf, Probability, validate_fields
from gorthaur_gym.core.validation import check_number, check_size
from gorthaur_gym.core.wrappers import limit_horizon
from gorthaur_gym.datasets.dataset import Dataset

CLICK_MODELS = ("independent", "cascade", "position")
SPLITS = ("test", "validation", "train")
_BYTES_PER_SLOT = 40  # in the record of a `Session`


@dataclass(frozen=True)
class Fatigue:
    """A user leaves after an item with a category that is frequent among the previous items.

    Args:
        window: The number of previous items of the episode that count.
        max_repeats: The highest count of a category in the window that the user tolerates.

    Raises:
        ValueError: If a value is not an integer in its range, which ends at 10,000.
    """

    window: Annotated[int, IntegerRange(1, 10_000)] = 4
    max_repeats: Annotated[int, IntegerRange(0, 10_000)] = 1

    def __post_init__(self) -> None:
        validate_fields(self)


def make_fatigue(spec: Any) -> Fatigue | None:
    """Return the `Fatigue` of an instance, "4,1", [4, 1] or a table of its fields."""
    match spec:
        case None | Fatigue():
            return spec
        case str() if numbers := re.fullmatch(r" *(\d+) *, *(\d+) *", spec):
            return Fatigue(*map(int, numbers.groups()))
        case [window, max_repeats]:
            return Fatigue(window, max_repeats)
        case Mapping() if spec.keys() <= {each.name for each in fields(Fatigue)}:
            return Fatigue(**spec)
    raise ValueError(f"fatigue must be a Fatigue or WINDOW,MAX_REPEATS, as in 4,1, not {spec!r}")


@dataclass(frozen=True)
class Protocol:
    """The options that define how users interact with an agent.

    Each is a keyword of `gym.make`, a key in a grid file and an option of the command line.

    Args:
        allow_repeats: If False, an item is masked for a user who was shown it earlier in the run.
        slate_size: The number of distinct items in each round, at most 1,000.
        click_model: Which slots of a slate a user examines: "independent", "cascade" or "position".
        episode_length: The maximum number of consecutive rounds of a user; None for no episodes.
        fatigue: The rule by which users leave an episode early.
        warm_start_fraction: The share of the users whose rewards agents receive in advance; with
            `arrival_order="visits"`, the earliest share of the events.
        split: Who arrives, given a warm start: "test", "validation" or "train".
        visit_gap: With `arrival_order="visits"`, the longest gap between two events of a visit: a
            `timedelta` or seconds, by default 30 minutes. If the timestamps are neither dates nor
            epoch times, it is in their unit, and by default 0.
        organic_feedback: With `arrival_order="visits"`, whether `info["events"]` has all users'
            events since the previous round.

    Raises:
        ValueError: If a value is invalid, or needs an option that is not set.
    """

    allow_repeats: Flag = field(
        default=True,
        metadata={
            "help": "Whether a user may be shown an item again.",
            "flags": ["--allow-repeats/--no-repeats"],
        },
    )
    slate_size: Annotated[int, IntegerRange(1, 1000)] = field(
        default=1, metadata={"help": "Number of distinct items per round."}
    )
    click_model: Annotated[str, OneOf(CLICK_MODELS)] = field(
        default="independent",
        metadata={"help": "How users examine a slate: independent, cascade or position."},
    )
    episode_length: Annotated[int | None, IntegerRange(1, 10**9, optional=True)] = field(
        default=None, metadata={"help": "Maximum number of consecutive rounds of a user."}
    )
    fatigue: Fatigue | None = field(
        default=None,
        metadata={"help": "WINDOW,MAX_REPEATS, as in 4,1: users leave when a category repeats."},
    )
    warm_start_fraction: Probability = field(
        default=0.0, metadata={"help": "Fraction of the users or events in the warm start."}
    )
    split: Annotated[str, OneOf(SPLITS)] = field(
        default="test",
        metadata={"help": "Users who arrive, given a warm start: test, validation or train."},
    )
    visit_gap: float | None = field(
        default=None, metadata={"help": "Longest gap within a visit, in seconds. Default: 1800."}
    )
    organic_feedback: Flag = field(
        default=True,
        metadata={
            "help": "Whether agents receive all users' events between visits.",
            "flags": ["--organic-feedback/--no-organic-feedback"],
        },
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        vars(self)["fatigue"] = make_fatigue(self.fatigue)
        # A NumPy integer can overflow.
        vars(self)["slate_size"] = int(self.slate_size)
        vars(self)["episode_length"] = self.episode_length and int(self.episode_length)
        if isinstance(self.visit_gap, timedelta):
            vars(self)["visit_gap"] = self.visit_gap.total_seconds()
        if self.visit_gap is not None:
            check_number("visit_gap", self.visit_gap, 0, math.inf)
        if self.fatigue and not self.episode_length:
            raise ValueError("fatigue requires episode_length, because it ends a user's episode")
        if self.split != "test" and not self.warm_start_fraction:
            raise ValueError(f"split={self.split!r} requires a positive warm_start_fraction")

    @property
    def is_interactive(self) -> bool:
        """Whether rounds need a `Session`, instead of blocks that are sampled in advance."""
        return not self.allow_repeats or self.slate_size > 1 or self.episode_length is not None

    @property
    def is_cascade(self) -> bool:
        return self.click_model == "cascade" and self.slate_size > 1

    @property
    def reveals_rows(self) -> bool:
        """Whether the optimal policy is conditional on the dataset row, not on the observation."""
        # Masks and an episode's feedback reveal the user; a cascade is not linear in group means.
        return not self.allow_repeats or (self.episode_length or 1) > 1 or self.is_cascade

    @property
    def primary_metric(self) -> str:
        """The metric that tuning and rankings use by default."""
        # Where users can leave, a policy that ends episodes early can have a high accuracy.
        return "episode_return" if self.fatigue else "accuracy"

    def limit_episode_length(self, step_limit: int | None) -> Self:
        """Return a copy in which an `episode_length` is at most `step_limit`. @private"""
        length = self.episode_length and limit_horizon(self.episode_length, step_limit)
        return replace(self, episode_length=length)

    def check_record_size(self, round_count: int) -> None:
        """Raise ValueError if the record of a run would be too large. @private"""
        if self.is_interactive:
            description = f"the record of {round_count:,} rounds with slate_size={self.slate_size}"
            check_size(description, round_count * self.slate_size * _BYTES_PER_SLOT)

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise ValueError if `dataset` lacks what the options need. @private"""
        if self.slate_size > dataset.n_arms:
            raise ValueError(
                f"slate_size={self.slate_size} exceeds the {dataset.n_arms:,} arms of the dataset"
            )
        masks = dataset.offered if self.slate_size > 1 else None
        if masks is not None and self.slate_size > (count := masks.sum(axis=1).max()):
            raise ValueError(
                f"slate_size={self.slate_size} exceeds the available arms of every row "
                f"(at most {count:,})"
            )
        if self.fatigue and dataset.arm_categories is None:
            raise ValueError(f"fatigue requires arm_categories, but {dataset.name!r} has none")

    def compute_examination_probabilities(self) -> NDArray[np.float64]:
        """Return each slot's probability of being examined before a cascade stops. @private"""
        slots = np.arange(self.slate_size)
        return 1 / np.log2(slots + 2) if self.click_model == "position" else np.ones(len(slots))

    def compute_clicks(self, slot_values: NDArray[Any]) -> Any:
        """Return slates' expected click counts, from each slot's probability. @private"""
        if self.slate_size == 1:
            return slot_values[..., 0]
        if self.is_cascade:
            return 1 - (1 - slot_values).prod(axis=-1)
        return slot_values @ self.compute_examination_probabilities()


PROTOCOL_OPTIONS = tuple(option.name for option in fields(Protocol))
