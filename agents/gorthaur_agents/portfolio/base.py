"""The Python interface that all portfolios share."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gorthaur_agents.bandits.exp3 import EXP3
from gorthaur_agents.bandits.thompson import ThompsonSampling
from gorthaur_agents.bandits.ucb1 import UCB1
from gorthaur_agents.core.ensemble import Ensemble
from gorthaur_agents.core.propensities import PropensityBuffer
from gorthaur_agents.linear.lints import LinTS
from gorthaur_agents.linear.linucb import LinUCB
from gorthaur_agents.linear.sw_linucb import SWLinUCB
from gorthaur_agents.portfolio.selector import (
    Selector,
    get_forced_arm,
    get_warmup_member,
    receives_feedback,
)
from gorthaur_agents.portfolio.slots import forward_slot_index
from gorthaur_gym.compiled.pending_decisions import get_ring_index
from gorthaur_gym.compiled.program import allocate_handles
from gorthaur_gym.compiled.round import MEMBER, Context, Floats, Ints
from gorthaur_gym.compiled.runtime import ACTIVE_ARMS
from gorthaur_gym.core.agent import Agent
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.choices import validate_arm
from gorthaur_gym.core.default_methods import has_default_methods
from gorthaur_gym.core.fields import Flag, IntegerRange
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.user_ids import hash_user_id


def make_default_members() -> list[Agent]:
    return [UCB1(), ThompsonSampling(), EXP3(), LinUCB(), SWLinUCB(), LinTS()]


@dataclass(eq=False)
class Portfolio(Ensemble):
    """Each round one member is sampled and chooses the arm. Subclasses define the distribution.

    Args:
        members: Agents or their names. Default: UCB1, Thompson sampling, EXP3, LinUCB, SW-LinUCB
            and LinTS.
        share_rewards: Whether every member learns from every round, and not only from its own.
        warmup: The number of rounds that each member plays in turn, before any is sampled.
        try_each_arm: Whether a member's first selections play the arms 0, 1, 2... in order.
    """

    members: Sequence[Any] = field(default_factory=make_default_members)
    _: KW_ONLY
    share_rewards: Flag = True
    warmup: Annotated[int, IntegerRange(0, 10**9)] = 20
    try_each_arm: Flag = False

    def _create_selector(self, rng: Generator) -> Selector:
        """Return the field `selector` of a subclass's state. @private"""
        member_count = len(self.members)
        learns_from_others = [get_capabilities(m).learns_from_others for m in self.members]
        return Selector(
            rng,
            allocate_handles(member_count),
            probabilities=np.full(member_count, 1 / member_count),
            share_rewards=bool(self.share_rewards),
            learns_from_others=np.array(learns_from_others),
            warmup=int(self.warmup),
            try_each_arm=bool(self.try_each_arm),
            selection_counts=np.zeros(member_count, np.int64),
            round_count=np.zeros(1, np.int64),
            propensities=PropensityBuffer.create(member_count),
            has_called_choose=np.zeros(1, bool),
        )

    @property
    def last_member(self) -> int:
        """After `act`, the member that chose; after `observe`, the one credited, or -1."""
        return int(self.runtime.buffers.decision_info[MEMBER])

    @property
    @synchronized
    def member_probabilities(self) -> Floats:
        """Each member's probability of playing the next round."""
        if (member := get_warmup_member(self.state.selector)) >= 0:
            return np.eye(1, len(self.members), member)[0]
        return self.state.selector.probabilities.copy()

    def _cancel(self) -> bool:
        is_cancelled = super()._cancel()
        if is_cancelled and self.state.selector.has_called_choose[0]:
            index = self.state.selector.propensities.choices[
                get_ring_index(self.runtime.last_decision_id)
            ]
            if (
                index in self._python_member_indices
                and self._member_capabilities[index].can_withdraw
            ):
                self.members[index].withdraw()
        return is_cancelled

    def _score(self, context: Any, user_id: Any) -> Floats:
        """Return the scores of the member with the highest selection probability."""
        leader = int(self.state.selector.probabilities.argmax())
        if leader not in self._python_member_indices:
            return super()._score(context, user_id)
        if not self._member_capabilities[leader].has_scores:
            raise NotImplementedError(f"the member {self.member_names[leader]} has no scores")
        context, keywords = (
            self.runtime.as_context(context),
            self._make_user_keywords(leader, user_id),
        )
        return np.asarray(self.members[leader].scores(context, **keywords), dtype=float)

    def _compute_probabilities(self, context: Any, mask: Any, user_id: Any) -> Floats:
        """Return the members' probabilities, weighted by their selection probabilities."""
        selector, arm_count = self.state.selector, self.runtime.n_arms
        context = self.runtime.as_context(context)
        mask = self.runtime.as_mask(mask)
        total = np.zeros(arm_count)
        for index, weight in enumerate(self.member_probabilities):
            if (
                arm := get_forced_arm(selector, index, selector.selection_counts[index], mask)
            ) >= 0:
                total[arm] += weight
            elif weight > 0:
                if not self._member_capabilities[index].has_probabilities:
                    raise NotImplementedError(
                        f"the member {self.member_names[index]} has no probabilities for its act"
                    )
                member, keywords = self.members[index], self._make_user_keywords(index, user_id)
                # A compiled member chooses with this agent's slot index, and a Python one without.
                runtime = None if index in self._python_member_indices else member.runtime
                with forward_slot_index(self.runtime, runtime):
                    total += weight * np.asarray(member.probabilities(context, mask, **keywords))
        return total

    def _computes_probability_in_python(self) -> bool:
        selector = self.state.selector
        if self.try_each_arm or get_warmup_member(selector) >= 0:
            return True
        pairs = zip(self._member_capabilities, selector.probabilities.tolist(), strict=True)
        has_closed_forms = all(member.has_probabilities or not weight for member, weight in pairs)
        return has_closed_forms or not has_default_methods(self, "probabilities")

    def _has_closed_form(self) -> bool:
        return True  # depending on the members that can be selected

    def _get_member_handles(self, state: Any) -> Ints:
        return state.selector.handles

    def _receives_all_feedback(self, state: Any, index: int) -> bool:
        return state.selector.share_rewards and state.selector.learns_from_others[index]

    def _get_feedback_recipients(self) -> list[int]:
        selector, chooser = self.state.selector, self.last_member
        return [i for i in self._python_member_indices if receives_feedback(selector, i, chooser)]

    def _act_in_python(self, context: ArrayLike, mask: ArrayLike | None, user_id: Any) -> int:
        runtime = self.runtime
        context = np.asarray(context, runtime.context_dtype)  # `act` has validated it and the mask
        action = self._call_member_act(self.last_member, context, mask, user_id)
        runtime.entry_points.open_decision(runtime.address, context, hash_user_id(user_id), action)
        return action

    def _call_member_act(self, index: int, context: Context, mask: Any, user_id: Any) -> int:
        runtime, keywords = self.runtime, self._make_user_keywords(index, user_id)
        if mask is not None or runtime.buffers.arm_counts[ACTIVE_ARMS] < runtime.n_arms:
            mask = runtime.as_mask(mask)
        self.state.selector.has_called_choose[0] = True
        try:
            mask_copy = None if mask is None else mask.copy()
            action = self.members[index].act(context.copy(), mask_copy, **keywords)
            return validate_arm(self.members[index], action, mask, runtime.n_arms)
        except Exception as error:
            raise self._make_member_error(index, error, runtime.last_decision_id) from error
