"""The decisions and the arms that the targets cover.

An arm counts from its first offer. Until a horizon, and while no arm is added or retired, the
targets cover the whole run. Otherwise the window is moving: decisions are discounted exponentially,
and an arm stops counting when it is retired or has been masked for `_AVAILABILITY_TIMEOUT` rounds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Bits, Floats, Ints
from gorthaur_gym.core.agent import Problem

# A memory of m decisions has the sampling variance of 2m equally weighted ones.
_DECISIONS_PER_MEMORY = 2
_MIN_MEMORY = 2500
_GINI_MEMORY_PER_ARM = 5  # with less, the index mostly measures the rounding of the counts
_AVAILABILITY_TIMEOUT = 500
# A round that offers a smaller fraction of the arms counts as a part of a round, so that arms do
# not time out between the appearances that a short candidate list gives them.
_FULL_ROUND_FRACTION = 0.04


class Window(NamedTuple):
    horizon: int  # in decisions, or 0
    min_memory: float
    max_memory: float
    memory_per_arm: float
    is_moving: NDArray[np.bool_]
    is_counted: Bits
    first_decisions: Floats  # by arm: the count of decisions before the one that added it
    arm_count: Ints  # cache: of the counted arms
    clock: Floats  # in rounds, since the window began to move
    offer_times: Floats  # by arm: `clock` at its last offer

    @classmethod
    def create(cls, problem: Problem, size: int | None, diversity: float, has_gini: bool) -> Window:
        """Return a window of `size` decisions, or by default of as many as the targets need."""
        min_memory, memory_per_arm = _MIN_MEMORY, _GINI_MEMORY_PER_ARM if has_gini else 1
        max_memory = float(memory_per_arm * problem.n_arms)
        if size is not None:
            min_memory = max_memory = size / _DECISIONS_PER_MEMORY  # type: ignore[assignment]
        elif diversity < 1 and not has_gini:  # the target needs about 1 / (1 − diversity)² arms
            max_memory = min(max_memory, 2 / (1 - diversity) ** 2)
        return cls(
            problem.decision_count or 0,
            float(min_memory),
            float(max(min_memory, max_memory)),
            float(memory_per_arm),
            is_moving=np.array([problem.horizon is None]),
            is_counted=np.zeros(problem.n_arms, np.int8),
            first_decisions=np.full(problem.n_arms, -1.0),
            arm_count=np.zeros(1, np.int64),
            clock=np.zeros(1),
            offer_times=np.zeros(problem.n_arms),
        )

    def get_parameters(self) -> Parameters:
        return {
            "is_moving": self.is_moving,
            "is_counted": Bounded(self.is_counted, 0, 1),
            "first_decisions": self.first_decisions,
            "clock": self.clock,
            "offer_times": self.offer_times,
        }

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        self.arm_count[0] = self.is_counted.sum()


@kernel
def count_offered_arms(window: Window, mask: Bits, decision_count: float) -> None:
    """Add the arms of `mask` to a window that does not move."""
    is_counted = window.is_counted
    for arm in range(len(mask)):
        if mask[arm] > is_counted[arm]:
            is_counted[arm], window.first_decisions[arm] = 1, decision_count
            window.arm_count[0] += 1


@kernel
def undo_offered_arms(window: Window, decision_count: float) -> None:
    """Revert `count_offered_arms` for this `decision_count`."""
    for arm in range(len(window.is_counted)):
        if window.first_decisions[arm] == decision_count and window.is_counted[arm]:
            window.is_counted[arm] = 0
            window.arm_count[0] -= 1


@kernel
def compute_memory(window: Window) -> float:
    """Return the time constant of the discount, in decisions."""
    memory = window.memory_per_arm * window.arm_count[0]
    return min(max(memory, window.min_memory), window.max_memory)


@kernel
def record_offers(window: Window, mask: Bits) -> bool:
    """Advance the clock by a round with `mask`. Return whether an arm must enter or leave."""
    offered_count = change_count = 0
    for arm in range(len(mask)):
        offered_count += mask[arm]
    if offered_count > 1:  # a single arm was chosen by the caller, and says nothing of the others
        full_count = _FULL_ROUND_FRACTION * max(window.arm_count[0], 1)
        window.clock[0] += min(offered_count / full_count, 1.0)
    clock, offer_times, is_counted = window.clock[0], window.offer_times, window.is_counted
    for arm in range(len(mask)):
        offer_time = clock if mask[arm] else offer_times[arm]
        offer_times[arm] = offer_time
        has_timed_out = clock - offer_time > _AVAILABILITY_TIMEOUT
        change_count += (is_counted[arm] < mask[arm]) | (has_timed_out & (is_counted[arm] != 0))
    return change_count > 0


@kernel
def update_counted_arms(window: Window, mask: Bits, pull_counts: Floats) -> None:
    """Remove the arms that have timed out, and add the new ones of `mask`.

    A new arm starts with the lowest count of the others, so it is owed nothing for the past.
    """
    min_count = np.inf
    for arm in range(len(mask)):
        if window.clock[0] - window.offer_times[arm] > _AVAILABILITY_TIMEOUT:
            window.is_counted[arm], pull_counts[arm] = 0, 0.0
        elif window.is_counted[arm]:
            min_count = min(min_count, pull_counts[arm])
    window.arm_count[0] = 0
    for arm in range(len(mask)):
        if mask[arm] and not window.is_counted[arm]:
            window.is_counted[arm], pull_counts[arm] = 1, min_count if min_count < np.inf else 0.0
        window.arm_count[0] += window.is_counted[arm]
