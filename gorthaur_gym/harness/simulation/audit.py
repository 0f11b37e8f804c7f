"""Detection of the changes that wrappers or a subclass make between agent and `TableEnv`."""

import copy
from array import array
from dataclasses import replace
from enum import Enum
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.wrappers import is_passive, iterate_wrappers
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.source import RoundSource
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.simulation.loops import run_python_loop
from gorthaur_gym.harness.simulation.trajectory import Feedback, get_slot_rewards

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
    """The outermost wrapper for one run. It compares each round with the base `TableEnv`.

    Attributes:
        table_actions: The arm that the base environment received in each slot.
        masks: Each round's bit-packed mask, or None where the wrappers left it unchanged.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.table: TableEnv = env.unwrapped  # type: ignore[assignment]
        self.source: RoundSource | None = None
        self._round_count = 0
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
            # The slots of a slate cannot be matched with an action of another shape.
            self._changes.add(Change.STEPS if self.table.slate_size > 1 else Change.ACTIONS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        previous_source = self.table.source
        context, info = self.env.reset(seed=seed, options=options)
        if not self._round_count and self.table.source is not previous_source:
            self.source = self.table.source
        # A later `reset` that starts a new run is harmless, unless a `step` follows.
        is_same_run = not self._round_count or self.table.source is self.source
        if is_same_run and self._check_synchronized():
            self._compare_observation(context, info)
        return context, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        context, reward, terminated, truncated, info = self.env.step(action)
        self._round_count += 1
        if self._check_synchronized():
            if self.table.slate_size > 1:
                self._compare_feedback(action.tolist(), get_slot_rewards(float(reward), info))
            else:
                self._compare_feedback([action], [float(reward)])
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

    def probe_untested_arms(self, problem: Problem, seed: int) -> None:
        """Pull the arms that did not yield both 0 and 1, in a copy of the environment.

        The reference metrics depend on all arms, and a wrapper may change the rewards of only some.
        """
        if self.source is None or self._changes - {Change.OBSERVATIONS}:
            return
        outcome_counts = np.bincount(
            [arm for arm, _ in self._returned_rewards], minlength=self._arm_count
        )
        is_untested = self._was_available & (outcome_counts < 2)
        if not is_untested.any():
            return
        if self._is_remapped:  # any action may lead to an untested arm
            is_untested = self._full_mask
        round_count = _PROBE_ROUNDS_PER_ARM * int(is_untested.sum())
        problem = replace(problem, horizon=min(round_count, self._round_count, _MAX_PROBE_ROUNDS))
        rng = np.random.default_rng(seed)
        try:
            probe = AuditWrapper(copy_for_evaluation(self.env, self.source.scenario))
            run_python_loop(probe, _Prober(is_untested, rng), problem, seed, Feedback(0, 0, rng))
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

    def apply_masks(self, table_masks: NDArray[Any], rounds: NDArray[np.intp]) -> NDArray[np.int8]:
        """Return the masks that the agent received in the consecutive `rounds`."""
        masks = np.broadcast_to(table_masks, (len(rounds), self._arm_count)).copy()
        for mask, packed in zip(masks, self.masks[rounds[0] : rounds[-1] + 1], strict=True):
            if packed is not None:
                mask[:] = np.unpackbits(np.frombuffer(packed, np.uint8), count=self._arm_count)
        return masks

    @property
    def _is_remapped(self) -> bool:
        return any(chosen != received for chosen, received in self._action_pairs)

    @property
    def _arm_count(self) -> int:
        return len(self._full_mask)

    def _check_synchronized(self) -> bool:
        """Return whether the base environment is at this wrapper's round, and always was."""
        if Change.STEPS not in self._changes and self.source and self.table.source is self.source:
            self._snapshot = self.table.get_snapshot()
            if self._snapshot.round_index == self._round_count:
                return True
        self._changes.add(Change.STEPS)
        return False

    def _compare_feedback(self, actions: list[int], rewards: list[float]) -> None:
        slots = zip(actions, rewards, self._snapshot.last_slate, strict=True)
        for action, reward, (arm, table_reward) in slots:
            self.table_actions.append(arm)
            self._action_pairs.add((action, arm))
            if reward != table_reward:
                self._changes.add(Change.REWARDS)
            if self._returned_rewards.setdefault((arm, table_reward), reward) != reward:
                self._changes.add(Change.REWARD_SOURCE)  # such as a delayed reward of another user
            if not self._table_mask[arm]:
                self._changes.add(Change.UNMASKING)

    def _compare_observation(self, context: Any, info: dict[str, Any]) -> None:
        assert self.source is not None
        scenario, snapshot = self.source.scenario, self._snapshot
        user_id = snapshot.world.dataset.user_ids[snapshot.row] if scenario.expose_user_id else None
        if not (np.array_equal(context, snapshot.observation) and info.get("user_id") == user_id):
            self._changes.add(Change.OBSERVATIONS)
        mask = self._normalize_mask(info.get("action_mask"))
        self._table_mask = table_mask = self._normalize_mask(self._snapshot.mask)
        if not (self._has_masks or mask is table_mask is self._full_mask):
            self._has_masks = not (mask.all() and table_mask.all())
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


class _Prober:
    """Plays a random available arm, and prefers those in `is_preferred`."""

    def __init__(self, is_preferred: NDArray[np.bool_], rng: np.random.Generator) -> None:
        self._is_preferred, self._rng = is_preferred, rng

    def act(self, context: Any, mask: Any = None) -> int:
        is_available = np.ones_like(self._is_preferred) if mask is None else np.asarray(mask, bool)
        is_eligible = is_available & self._is_preferred
        arms = np.flatnonzero(is_eligible if is_eligible.any() else is_available)
        return int(arms[self._rng.integers(len(arms))])

    def observe(self, context: Any, action: int, reward: float) -> None:
        pass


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
