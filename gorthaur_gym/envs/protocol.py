"""The options that define how users interact with an agent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.fields import Flag, IntegerRange, OneOf, Probability, validate_fields
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.core.wrappers import limit_horizon
from gorthaur_gym.datasets.dataset import Dataset

CLICK_MODELS = ("independent", "cascade", "position")
SPLITS = ("test", "validation", "train")
_VALIDATION_FRACTION = 0.2  # of the warm-start users
_SPLIT_SEED = 0
_BYTES_PER_SLOT = 40  # in the record of a `Session`


@dataclass(frozen=True)
class Fatigue:
    """A user leaves after an item with a category that is frequent among the previous items.

    Attributes:
        window: The number of previous items of the episode that count.
        max_repeats: The highest count of a category in the window that the user tolerates.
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
        case Mapping() if spec.keys() <= {field.name for field in fields(Fatigue)}:
            return Fatigue(**spec)
    raise ValueError(f"fatigue must be a Fatigue or WINDOW,MAX_REPEATS, as in 4,1, not {spec!r}")


@dataclass(frozen=True)
class Protocol:
    """The environment options of the same names."""

    allow_repeats: Flag = True
    slate_size: Annotated[int, IntegerRange(1, 1000)] = 1
    click_model: Annotated[str, OneOf(CLICK_MODELS)] = "independent"
    episode_length: Annotated[int | None, IntegerRange(1, 10**9, optional=True)] = None
    fatigue: Fatigue | None = None
    warm_start_fraction: Probability = 0.0
    split: Annotated[str, OneOf(SPLITS)] = "test"

    def __post_init__(self) -> None:
        validate_fields(self)
        vars(self)["fatigue"] = make_fatigue(self.fatigue)
        # A NumPy integer can overflow.
        vars(self)["slate_size"] = int(self.slate_size)
        vars(self)["episode_length"] = self.episode_length and int(self.episode_length)
        if self.fatigue and not self.episode_length:
            raise ValueError("fatigue requires episode_length, because it ends a user's episode")
        if self.split != "test" and not self.warm_start_fraction:
            raise ValueError(f"split={self.split!r} requires a positive warm_start_fraction")

    @property
    def is_interactive(self) -> bool:
        """Whether rounds need a `Session`, instead of blocks that are sampled in advance."""
        return not self.allow_repeats or self.slate_size > 1 or self.episode_length is not None

    @property
    def primary_metric(self) -> str:
        """The metric that tuning and rankings use by default."""
        # Where users can leave, a policy that ends episodes early can have a high accuracy.
        return "episode_return" if self.fatigue else "accuracy"

    def limit_episode_length(self, step_limit: int | None) -> Self:
        """Return a copy in which an `episode_length` is at most `step_limit`."""
        length = self.episode_length and limit_horizon(self.episode_length, step_limit)
        return replace(self, episode_length=length)

    def check_record_size(self, round_count: int) -> None:
        if self.is_interactive:
            description = f"the record of {round_count:,} rounds with slate_size={self.slate_size}"
            check_size(description, round_count * self.slate_size * _BYTES_PER_SLOT)

    def check_dataset(self, dataset: Dataset) -> None:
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
        """Return each slot's probability of being examined, unless a cascade has stopped."""
        slots = np.arange(self.slate_size)
        return 1 / np.log2(slots + 2) if self.click_model == "position" else np.ones(len(slots))

    def split_rows(self, dataset: Dataset) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return masks of the rows that arrive and of the warm-start rows, for any run's seed."""
        user_count = dataset.user_indices.max() + 1
        warm_count = round(self.warm_start_fraction * user_count)
        train_count = warm_count - max(round(_VALIDATION_FRACTION * warm_count), 1)
        if not (self.split == "validation") < warm_count < user_count:
            raise ValueError(
                f"warm_start_fraction={self.warm_start_fraction} selects {warm_count:,} of the "
                f"{user_count:,} users, which leaves an empty part with split={self.split!r}"
            )
        ranks = rank_users(dataset)
        is_warm = ranks < warm_count
        if self.split == "validation":
            return is_warm & (ranks >= train_count), ranks < train_count
        # In the training split, warm-start data would reveal the arriving users' rewards.
        return (is_warm, np.zeros_like(is_warm)) if self.split == "train" else (~is_warm, is_warm)


def rank_users(dataset: Dataset) -> NDArray[np.intp]:
    """Return the rank of each row's user in a random order that depends on the dataset alone."""
    users = dataset.user_indices
    return np.random.default_rng(_SPLIT_SEED).permutation(users.max() + 1)[users]


PROTOCOL_OPTIONS = tuple(field.name for field in fields(Protocol))
