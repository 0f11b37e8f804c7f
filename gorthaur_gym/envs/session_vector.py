"""The vector environment for an interactive protocol."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.envs.session import PhaseCache, Session
from gorthaur_gym.envs.session_kernels import (
    COUNTER_COUNT,
    HAS_MASKED_ACTION,
    IS_TERMINATED,
    ROUND,
    STEP,
)
from gorthaur_gym.envs.session_vector_kernels import compile_vector_kernels
from gorthaur_gym.envs.snapshot import Snapshot
from gorthaur_gym.envs.stream import sample_stream_seed
from gorthaur_gym.envs.table import RESET_NEEDED_MESSAGE
from gorthaur_gym.envs.vector_base import BaseVectorEnv, StepResult, check_reset_options
from gorthaur_gym.envs.visit_session import make_session


class SessionVectorEnv(BaseVectorEnv):
    """One `Session` per sub-environment.

    The `step` after a sub-environment's episode resets only that one: it ignores the action and
    returns reward 0.
    """

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        step_limit: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(num_envs, render_mode, **options)
        protocol, env_count = self.scenario.protocol, self.num_envs
        protocol.check_record_size(env_count * self.horizon)
        self._has_episodes = protocol.episode_length is not None
        self._step_limit = step_limit
        self._sessions: dict[int, Session] = {}
        self._phases: PhaseCache = {}  # shared, so that a drift's tables are stored once
        self._addresses: NDArray[np.int64] | None = None  # None after a session has moved
        self._is_running = False
        self._is_reset, self._is_episode_over = self._all_true.copy(), self._all_true.copy()
        self._is_run_complete = self._all_true.copy()
        # The current observations.
        category_count = self.dataset.arm_categories.shape[1] if protocol.fatigue else 0
        self._rows = np.zeros(env_count, np.int64)
        self._masks = np.zeros((env_count, self._arm_count), np.int8)
        self._category_counts = np.zeros((env_count, category_count), np.int64)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[NDArray[Any], dict[str, Any]]:
        """Start a run with the seed `seed + i` or `seed[i]`, or without one the next episode."""
        check_reset_options(options)
        self._seed_envs(seed)
        is_resumable, self._is_running = self._has_episodes and self._is_running, False
        for index, env_seed in enumerate(np.broadcast_to(np.array(seed, object), self.num_envs)):
            is_new_run = env_seed is not None or not is_resumable or self._is_run_complete[index]
            if not (is_new_run or self._is_episode_over[index]):
                is_new_run = self._sessions[index].skip_user() < 0
            if is_new_run:
                self._start_run(index)
        self._is_reset = self._all_true.copy()
        return self._observe()

    def step(self, actions: ArrayLike) -> StepResult:
        if not self._is_running:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)
        slates = np.ascontiguousarray(self._validate_actions(actions)).reshape(self.num_envs, -1)
        self._is_running = False  # remains False if building a phase raises
        self._is_reset = self._is_episode_over.copy()
        for index in np.flatnonzero(self._is_run_complete).tolist():
            self._start_run(index)
        counters = np.zeros((self.num_envs, COUNTER_COUNT), np.int64)
        slot_rewards, examined = np.zeros(slates.shape), np.zeros(slates.shape, bool)
        play_slates, _ = compile_vector_kernels()
        outputs = counters, slot_rewards, examined, self._masks, self._category_counts
        play_slates(self._get_addresses(), self._is_reset, slates, *outputs)
        contexts, info = self._observe(counters[:, ROUND])

        outcome = {"masked_action": counters[:, HAS_MASKED_ACTION] != 0}
        if slates.shape[1] > 1:
            outcome |= {"slot_rewards": slot_rewards, "examined": examined}
        _add_info(info, ~self._is_reset, outcome)
        _add_info(info, self._is_episode_over, {"run_complete": self._is_run_complete.copy()})
        terminated = counters[:, IS_TERMINATED] != 0
        truncated = self._is_episode_over & ~terminated
        if self._step_limit is not None:  # TimeLimit also truncates a step that terminates
            truncated |= counters[:, STEP] == self._step_limit
        return contexts, slot_rewards.sum(axis=1), terminated, truncated, info

    def action_masks(self) -> NDArray[np.int8]:
        """Return the `TableEnv.action_masks` of each sub-environment."""
        self._check_is_started()
        return np.tile(self._masks, self.scenario.protocol.slate_size)

    def _observe(self, round_indices: Any = ()) -> tuple[NDArray[Any], dict[str, Any]]:
        """Prepare the next rounds. A session whose `round_indices` entry ends its phase drifts."""
        sessions = self._sessions.values()
        has_drifts = len(self.scenario.phase_starts) > 1
        final_worlds = [session.world for session in sessions] if has_drifts else []
        if has_drifts:
            self._load_phases(round_indices)
        _, prepare_rounds = compile_vector_kernels()
        flags = self._is_reset, self._has_episodes, self._is_run_complete, self._is_episode_over
        observations = self._rows, self._masks, self._category_counts
        prepare_rounds(self._get_addresses(), *flags, *observations)
        contexts = self._sessions[0].world.contexts.take(self._rows, axis=0)
        for index, final_world in enumerate(final_worlds):
            world = final_world if self._is_episode_over[index] else self._sessions[index].world
            contexts[index] = world.contexts[self._rows[index]]
        if self.scenario.protocol.fatigue:
            contexts = np.concatenate([contexts, self._category_counts], axis=1, dtype=np.float32)
        values: dict[str, Any] = {"action_mask": self._masks.copy()}
        if self._user_ids is not None:
            values["user_id"] = self._user_ids[self._rows]
        if self.scenario.reports_events:
            batches = (session.get_events(session.round_index) for session in sessions)
            values["events"] = np.fromiter(batches, object)
        info: dict[str, Any] = {}
        _add_info(info, self._all_true, values)
        self._is_running = True
        self._record_frames(self._is_reset)
        return contexts, info

    def _start_run(self, index: int) -> None:
        seed = sample_stream_seed(self._generators_and_seeds[index][0])
        self._sessions[index] = make_session(self.scenario, seed, self._phases)
        self._addresses = None
        self._sessions[index].prepare_first_round()

    def _load_phases(self, round_indices: Any) -> None:
        for index, round_index in enumerate(np.asarray(round_indices).tolist()):
            if round_index == self._sessions[index].phase_stop:
                self._sessions[index].load_phase()
                self._addresses = None
        if self._addresses is None:
            stops = {session.phase_stop for session in self._sessions.values()}
            for start in [start for start, (_, stop) in self._phases.items() if stop not in stops]:
                del self._phases[start]

    def _get_addresses(self) -> NDArray[np.int64]:
        if self._addresses is None:
            self._addresses = np.array([session.address for session in self._sessions.values()])
        return self._addresses

    def _get_snapshots(self) -> Iterator[Snapshot]:
        self._check_is_started()
        for index, session in self._sessions.items():
            has_last_step = not self._is_reset[index]
            yield session.get_snapshot(self._rows[index], self._masks[index], has_last_step)

    def _check_is_started(self) -> None:
        if not self._sessions:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_addresses": None}


def _add_info(info: dict[str, Any], has_values: NDArray[np.bool_], values: dict[str, Any]) -> None:
    """Add `values` as `SyncVectorEnv` does: with a mask `_key`, and only if that is non-empty."""
    if has_values.any():
        info |= values | {f"_{key}": has_values.copy() for key in values}
