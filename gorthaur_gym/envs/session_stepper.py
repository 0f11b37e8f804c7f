"""Gymnasium's `reset` and `step` over a `Session`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import as_arm
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.session_kernels import HAS_MASKED_ACTION, IS_TERMINATED, STEP
from gorthaur_gym.envs.snapshot import Snapshot
from gorthaur_gym.envs.visit_session import make_session

type Observation = tuple[NDArray[Any], dict[str, Any]]


class SessionStepper:
    """After a step, the next round is already prepared, which reveals the end of an episode."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.session = make_session(scenario, seed)
        self._reports_events = scenario.reports_events
        self._has_episodes = scenario.protocol.episode_length is not None
        self._next_row = self._row = self.session.prepare_first_round()
        self.mask = self.session.state.mask.copy()
        self._step_count = 0
        self._is_episode_over = self._has_last_step = False

    @property
    def is_running(self) -> bool:
        return self._is_resumable and not self._is_episode_over

    @property
    def is_run_complete(self) -> bool:
        return self._next_row < 0

    @property
    def _is_resumable(self) -> bool:
        """False if the run is complete, or if the compiled loop has advanced the session."""
        return self._next_row >= 0 and self._step_count == self.session.round_index

    def observe(self) -> Observation:
        self._row, self.mask = self._next_row, self.session.state.mask.copy()
        return self.session.get_context(self._row), self._build_info()

    def start_next_episode(self) -> Observation | None:
        """Return the next user's first observation, or None if a new run must start."""
        if self._has_episodes and self.is_running:
            self._next_row = self.session.skip_user()
        if not (self._has_episodes and self._is_resumable):
            return None
        self._is_episode_over = self._has_last_step = False
        return self.observe()

    def step(self, action: Any) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        session = self.session
        reward = session.play_slate(self._validate_action(action))
        outcome: dict[str, Any] = {"masked_action": bool(session.get_counter(HAS_MASKED_ACTION))}
        if session.slate_size > 1:
            outcome["slot_rewards"] = session.get_last_slots("slot_rewards")
            outcome["examined"] = session.get_last_slots("examined")
        terminated = bool(session.get_counter(IS_TERMINATED))
        final_context, self.mask = session.get_context(self._row), session.state.mask.copy()

        self._next_row = session.prepare_round()
        self._step_count += 1  # not reached if building the next phase raises
        self._has_last_step, is_run_complete = True, self._next_row < 0
        is_new_user = self._has_episodes and session.get_counter(STEP) == 0
        self._is_episode_over = is_run_complete or is_new_user
        if self._is_episode_over:
            info = outcome | self._build_info() | {"run_complete": is_run_complete}
            return final_context, reward, terminated, not terminated, info
        context, info = self.observe()
        return context, reward, False, False, outcome | info

    def get_snapshot(self) -> Snapshot:
        return self.session.get_snapshot(self._row, self.mask, self._has_last_step)

    def _build_info(self) -> dict[str, Any]:
        info: dict[str, Any] = {"action_mask": self.mask.copy()}
        if self.session.scenario.expose_user_id:
            info["user_id"] = self.session.world.dataset.user_ids[self._row]
        if self._reports_events:
            info["events"] = self.session.get_events(self.session.round_index)
        return info

    def _validate_action(self, action: Any) -> list[int]:
        slate_size, arm_count = self.session.slate_size, self.session.scenario.dataset.n_arms
        if slate_size == 1:
            return [as_arm(action, arm_count)]
        if np.shape(action) != (slate_size,):
            raise ValueError(f"action must list slate_size={slate_size} arms, not {action!r}")
        return [as_arm(arm, arm_count) for arm in action]
