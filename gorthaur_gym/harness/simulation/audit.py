"""Detection of the changes that wrappers or a subclass make between agent and `TableEnv`."""

import copy
from array import array
from enum import Enum
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.wrappers import is_passive, iterate_wrappers
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.stream import Stream
from gorthaur_gym.envs.table import TableEnv

_MAX_PROBE_ROUNDS = 5000
_PROBE_ROUNDS_PER_ARM = 50


class Change(Enum):
    """A difference that invalidates metrics. The value is the reason in `omitted_metrics`."""

    STEPS = "a wrapper or subclass skips, repeats or restarts rounds"
    REWARD_SOURCE = (
        "a wrapper or subclass returns rewards that are not a function of the round's reward"
    )
    REWARDS = "a wrapper or subclass changes the rewards"
    ACTIONS = "a wrapper or subclass changes the actions"
    UNMASKING = "a wrapper or subclass removes the environment's action mask"
    UNVERIFIED = "the wrappers or subclass could not be copied and tested on rarely selected arms"
    OBSERVATIONS = "a wrapper or subclass changes the observations"


class AuditWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """The outermost wrapper for one episode. It compares each round with the base `TableEnv`.

    Attributes:
        table_actions: The arm that the base environment received in each round.
        masks: Each round's bit-packed mask, or None where the wrappers left it unchanged.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.table: TableEnv = env.unwrapped  # type: ignore[assignment]
        self.stream: Stream | None = None
        self.table_actions = array("i")
        self.masks: list[bytes | None] = []
        self._changes: set[Change] = set()
        self._distinct_masks: dict[bytes, bytes] = {}
        self._has_masks = False
        self._action_pairs: set[tuple[int, int]] = set()  # (chosen, received)
        self._returned_rewards: dict[tuple[int, float], float] = {}  # by arm and table reward
        self._full_mask = np.ones(self.table.dataset.n_arms, bool)
        self._was_available = ~self._full_mask
        if env.action_space != self.table.action_space:
            self._changes.add(Change.ACTIONS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        previous_stream = getattr(self.table, "stream", None)
        context, info = self.env.reset(seed=seed, options=options)
        if getattr(self.table, "stream", None) is not previous_stream:
            self.stream = self.table.stream
        if self._check_synchronized(0):
            self._compare_observation(context, info)
        return context, info

    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        context, reward, terminated, truncated, info = self.env.step(action)
        if self._check_synchronized(len(self.table_actions) + 1):
            self._compare_feedback(action, float(reward))
            if not (terminated or truncated):
                self._compare_observation(context, info)
        return context, reward, terminated, truncated, info

    def find_changes(self) -> set[Change]:
        """Return the changes detected so far. Permuted arms and added masks invalidate nothing."""
        if not self._is_remapped:
            return set(self._changes)
        chosen, received = map(set, zip(*self._action_pairs, strict=True))
        is_permutation = len(chosen) == len(received) == len(self._action_pairs) == self._arm_count
        return self._changes | (
            {Change.ACTIONS} if self._has_masks or not is_permutation else set()
        )

    def probe_untested_arms(self, seed: int) -> None:
        """Pull the arms that did not yield both 0 and 1, in a copy of the environment.

        The reference metrics depend on all arms, and a wrapper may change the rewards of only some.
        """
        if self.stream is None or self._changes - {Change.OBSERVATIONS}:
            return
        outcome_counts = np.bincount(
            [arm for arm, _ in self._returned_rewards], minlength=self._arm_count
        )
        is_untested = self._was_available & (outcome_counts < 2)
        if not is_untested.any():
            return
        if self._is_remapped:  # any action may lead to an untested arm
            is_untested = self._full_mask
        try:
            probe = AuditWrapper(copy_for_evaluation(self.env, self.stream.scenario))
            probe._run_random_policy(is_untested, seed, len(self.table_actions))
        except Exception:  # raised by the user's code, after a run that succeeded
            self._changes.add(Change.UNVERIFIED)
            return
        if probe._changes & {Change.STEPS, Change.UNMASKING}:
            self._changes.add(Change.UNVERIFIED)
        self._changes |= probe._changes & {Change.REWARDS}
        self._action_pairs |= probe._action_pairs

    @property
    def has_added_masks(self) -> bool:
        return bool(self._distinct_masks)

    def apply_masks(self, table_masks: NDArray[Any], start: int, count: int) -> NDArray[np.int8]:
        """Return the masks that the agent received in `count` rounds from `start`."""
        masks = np.broadcast_to(table_masks, (count, self._arm_count)).copy()
        for mask, packed in zip(masks, self.masks[start : start + count], strict=True):
            if packed is not None:
                mask[:] = np.unpackbits(np.frombuffer(packed, np.uint8), count=self._arm_count)
        return masks

    @property
    def _is_remapped(self) -> bool:
        return any(chosen != received for chosen, received in self._action_pairs)

    @property
    def _arm_count(self) -> int:
        return len(self._full_mask)

    def _run_random_policy(
        self, is_preferred: NDArray[np.bool_], seed: int, max_rounds: int
    ) -> None:
        rng = np.random.default_rng(seed)
        _, info = self.reset(seed=seed)
        round_count = _PROBE_ROUNDS_PER_ARM * int(is_preferred.sum())
        for _ in range(min(round_count, max_rounds, _MAX_PROBE_ROUNDS)):
            mask = self._normalize_mask(info.get("action_mask"))
            arms = np.flatnonzero(mask & is_preferred if (mask & is_preferred).any() else mask)
            _, _, terminated, truncated, info = self.step(int(arms[rng.integers(len(arms))]))
            if terminated or truncated:
                break

    def _check_synchronized(self, round_index: int) -> bool:
        """Return whether the base environment is at `round_index` and never lost sync."""
        if Change.STEPS not in self._changes and self.stream and self.table.stream is self.stream:
            self._snapshot = self.table.get_snapshot()
            if self._snapshot.round_index == round_index:
                return True
        self._changes.add(Change.STEPS)
        return False

    def _compare_feedback(self, action: int, reward: float) -> None:
        arm, table_reward = self._snapshot.last_action, self._snapshot.last_reward
        assert arm is not None
        self.table_actions.append(arm)
        self._action_pairs.add((action, arm))
        if reward != table_reward:
            self._changes.add(Change.REWARDS)
        if self._returned_rewards.setdefault((arm, table_reward), reward) != reward:
            self._changes.add(Change.REWARD_SOURCE)  # such as a delayed reward of another user
        if not self._table_mask[arm]:
            self._changes.add(Change.UNMASKING)

    def _compare_observation(self, context: Any, info: dict[str, Any]) -> None:
        assert self.stream is not None
        scenario, snapshot = self.stream.scenario, self._snapshot
        user_id = scenario.dataset.user_ids[snapshot.row] if scenario.expose_user_id else None
        if not (np.array_equal(context, snapshot.context) and info.get("user_id") == user_id):
            self._changes.add(Change.OBSERVATIONS)
        mask = self._normalize_mask(info.get("action_mask"))
        self._table_mask = table_mask = self._normalize_mask(self._snapshot.mask)
        self._has_masks |= not (mask is table_mask is self._full_mask)
        packed = None
        if mask.shape == table_mask.shape:  # otherwise the action space differs
            self._was_available |= mask
            if mask is not table_mask and (mask != table_mask).any():
                if (mask > table_mask).any():
                    self._changes.add(Change.UNMASKING)
                packed = np.packbits(mask).tobytes()
                packed = self._distinct_masks.setdefault(packed, packed)
        self.masks.append(packed)

    def _normalize_mask(self, mask: Any) -> NDArray[np.bool_]:
        return self._full_mask if mask is None else np.asarray(mask, bool)


def copy_for_evaluation(env: gym.Env[Any, Any], scenario: Scenario) -> gym.Env[Any, Any]:
    """Return a deep copy that runs `scenario`, without step limits, monitors and recorders."""
    memo: dict[int, Any] = {}
    env_copy = table = copy.deepcopy(env.unwrapped, memo)
    for wrapper in reversed(list(iterate_wrappers(env))):
        # An outer wrapper may read the `info["episode"]` of RecordEpisodeStatistics.
        if is_passive(wrapper) and not isinstance(wrapper, gym.wrappers.RecordEpisodeStatistics):
            memo[id(wrapper)] = env_copy
        else:
            env_copy = copy.deepcopy(wrapper, memo)
    table.scenario = scenario  # type: ignore[attr-defined]
    return env_copy
