"""The division of a dataset's events into a warm start and visits, for `arrival_order="visits"`."""

from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.events import Events
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.event_log import EventLog
from gorthaur_gym.envs.protocol import Protocol
from gorthaur_gym.envs.release_mask import ReleaseMask
from gorthaur_gym.envs.user_split import VALIDATION_FRACTION
from gorthaur_gym.envs.world import World

DEFAULT_VISIT_GAP_SECONDS = 1800
_MAX_CACHED_PROTOCOLS = 4  # for each dataset
_visits_by_dataset: WeakKeyDictionary[Dataset, dict[Protocol, Visits]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class VisitMask(ReleaseMask):
    """A `ReleaseMask` with a row per visit, which also masks the user's own earlier arms.

    Those of visit i are `own_arms[own_starts[i] : own_stops[i]]`.
    """

    own_arms: NDArray[np.int32]
    own_starts: NDArray[np.intp]
    own_stops: NDArray[np.intp]

    def __getitem__(self, key: Any) -> NDArray[np.int8]:
        masks = super().__getitem__(key)
        if isinstance(key, tuple):
            for index, (row, arm) in enumerate(zip(*key, strict=True)):
                masks[index] &= arm not in self._get_own_arms(row)
        else:
            for mask, row in zip(masks, key, strict=True):
                mask[self._get_own_arms(row)] = 0
        return masks

    def _get_own_arms(self, row: int) -> NDArray[np.int32]:
        return self.own_arms[self.own_starts[row] : self.own_stops[row]]


@dataclass(frozen=True, eq=False)
class Visits:
    """The rounds of a history.

    Attributes:
        world: Has a row for each round, in time order, with reward 1 for its relevant arms.
        warm_start: The events of the warm start.
        events: All events in time order.
        event_bounds: The events from entry i to entry i + 1 precede round i.
        is_new_arm: Whether each arm has no event in the warm start.
    """

    world: World
    warm_start: EventLog
    events: Events
    event_bounds: NDArray[np.intp]
    is_new_arm: NDArray[np.bool_]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # immutable, and as large as the dataset


def get_visits(dataset: Dataset, protocol: Protocol) -> Visits:
    """Return the rounds of `dataset`. They are cached, because each run has its own scenario."""
    cache = _visits_by_dataset.setdefault(dataset, {})
    if (visits := cache.get(protocol)) is None:
        if len(cache) >= _MAX_CACHED_PROTOCOLS:
            cache.clear()
        visits = cache[protocol] = _build_visits(dataset, protocol)
    return visits


def _split_events(timestamps: NDArray[Any], protocol: Protocol) -> tuple[int, int]:
    """Return the range of the split's events. Events at the time of a cut all follow it."""

    def count_earliest(count: float) -> int:
        index = int(round(count, 6))  # 0.29 * 100 is below 29
        cut_time = timestamps[index] if index < len(timestamps) else np.inf
        return int(timestamps.searchsorted(cut_time))

    warm_count = count_earliest(protocol.warm_start_fraction * len(timestamps))
    train_count = count_earliest((1 - VALIDATION_FRACTION) * warm_count)
    return {
        "train": (0, train_count),
        "validation": (train_count, warm_count),
        "test": (warm_count, len(timestamps)),
    }[protocol.split]


def _resolve_gap(log: EventLog, visit_gap: float | None) -> float:
    """Return the gap in the unit of `log.timestamps`."""
    if log.units_per_second is None:
        return visit_gap or 0
    return (DEFAULT_VISIT_GAP_SECONDS if visit_gap is None else visit_gap) * log.units_per_second


def _build_visits(dataset: Dataset, protocol: Protocol) -> Visits:
    if dataset.event_log is None or dataset.events is None:
        raise ValueError(
            f"arrival_order='visits' requires ratings or events with timestamps, but dataset "
            f"{dataset.name!r} has none; name the column of times with the importer's timestamp "
            "option or --timestamp"
        )
    if dataset.offered is not None:
        raise ValueError(
            "arrival_order='visits' cannot be combined with action masks such as "
            "unrated='masked', which would reveal the items that a user rates later"
        )
    log, events = dataset.event_log.sort_by_time(), dataset.events
    warm_count, event_count = _split_events(log.timestamps, protocol)
    release_times = np.full(dataset.n_arms, np.inf)
    np.minimum.at(release_times, log.arms[:event_count], events.timestamps[:event_count])

    # From here on, events are sorted by user and then by time.
    users = dataset.user_indices[log.rows[:event_count]]
    order = users.argsort(kind="stable")
    users, by_user = users[order], log.select(order)
    starts_user = np.diff(users, prepend=-1) != 0
    gaps = np.diff(by_user.timestamps, prepend=0)
    starts_visit = starts_user | (gaps > _resolve_gap(log, protocol.visit_gap))
    visit_indices, starts = starts_visit.cumsum() - 1, np.flatnonzero(starts_visit)
    is_relevant, is_first_of_pair = by_user.rewards > 0, np.zeros(event_count, bool)
    if not protocol.allow_repeats:
        pairs = users * dataset.n_arms + by_user.arms
        _, first_events, pair_indices = np.unique(pairs, return_index=True, return_inverse=True)
        is_relevant &= visit_indices == visit_indices[first_events][pair_indices]
        is_first_of_pair[first_events] = True
    own_stops = (is_first_of_pair.cumsum() - is_first_of_pair)[starts]
    own_starts = np.maximum.accumulate(own_stops * starts_user[starts])

    start_times = events.timestamps[order[starts]]
    available_counts = np.sort(release_times).searchsorted(start_times) - (own_stops - own_starts)
    rounds = np.flatnonzero(
        (order[starts] >= warm_count)
        & (np.bincount(visit_indices, is_relevant, len(starts)) > 0)
        & (available_counts >= protocol.slate_size)
    )
    if not len(rounds):
        raise ValueError(
            f"dataset {dataset.name!r} has no visit after the warm start ({warm_count:,} of "
            f"{event_count:,} events, with split={protocol.split!r}) that has a relevant item and "
            f"slate_size={protocol.slate_size} available items; lower warm_start_fraction, "
            "visit_gap or slate_size, or check the timestamps"
        )
    rounds = rounds[order[starts[rounds]].argsort()]
    starts, start_times = starts[rounds], start_times[rounds]
    round_by_visit = np.full(len(own_stops), -1)
    round_by_visit[rounds] = np.arange(len(rounds))
    relevant = replace(by_user, rows=round_by_visit[visit_indices], rewards=is_relevant)
    round_dataset = _build_round_dataset(
        dataset,
        by_user.rows[starts],
        relevant.select(is_relevant & (relevant.rows >= 0)),
        start_times,
        starts_user[starts],
    )
    masks = VisitMask(
        None,
        np.nextafter(start_times, -np.inf),  # an arm needs a strictly earlier event
        release_times,
        by_user.arms[is_first_of_pair].astype(np.int32),
        own_starts[rounds],
        own_stops[rounds],
    )
    return Visits(
        replace(World.from_dataset(round_dataset), offered=masks),
        log.select(np.arange(warm_count)),
        events,
        np.r_[warm_count, events.timestamps.searchsorted(start_times)],
        np.bincount(log.arms[:warm_count], minlength=dataset.n_arms) == 0,
    )


def _build_round_dataset(
    dataset: Dataset,
    rows: NDArray[Any],
    relevant: EventLog,
    start_times: NDArray[np.float64],
    is_first_visit: NDArray[np.bool_],
) -> Dataset:
    """Return a dataset with a row per round, which has the context of its entry in `rows`."""
    shared_fields = "context_type", "feature_names", "arm_names", "arm_ids", "arm_categories"
    segments = {name: mask[rows] for name, mask in dataset.segments.items()}
    return Dataset(
        dataset.contexts[rows],
        relevant.build_reward_table((len(rows), dataset.n_arms)),
        users=dataset.users[rows],
        timestamps=start_times,
        segments=segments | {"first_visit": is_first_visit, "return_visit": ~is_first_visit},
        category_names=dataset.category_names,
        name=dataset.name,
        simulated=dataset.simulated,
        **{name: getattr(dataset, name) for name in shared_fields},
    )
