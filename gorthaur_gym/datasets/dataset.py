"""The contexts and reward probabilities from which an environment samples its rounds."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.events import Events
from gorthaur_gym.core.user_ids import UserId, hash_user_id
from gorthaur_gym.datasets.event_log import EventLog, FixedSplit
from gorthaur_gym.datasets.matrices import (
    Array,
    Matrix,
    as_binary_matrix,
    as_category_matrix,
    as_context_matrix,
    as_float_matrix,
    as_probability_matrix,
    as_timestamps,
    get_backing_arrays,
    get_context_type,
    make_read_only,
)
from gorthaur_gym.datasets.options import ImportOptions, InteractionOptions
from gorthaur_gym.encoding import CONSTANT_FEATURE
from gorthaur_gym.encoding.source_columns import SourceColumns

if TYPE_CHECKING:
    from gorthaur_gym.encoding.encoder import Encoder
    from gorthaur_gym.situations import Ontology
    from gorthaur_gym.tabular.reading import Source


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """An immutable set of n rows, each with d features and a reward probability for k arms.

    Args:
        contexts: An n×d matrix. None means one constant feature.
        context_type: "binary" or "real". Default: "binary" if all values are 0 or 1.
        rewards: An n×k matrix of reward probabilities, dense or SciPy-sparse.
        users: The user id of each row. Default: one user per row.
        offered: An n×k action mask, 1 where the arm is available. Default: all arms are.
        ratings: The n×k raw ratings. With `offered`, runs also report the mean rating.
        segments: Named boolean row masks, for which accuracy is reported separately.
        feature_names: The name of each feature. Default: `feature 0` and so on.
        arm_names: The name of each arm. Default: `arm 0` and so on.
        arm_ids: The item ids, if `arm_names` are titles.
        arm_features: A matrix with a row of numbers for each arm, which agents receive.
        arm_categories: A binary matrix with a row of categories for each arm.
        ontology: The concept trees that the features denote, which agents receive.
        category_names: The names of the columns of `arm_categories`. If an items table has several
            columns of tags or categories, they include the column: `genres=Action`.
        timestamps: The time of each row, as numbers or datetimes, for `arrival_order="time"`.
            Datetimes are stored as Unix seconds.
        tie_breakers: A number for each row, which orders the rows with equal `timestamps`, such as
            its position in the file. Default: the row index.
        arm_timestamps: The time from which each arm is available in that order.
        reward_timestamps: An n×k SciPy CSR array that stores, for each rated pair, the time of the
            last rating or event that its reward depends on. A stored 0 is a time.
        event_log: The ratings or events that `rewards` summarizes, for `arrival_order="visits"`.
        fixed_split: An earlier log as the warm start, and the rows of each split.
        encoder: The encoder that produced `contexts`, for encoding new rows.
        source_columns: The input of `encoder`, for a trained agent that has another encoder.
        name: The dataset's label in results.
        simulated: Whether the data is synthetic. All outputs then label it as simulated.

    Raises:
        ValueError: If a shape or a value is invalid.

    >>> Dataset([[1, 0], [0, 1]], [[1.0, 0.0, 0.5], [0.0, 1.0, 0.5]])
    Dataset('table': 2 rows, 2 features, 3 arms)
    """

    contexts: Array
    rewards: Matrix
    _: KW_ONLY
    context_type: str = ""
    users: Array = None
    offered: Matrix | None = None
    ratings: Matrix | None = None
    feature_names: Sequence[str] = ()
    arm_names: Sequence[str] = ()
    arm_ids: Sequence[str] = ()
    arm_features: Array = None
    arm_categories: Array = None
    category_names: Sequence[str] = ()
    timestamps: Array = None
    arm_timestamps: Array = None
    reward_timestamps: Matrix | None = None
    tie_breakers: NDArray[Any] | None = None
    event_log: EventLog | None = None
    fixed_split: FixedSplit | None = None
    ontology: "Ontology | None" = None
    segments: Mapping[str, Any] = field(default_factory=dict)
    encoder: "Encoder | None" = None
    source_columns: SourceColumns | None = None
    name: str = "table"
    simulated: bool = False

    def __post_init__(self) -> None:
        rewards = as_probability_matrix("rewards", self.rewards)
        row_count, arm_count = rewards.shape
        contexts = make_read_only(as_context_matrix(self.contexts, row_count, self.context_type))
        feature_names = self.feature_names
        if self.contexts is None and not len(feature_names):
            feature_names = [CONSTANT_FEATURE]
        validated: dict[str, Any] = {
            "contexts": contexts,
            "context_type": get_context_type(contexts),
            "rewards": rewards,
            "users": np.arange(row_count) if self.users is None else np.array(self.users),
            "feature_names": _as_names("feature", feature_names, contexts.shape[1]),
            "arm_names": _as_names("arm", self.arm_names, arm_count),
            "segments": {
                name: as_binary_matrix(f"segment {name!r}", mask, (row_count,)).view(bool)
                for name, mask in self.segments.items()
            },
        }
        if validated["users"].shape != (row_count,):
            raise ValueError(f"users must have one id for each of the {row_count:,} rows")
        if self.offered is not None:
            validated["offered"] = as_binary_matrix("offered", self.offered, rewards.shape)
            if len(empty_rows := np.flatnonzero(validated["offered"].sum(axis=1) == 0)):
                raise ValueError(f"offered has no available arm in row {empty_rows[0]}")
        for name in ("ratings", "reward_timestamps"):
            if (matrix := getattr(self, name)) is not None:
                validated[name] = as_float_matrix(name, matrix, rewards.shape)
        if self.arm_features is not None:
            validated["arm_features"] = as_float_matrix("arm_features", self.arm_features)
            if validated["arm_features"].shape[0] != arm_count:
                raise ValueError(f"arm_features must have a row for each of the {arm_count:,} arms")
        if self.arm_categories is not None:
            categories = as_category_matrix("arm_categories", self.arm_categories, arm_count)
            category_names = _as_names("category", self.category_names, categories.shape[1])
            validated |= {"arm_categories": categories, "category_names": category_names}
        elif len(self.category_names):
            raise ValueError("category_names requires arm_categories")
        counts = {"timestamps": row_count, "tie_breakers": row_count, "arm_timestamps": arm_count}
        for name, count in counts.items():
            if (timestamps := getattr(self, name)) is not None:
                validated[name] = as_timestamps(name, timestamps, count)
        if self.event_log is not None:
            self.event_log.check_shape("event_log", rewards.shape)
        if self.fixed_split is not None:
            self.fixed_split.warm_start.check_shape("fixed_split.warm_start", rewards.shape)
            if np.shape(self.fixed_split.row_splits) != (row_count,):
                raise ValueError(f"fixed_split.row_splits must have {row_count:,} entries")
        if self.encoder is not None and len(self.encoder.feature_names) != contexts.shape[1]:
            raise ValueError(f"{self.encoder} does not produce the {contexts.shape[1]:,} features")
        if self.ontology is not None and len(self.feature_names):
            validated["ontology"] = self.ontology.with_features(validated["feature_names"])
            if (is_critical := validated["ontology"].get_critical_mask(contexts)).any():
                validated["segments"].setdefault("critical", is_critical)
        vars(self).update(validated)

    @staticmethod
    def from_ratings(
        ratings: "Source",
        users: "Source | None" = None,
        items: "Source | None" = None,
        *,
        threshold: float | None = None,
        repeats: str = "error",
        rating: str = "rating",
        **options: object,
    ) -> "Dataset":
        """Import ratings, with one row per user and one arm per item that occurs in them.

        A duplicate pair with the same rating counts once, and `true` and `false` are 1 and 0.
        Other columns of `ratings` are ignored. The matrices are SciPy CSR arrays unless at least
        half of all pairs are rated.

        Args:
            ratings: A table file or a DataFrame, with one row per rating.
            users: A table with one row per user, whose other columns become the context.
            items: A table with one row per item. Its `title` or `name` column gives `arm_names`,
                its other columns `arm_features`, and its tags and categories `arm_categories`.
            threshold: The lowest rating with reward 1. If None, ratings are reward probabilities.
            repeats: For conflicting ratings of a (user, item) pair: "error", "first", "last",
                "mean", "max", or "sum", which needs a `threshold`. "first" and "last" follow the
                timestamps, or else a column named like `date`; file order breaks ties.
            rating: The column of ratings. Each listed pair has reward 1 if this is "", or if the
                table has only ids, times and `context_columns`.
            **options: `context_columns`, `unrated`, `timestamp`, `numeric_encoding` and the other
                attributes of `gorthaur_gym.datasets.options.InteractionOptions`.

        Returns:
            The dataset, with its rows and arms sorted by id.

        Raises:
            ValueError: For an empty id, an empty or non-numeric rating, a user listed twice with
                different values, or a `threshold` that no rating reaches.
        """
        from gorthaur_gym.datasets.ratings import import_ratings  # imports pandas

        settings = InteractionOptions(**options)  # type: ignore[arg-type]
        return Dataset(
            **import_ratings(ratings, users, items, rating, threshold, repeats, settings)
        )

    @staticmethod
    def from_events(
        events: "Source",
        event_rewards: Mapping[Any, float] | None = None,
        users: "Source | None" = None,
        items: "Source | None" = None,
        *,
        event: str = "event",
        **options: object,
    ) -> "Dataset":
        """Import an event log. The reward of a (user, item) pair is the maximum over its events.

        Args:
            events: A table with the columns `user`, `item`, `event` and optionally `timestamp`.
            event_rewards: The reward, from 0 to 1, of every event type in the log. Types match
                like categories. If one is missing, the error lists the types found.
            users: See `from_ratings`.
            items: See `from_ratings`.
            event: The column of event types. Without one, as for `rating` in `from_ratings`, each
                listed pair has reward 1.
            **options: See `from_ratings`.

        Returns:
            The dataset, with its rows and arms sorted by id.

        Raises:
            TypeError: If `event_rewards` is not a mapping.
            ValueError: For an empty id, an invalid time, or an event type without a reward.
        """
        from gorthaur_gym.datasets.events import import_events  # imports pandas

        settings = InteractionOptions(**options)  # type: ignore[arg-type]
        return Dataset(**import_events(events, event_rewards, users, items, event, settings))

    @staticmethod
    def from_labels(
        table: "Source", label: str = "label", *, user: str | None = None, **options: object
    ) -> "Dataset":
        """Import a classification table, with one arm per label and reward 1 for the true label.

        Labels are normalized like categories. To keep a label such as `N/A` as an arm, list the
        label column in `categorical`.

        Args:
            table: A table file or a DataFrame.
            label: The column of labels. The other columns become the context.
            user: The column of user ids, which is not used as a feature.
            **options: `numeric_encoding`, `ignore`, `timestamp` and the other attributes of
                `gorthaur_gym.datasets.options.ImportOptions`.

        Returns:
            The dataset, with its rows in the order of `table`.

        Raises:
            ValueError: For a missing label, a single label, or over 100 mostly unique labels.
        """
        from gorthaur_gym.datasets.labels import import_labels  # imports pandas

        return Dataset(**import_labels(table, label, user, ImportOptions(**options)))  # type: ignore[arg-type]

    @property
    def n_rows(self) -> int:
        """The number of rows, n."""
        return self.contexts.shape[0]

    @property
    def n_features(self) -> int:
        """The number of features, d."""
        return self.contexts.shape[1]

    @property
    def n_arms(self) -> int:
        """The number of arms, k."""
        return self.rewards.shape[1]

    @cached_property
    def user_indices(self) -> NDArray[np.intp]:
        """The zero-based user index of each row."""
        return make_read_only(np.unique(self.users, return_inverse=True)[1])

    @cached_property
    def rows_by_time(self) -> NDArray[np.intp]:
        """The row indices in the order of `timestamps`, which the dataset must have."""
        keys = [key for key in (self.tie_breakers, self.timestamps) if key is not None]
        return make_read_only(np.lexsort(keys))

    @cached_property
    def user_ids(self) -> list[UserId]:
        """The id of each row's user, as agents receive it."""
        return [user if type(user) is int else str(user) for user in self.users.tolist()]

    @cached_property
    def user_hashes(self) -> NDArray[np.int64]:
        """The `hash_user_id` of each row's user, for the compiled loop. @private"""
        return make_read_only(np.fromiter(map(hash_user_id, self.user_ids), np.int64))

    @cached_property
    def events(self) -> Events | None:
        """The ratings or events in time order, or None if they have no timestamps."""
        if self.event_log is None:
            return None
        return self.event_log.sort_by_time().build_events(self.user_ids, self.user_hashes)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the tables that can affect a run's metrics; `event_log` has its own."""
        digest = hashlib.sha256(
            repr((self.rewards.shape, [*self.segments], self.ontology)).encode()
        )
        matrices = [self.contexts, self.rewards, self.user_indices, *self.segments.values()]
        for matrix in (*matrices, self.offered, self.ratings, self.arm_features):
            digest.update(b"|")
            for array in [] if matrix is None else get_backing_arrays(matrix):
                digest.update(np.ascontiguousarray(array).data)
        # Absent fields add nothing, so that stored checksums remain valid.
        if self.context_type != "binary":
            digest.update(f"|{self.context_type}".encode())
        for name in ("arm_categories", "timestamps", "arm_timestamps"):
            if (array := getattr(self, name)) is not None:
                digest.update(f"|{name}|".encode() + array.tobytes())
        return digest.hexdigest()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # gym.make deep-copies its arguments

    def __repr__(self) -> str:
        shape = f"{self.n_rows:,} rows, {self.n_features:,} features, {self.n_arms:,} arms"
        return f"Dataset({self.name!r}: {shape}{', simulated' if self.simulated else ''})"


def _as_names(prefix: str, names: Sequence[str], count: int) -> tuple[str, ...]:
    """Return `count` names as strings; empty `names` gives defaults such as `arm 0`."""
    if len(names) not in (0, count):
        raise ValueError(f"{prefix}_names must have {count:,} names, not {len(names):,}")
    return tuple(map(str, names)) or tuple(f"{prefix} {index}" for index in range(count))
