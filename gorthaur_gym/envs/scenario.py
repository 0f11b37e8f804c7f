"""The specification of a run, apart from its seed: a dataset, drifts and a horizon."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.fields import Flag, IntegerRange, OneOf, Probability, validate_fields
from gorthaur_gym.core.validation import check_number
from gorthaur_gym.core.warm_start import WarmStartData
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.datasets.event_log import EventLog
from gorthaur_gym.datasets.matrices import is_sparse
from gorthaur_gym.envs.drifts.base import Drift
from gorthaur_gym.envs.protocol import Protocol
from gorthaur_gym.envs.release_mask import ReleaseMask
from gorthaur_gym.envs.user_split import (
    Part,
    UserRanking,
    count_held_out_users,
    cut_rewards,
    split_warm_start,
)
from gorthaur_gym.envs.visits import Visits, get_visits
from gorthaur_gym.envs.world import World

MAX_HORIZON = 500_000_000
ARRIVAL_ORDERS = ("sample", "shuffle", "time", "visits")


@dataclass(frozen=True, eq=False)
class Scenario:
    """A run as a sequence of stationary phases, each with one `World`.

    Attributes:
        horizon: The number of rounds. It is capped at the length of `arrival_rows`.
        excluded_rows: A mask of the rows that are never sampled.
        evaluation_rows: Rows to present once each, in order, instead of sampling. They have the
            dataset's original contexts and the last phase's rewards and action masks. The harness
            evaluates held-out users this way.
        expose_user_id: Whether agents receive the id of each row's user.
        arrival_order: "sample" draws rows with replacement. "shuffle" and "time" present each row
            at most once, in a random order or by timestamp. "visits" replays the dataset's events.
        protocol: Repeats, slates, episodes, fatigue and the warm start.
        omitted_rows: A mask of the rows of users who neither arrive nor are held out.
        holdout_candidates: A mask of the rows of the only users whom a run may hold out.
        end_time: The timestamp after which ratings are unknown. With the two masks above, it
            separates tuning from its evaluation.
    """

    dataset: Dataset
    horizon: Annotated[int, IntegerRange(1, MAX_HORIZON)]
    drifts: tuple[Drift, ...] = ()
    reward_noise: Probability = 0.0
    excluded_rows: NDArray[np.bool_] | None = None
    evaluation_rows: NDArray[np.intp] | None = None
    expose_user_id: Flag = False
    arrival_order: Annotated[str, OneOf(ARRIVAL_ORDERS)] = "sample"
    protocol: Protocol = field(default_factory=Protocol)
    omitted_rows: NDArray[np.bool_] | None = None
    holdout_candidates: NDArray[np.bool_] | None = None
    end_time: float = np.inf

    def __post_init__(self) -> None:
        validate_fields(self)
        vars(self)["horizon"] = int(self.horizon)  # a NumPy integer can overflow
        for drift in self.drifts:
            if not isinstance(drift, Drift):
                raise TypeError(f"drifts must contain instances of Drift, not {drift!r}")
            for time in drift.changes():
                check_number(f"each time in {type(drift).__name__}.changes()", time, 0, 1)
        self.protocol.check_dataset(self.dataset)
        self._check_visit_options()
        if self.arrival_rows is not None:
            round_limit = len(self.arrival_rows) * int(self.protocol.episode_length or 1)
            vars(self)["horizon"] = min(self.horizon, round_limit)
        self.protocol.check_record_size(self.horizon)

    def _check_visit_options(self) -> None:
        protocol = self.protocol
        if not self.has_visits and (
            protocol.visit_gap is not None or not protocol.organic_feedback
        ):
            raise ValueError("visit_gap and organic_feedback require arrival_order='visits'")
        conflicts = {
            "drifts": self.drifts,
            "episode_length": protocol.episode_length,
            "holdout": self.excluded_rows is not None or self.evaluation_rows is not None,
        }
        if self.has_visits and (name := next(filter(conflicts.get, conflicts), None)):
            raise ValueError(
                f"arrival_order='visits' cannot be combined with {name}, because the log "
                "determines who arrives and what they do"
            )

    @property
    def has_visits(self) -> bool:
        return self.arrival_order == "visits"

    @property
    def visits(self) -> Visits:
        return get_visits(self.dataset, self.protocol)

    @property
    def arrival_dataset(self) -> Dataset:
        """The dataset that the rows of the rounds index: with visits, it has a row for each."""
        return self.visits.world.dataset if self.has_visits else self.dataset

    @property
    def is_interactive(self) -> bool:
        """Whether rounds need a `Session`."""
        return self.has_visits or self.protocol.is_interactive

    @property
    def masks_shown_arms(self) -> bool:
        """Whether a recommendation masks its arm in the user's later rounds."""
        return not (self.protocol.allow_repeats or self.has_visits)

    @property
    def reports_events(self) -> bool:
        return self.has_visits and self.protocol.organic_feedback

    @property
    def has_user_split(self) -> bool:
        return self.omitted_rows is not None or self.holdout_candidates is not None

    def rank_users(self) -> UserRanking:
        return UserRanking(self.dataset, is_chronological=self.arrival_order == "time")

    def hold_out_users(self, fraction: float, rng: np.random.Generator) -> Self:
        """Return a copy in which a random `fraction` of the arriving users is held out."""
        users = self.dataset.user_indices
        # With visits, the copy raises the error for a holdout.
        if self.has_visits:
            return replace(self, excluded_rows=np.zeros(len(users), bool))
        is_absent = replace(self, excluded_rows=None)._absent_rows
        candidates = np.unique(users if is_absent is None else users[~is_absent])
        held_out_count = count_held_out_users(fraction, len(candidates))
        if self.holdout_candidates is not None:
            candidates = np.unique(users[self.holdout_candidates])
            if held_out_count > len(candidates):
                raise ValueError(
                    f"holdout={fraction} needs {held_out_count:,} users, but only "
                    f"{len(candidates):,} were kept out of tuning"
                )
        is_held_out = np.isin(users, candidates[rng.permutation(len(candidates)) < held_out_count])
        return replace(
            self, excluded_rows=is_held_out if is_absent is None else is_held_out & ~is_absent
        )

    def _split_warm_start(self) -> tuple[Part, Part]:
        protocol = self.protocol
        return split_warm_start(self.rank_users(), protocol.warm_start_fraction, protocol.split)

    @cached_property
    def _absent_rows(self) -> NDArray[np.bool_] | None:
        """A mask of the rows that are held out or outside the split, or None if there are none."""
        masks = [mask for mask in (self.excluded_rows, self.omitted_rows) if mask is not None]
        if (fixed_split := self.dataset.fixed_split) is not None:
            masks.append(fixed_split.row_splits != self.protocol.split)
        elif self.protocol.warm_start_fraction:
            masks.append(~self._split_warm_start()[0].rows)
        return np.logical_or.reduce(masks) if masks else None

    def build_warm_start_data(self) -> WarmStartData | None:
        dataset, protocol = self.dataset, self.protocol
        if not protocol.warm_start_fraction or protocol.split == "train":
            return None
        if self.has_visits:
            return self._summarize_events(self.visits.warm_start)
        if dataset.fixed_split is not None:
            log = dataset.fixed_split.warm_start
            event_count = round(protocol.warm_start_fraction * len(log.rows))
            return self._summarize_events(log.select(slice(event_count)))
        users = self._split_warm_start()[1]
        rows, (rewards, masks) = np.flatnonzero(users.rows), cut_rewards(dataset, users.end_time)
        contexts = dataset.contexts[rows]
        if protocol.fatigue:  # with the category counts of an empty window
            padding = (0, 0), (0, dataset.arm_categories.shape[1])
            contexts = np.pad(contexts.astype(np.float32), padding)
        masks = None if masks is None else masks[rows]
        rewards = rewards[rows] if masks is None else rewards[rows] * masks
        user_ids = [dataset.user_ids[row] for row in rows] if self.expose_user_id else None
        return WarmStartData(
            contexts, rewards.tocsr() if is_sparse(rewards) else rewards, masks, user_ids
        )

    def _summarize_events(self, log: EventLog) -> WarmStartData | None:
        """Return the warm start of `log`, which is in time order, for the rows that it has."""
        if not len(log.rows):
            return None
        dataset, rows = self.dataset, np.unique(log.rows)
        shape, masks = dataset.rewards.shape, None
        if dataset.offered is not None:  # an absent pair is then unknown, and not a refusal
            masks = replace(log, rewards=np.ones(len(log.rows))).build_reward_table(shape)[rows]
        return WarmStartData(
            dataset.contexts[rows],
            log.build_reward_table(shape)[rows],
            None if masks is None else masks.astype(np.int8),
            [dataset.user_ids[row] for row in rows] if self.expose_user_id else None,
            log.build_events(dataset.user_ids, dataset.user_hashes),
        )

    @cached_property
    def arrival_rows(self) -> NDArray[np.intp] | None:
        """The rows that can arrive once, sorted by timestamp for "time"; None for "sample"."""
        if self.arrival_order == "sample":
            return None
        if self.has_visits:
            return np.arange(self.arrival_dataset.n_rows)
        if self.arrival_order == "time" and self.dataset.timestamps is None:
            raise ValueError(
                f"arrival_order='time' requires timestamps, but dataset {self.dataset.name!r} "
                "has none; name the column with the importer's timestamp option or --timestamp"
            )
        can_arrive = self._mask_unreleased(self._build_base_world()).find_nonempty_rows()
        if self._absent_rows is not None:
            can_arrive = can_arrive & ~self._absent_rows
        if not len(rows := np.flatnonzero(can_arrive)):
            raise ValueError(
                f"with arrival_order={self.arrival_order!r}, no row can arrive: each is held out "
                "or precedes the arm_timestamps of its arms"
            )
        if self.arrival_order == "time":
            return self.dataset.rows_by_time[can_arrive[self.dataset.rows_by_time]]
        return rows

    def validate_drifts(self) -> None:
        """Raise before a run, not during it, if a drift mismatches the dataset or arrival order."""
        for start in self.phase_starts[: 1 if self.arrival_rows is None else None]:
            self.get_phase(start)

    @property
    def round_count(self) -> int:
        if self.evaluation_rows is None:
            return self.horizon
        return len(self.evaluation_rows) * (self.protocol.episode_length or 1)

    @cached_property
    def phase_starts(self) -> list[int]:
        """The first round of each phase."""
        return list(self._time_by_start)

    @property
    def marks(self) -> list[int]:
        """The rounds of the change points that reports show."""
        rounds = self._index_by_round(time for drift in self.drifts for time in drift.marks())
        return [start for start in rounds if start > 0]

    def get_phase(self, round_index: int) -> tuple[World, int]:
        """Return the state at `round_index`, and the exclusive end of its phase."""
        phase = bisect_right(self.phase_starts, round_index) - 1
        stop = (
            self.phase_starts[phase + 1] if phase + 1 < len(self.phase_starts) else self.round_count
        )
        return self._build_world(self.phase_starts[phase], stop), stop

    @cached_property
    def _time_by_start(self) -> dict[int, float]:
        change_points = (time for drift in self.drifts for time in drift.changes())
        times = self._index_by_round([0.0, *change_points])
        return times if self.evaluation_rows is None else {0: max(times.values())}

    def _index_by_round(self, times: Iterable[float]) -> dict[int, float]:
        """Map each round before the horizon to the latest of `times` that rounds to it."""
        time_by_round = {round(time * self.horizon): time for time in sorted(times)}
        return {start: time for start, time in time_by_round.items() if start < self.horizon}

    def _build_world(self, start: int, stop: int) -> World:
        if self.has_visits:
            return replace(self.visits.world, noise=self.reward_noise)
        time = self._time_by_start[start]
        world = self._mask_unreleased(self._apply_drifts(time))
        is_nonempty = world.find_nonempty_rows()
        if self.evaluation_rows is not None:
            world = world.but(contexts=self.dataset.contexts, weights=is_nonempty)
        elif (rows := self.arrival_rows) is not None:
            if self.arrival_order == "time" and not self.protocol.is_interactive:
                rows = rows[start:stop]
            if not self.protocol.is_interactive and len(empty_rows := rows[~is_nonempty[rows]]):
                raise ValueError(
                    f"arrival_order={self.arrival_order!r} cannot be combined with drifts that "
                    f"mask all arms of a row (row {empty_rows[0]} at {time:.0%} of the horizon); "
                    "use arrival_order='sample'"
                )
            world = world.but(weights=np.bincount(rows, minlength=self.dataset.n_rows))
        elif self._absent_rows is not None:
            world = world.but(weights=world.weights * (is_nonempty & ~self._absent_rows))
        elif not is_nonempty.all():
            world = world.but(weights=world.weights * is_nonempty)
        if not world.weights.any():
            raise ValueError(
                f"at {time:.0%} of the horizon, no row has a positive weight and an available arm"
            )
        return world

    def _build_base_world(self) -> World:
        """Return the tables before any drift, without the ratings of a later split's time."""
        world, end_time = World.from_dataset(self.dataset, self.reward_noise), self.end_time
        if self.protocol.split != "test" and self.dataset.fixed_split is None:
            end_time = self._split_warm_start()[0].end_time
        if end_time == np.inf:
            return world
        rewards, masks = cut_rewards(self.dataset, end_time)
        return world.but(rewards=rewards, offered=masks)

    def _apply_drifts(self, time: float) -> World:
        world = self._build_base_world()
        for drift in self.drifts:
            world = drift.apply(world, time)
            if not isinstance(world, World):
                raise TypeError(f"{type(drift).__name__}.apply must return a World")
            if self.arrival_rows is not None and (world.weights != 1).any():
                raise ValueError(
                    f"arrival_order={self.arrival_order!r} cannot be combined with drifts that "
                    f"reweight rows ({type(drift).__name__}); use arrival_order='sample'"
                )
        return world

    def _mask_unreleased(self, world: World) -> World:
        dataset = self.dataset
        if self.arrival_order != "time" or dataset.arm_timestamps is None:
            return world
        masks = ReleaseMask(world.offered, dataset.timestamps, dataset.arm_timestamps)
        return replace(world, offered=masks)
