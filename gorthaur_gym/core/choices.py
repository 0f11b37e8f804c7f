"""Asking any agent for a slate from Python, and validating its arms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.agent import get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.user_ids import UserId
from gorthaur_gym.core.validation import as_arm, check_count

NO_ARM_MESSAGE = "no arm is available: every arm that is not masked is retired"
# An arm, the index of the member that chose it or -1, and the keywords for its `observe`.
type Slot = tuple[int, int, dict[str, Any]]


class InvalidArmError(ValueError):
    """An agent returned something other than an available arm."""


def validate_arm(agent: Any, action: Any, mask: Any, arm_count: int) -> int:
    """Return the `action` of `agent` as an `int`, unless it is out of range or masked."""
    if type(action) is not int or not 0 <= action < arm_count:
        try:
            action = as_arm(action, arm_count)
        except ValueError as error:
            raise InvalidArmError(f"{get_label(agent)} played an invalid arm ({error})") from None
    if mask is not None and not mask[action]:
        raise InvalidArmError(f"{get_label(agent)} played the masked arm {action}")
    return action


def check_slate_size(slate_size: int, available_count: int) -> None:
    if not available_count:
        raise ValueError(NO_ARM_MESSAGE)
    check_count("n (at most the count of available arms)", slate_size, 1, available_count)


def fill_slate(
    choose: Callable[[int, NDArray[np.int8]], int], slate_size: int, action_mask: ArrayLike
) -> list[int]:
    """Return the arms of `choose(slot_index, mask)`, where each mask lacks the earlier arms."""
    remaining = np.array(action_mask, np.int8)
    check_slate_size(slate_size, int(np.count_nonzero(remaining)))
    arms = []
    for slot_index in range(slate_size):
        arms.append(choose(slot_index, remaining.copy()))
        remaining[arms[-1]] = 0
    return arms


class SlateChooser:
    """Obtains slates of one size from an agent. A single action is a slate of one.

    With `needs_decisions`, an agent that has decisions receives each back with its reward. Slates
    always do that, so that an unexamined slot cannot claim a later reward.
    """

    def __init__(
        self, agent: Any, arm_count: int, slate_size: int = 1, needs_decisions: bool = False
    ) -> None:
        capabilities = get_capabilities(agent)
        self._agent, self._arm_count, self._slate_size = agent, arm_count, slate_size
        self._uses_user_id = capabilities.uses_user_id
        self._has_members = bool(capabilities.member_names)
        self._uses_decisions = capabilities.has_decisions and (needs_decisions or slate_size > 1)

    def choose(self, context: Any, mask: Any, user_id: UserId | None) -> list[Slot]:
        """Return the slots. Raise `InvalidArmError` for an arm that `mask` does not allow."""
        agent = self._agent
        keywords = {"user_id": user_id} if self._uses_user_id and user_id is not None else {}
        if self._uses_decisions:
            decisions = (
                agent.decide_slate(context, self._slate_size, mask, **keywords)
                if self._slate_size > 1
                else [agent.decide(context, mask, **keywords)]
            )
            return [
                (
                    validate_arm(agent, decision.action, mask, self._arm_count),
                    -1 if decision.member is None else decision.member,
                    keywords | {"decision": decision},
                )
                for decision in decisions
            ]
        if self._slate_size == 1:
            return [self._act(context, mask, keywords, mask)]
        return self._act_for_each_slot(context, mask, keywords)

    def _act_for_each_slot(self, context: Any, mask: Any, keywords: dict[str, Any]) -> list[Slot]:
        slots: list[Slot] = []

        def choose_arm(slot_index: int, remaining: NDArray[np.int8]) -> int:
            slots.append(self._act(np.array(context), remaining.copy(), keywords, remaining))
            return slots[-1][0]

        fill_slate(choose_arm, self._slate_size, np.ones(self._arm_count) if mask is None else mask)
        return slots

    def _act(self, context: Any, mask: Any, keywords: dict[str, Any], expected_mask: Any) -> Slot:
        agent = self._agent
        action = agent.act(context, mask, **keywords) if keywords else agent.act(context, mask)
        if mask is not None or type(action) is not int or not 0 <= action < self._arm_count:
            action = validate_arm(agent, action, expected_mask, self._arm_count)
        return action, agent.last_member if self._has_members else -1, keywords
