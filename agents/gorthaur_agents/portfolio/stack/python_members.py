"""A stack's calls to its members that are not compiled, which surround those of its kernels."""

from functools import cached_property
from typing import Any

import numpy as np

from gorthaur_agents.core.picking import TIE_TOLERANCE
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_agents.portfolio.stack import kernels
from gorthaur_gym.compiled.pending_decisions import get_ring_index
from gorthaur_gym.compiled.program import CHOOSE, BoundKernels
from gorthaur_gym.compiled.round import Context, Floats
from gorthaur_gym.core.user_ids import hash_user_id
from gorthaur_gym.core.validation import as_arm


class PythonMemberCalls(Portfolio):
    """Writes the inputs of `Stack` for the Python members.

    A member is polled, which means that its `act` is called, if it votes, if it learns only from
    its own choices, or if the stack follows its exploration.
    """

    @cached_property
    def _score_cache(self) -> dict[Any, Floats]:
        """The members' scores for the current slate, until the next feedback."""
        return {}

    @cached_property
    def _agreeing_members(self) -> list[int]:
        """The polled members that chose the arm of the last decision."""
        return []

    def _bind_kernels(self, state: Any) -> BoundKernels:
        vars(self).pop("_score_cache", None)
        vars(self).pop("_agreeing_members", None)
        return super()._bind_kernels(state)

    def _query(self, operation: int, context: Any, mask: Any, user_id: Any) -> int:
        if not self._python_member_indices:
            return super()._query(operation, context, mask, user_id)
        runtime, stack = self.runtime, self.state.stack
        context, choices = runtime.as_context(context), {}
        hash_user_id(user_id)  # validates it
        if runtime.buffers.slot_index[0] == 0:
            self._score_cache.clear()
        scored_indices = self._python_member_indices
        if operation == CHOOSE:
            is_available = runtime.as_mask(mask) == 1
            choices = self._poll_members(context, mask, is_available, user_id)
            scored_indices = scored_indices if np.count_nonzero(is_available) > 1 else []
        stack.python_scores[:], regression = 0, stack.regression
        for index in scored_indices:
            if not (factor := regression.weights[index] / regression.scales[index]):
                continue
            if not regression.traits.is_voter[index]:
                stack.python_scores[:] += factor * self._get_member_scores(index, context, user_id)
            elif index in choices:
                stack.python_scores[choices[index]] += factor
        action = super()._query(operation, context, mask, user_id)
        if operation == CHOOSE:
            self._record_polls(choices, action)
        return action

    def _poll_members(
        self, context: Context, mask: Any, is_available: Any, user_id: Any
    ) -> dict[int, int]:
        """Return the choice of each polled member, and write `python_action`."""
        selector, stack = self.state.selector, self.state.stack
        decision_id = self.runtime.last_decision_id
        leader, choices, stack.python_action[0] = kernels.get_next_member(selector), {}, -1
        for index in self._python_member_indices:
            explores = index == leader and kernels.follows_exploration(stack, index)
            needs_choices = (
                stack.regression.traits.is_voter[index] or not selector.learns_from_others[index]
            )
            if explores or (needs_choices and kernels.is_awake(stack, index, decision_id)):
                choices[index] = self._call_member_act(index, context, mask, user_id)
            if explores:
                scores = self._get_member_scores(index, context, user_id)
                is_best = scores[choices[index]] >= scores[is_available].max() - TIE_TOLERANCE
                if not is_best or stack.regression.weights[index] == 1:
                    stack.python_action[0] = choices[index]
        return choices

    def _record_polls(self, choices: dict[int, int], action: int) -> None:
        self._agreeing_members[:] = [index for index in choices if choices[index] == action]
        self._withdraw_members([index for index in choices if choices[index] != action])
        if len(poll_results := self.state.stack.poll_results):
            row = poll_results[get_ring_index(self.runtime.last_decision_id)]
            row[:] = kernels.NOT_POLLED
            for index, choice in choices.items():
                row[index] = kernels.AGREED if choice == action else kernels.DISAGREED

    def _withdraw_members(self, indices: list[int]) -> None:
        for index in indices:
            if self._member_capabilities[index].can_withdraw:
                self.members[index].withdraw()

    def _cancel(self) -> bool:
        if is_cancelled := super()._cancel():
            self._withdraw_members(self._agreeing_members)
        return is_cancelled

    def _learn(
        self, context: Any, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        if self._python_member_indices and len(self.members) > 1:
            stack, regression = self.state.stack, self.state.stack.regression
            context, arm = self.runtime.as_context(context), as_arm(action, self.runtime.n_arms)
            hash_user_id(user_id)  # validates it
            reward_count = regression.reward_count.item()
            for index in self._python_member_indices:
                if not stack.regression.traits.is_voter[index] and kernels.is_awake(
                    stack, index, reward_count
                ):
                    regression.inputs[index] = self._get_member_scores(index, context, user_id)[arm]
        self._score_cache.clear()
        return super()._learn(context, action, reward, decision_id, user_id)

    def _get_feedback_recipients(self) -> list[int]:
        is_recipient = self.state.stack.is_recipient
        return [index for index in self._python_member_indices if is_recipient[index]]

    def _get_member_scores(self, index: int, context: Context, user_id: Any) -> Floats:
        if (key := (index, context.tobytes(), user_id)) not in self._score_cache:
            keywords, arm_count = self._make_user_keywords(index, user_id), self.runtime.n_arms
            try:
                scores = np.array(self.members[index].scores(context.copy(), **keywords), float)
                if scores.shape != (arm_count,) or not np.isfinite(scores).all():
                    raise ValueError(f"scores must be {arm_count} finite numbers, not {scores}")
            except Exception as error:
                round_index = self.runtime.last_decision_id
                raise self._make_member_error(index, error, round_index) from error
            self._score_cache[key] = scores
        return self._score_cache[key]
