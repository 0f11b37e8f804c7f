"""The state and the kernels of Gorthaur-Target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.picking import write_greedy_probabilities
from gorthaur_agents.core.propensities import get_propensity
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.portfolio.selector import (
    Selector,
    call_member_choose,
    cancel_selection,
    forward_episode_end,
    forward_feedback,
    select_member,
)
from gorthaur_agents.portfolio.target.candidates import MIN_ARM_COUNT, Candidates, pick_candidate
from gorthaur_agents.portfolio.target.controller import (
    DiversityController,
    compute_discount,
    discount_pulls,
    get_penalty,
    record_pull,
    undo_pull,
    write_penalized_scores,
)
from gorthaur_agents.portfolio.target.fatigue import record_episode_end, record_reward
from gorthaur_agents.portfolio.target.member_scores import (
    MemberScores,
    compute_scores,
    has_slate_scores,
    is_current_slate,
)
from gorthaur_agents.portfolio.target.member_selection import (
    MemberGains,
    get_next_member,
    record_gain,
)
from gorthaur_agents.portfolio.target.penalties import (
    OptionalPenalties,
    apply_optional_penalties,
    discount_decisions,
    record_decision,
    undo_decision,
)
from gorthaur_agents.portfolio.target.window import (
    count_offered_arms,
    record_offers,
    update_counted_arms,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import Picker, find_max_score, pick_best
from gorthaur_gym.compiled.program import DEFERRED, Rules, is_compiled
from gorthaur_gym.compiled.round import MEMBER, PROBABILITY, Bits, Round

_TIE_BREAK_MARGIN = 1e-9


class TargetState(NamedTuple):
    selector: Selector
    gains: MemberGains
    member_scores: MemberScores
    candidates: Candidates
    controller: DiversityController
    penalties: OptionalPenalties
    picker: Picker
    plays_best_score: NDArray[np.bool_]
    can_undo: NDArray[np.bool_]  # whether the undo records are valid

    def get_parameters(self) -> Parameters:
        return {
            "selector": self.selector,
            "controller": self.controller,
            "can_undo": self.can_undo,
            "discounted_counts": Bounded(self.gains.discounted_counts),
            "discounted_gains": self.gains.discounted_gains,
        } | ({"penalties": self.penalties} if self.penalties.is_enabled else {})


@kernel
def choose(state: TargetState, round_input: Round) -> int:
    scores = state.member_scores
    member, member_action = scores.deferred_choice[0], scores.deferred_choice[1]
    is_deferred = member >= 0
    if not is_deferred:
        member, member_action = select_member(state.selector, round_input), -1
    handle, is_greedy = state.selector.handles[member], state.plays_best_score[member]
    needs_scores = round_input.n_offered > 1 and not (
        is_greedy and has_slate_scores(scores, member, round_input)
    )
    if not is_deferred and (needs_scores or not is_greedy):
        if not is_compiled(handle):
            round_input.decision_info[MEMBER] = member
            return DEFERRED
        if not is_greedy:
            member_action = call_member_choose(state.selector, member, round_input)
    if needs_scores:
        compute_scores(scores, member, handle, round_input)
        state.candidates.next_decision_id[0] = 0
        if not is_greedy:  # the member explores randomly, which its scores do not reflect
            scores.values[member_action] = find_max_score(round_input) + _TIE_BREAK_MARGIN
            scores.source[1] = -1  # they are no longer the member's
    scores.deferred_choice[0] = -1
    action = -1
    if round_input.n_offered == 1:
        action, round_input.decision_info[PROBABILITY] = _find_first_arm(round_input.offered), 1.0
    elif not (needs_scores or state.penalties.is_enabled or len(scores.values) < MIN_ARM_COUNT):
        action = pick_candidate(
            state.candidates, state.controller, scores.values, state.picker, round_input
        )
    if action < 0:
        _write_penalized_scores(state, round_input)
        action = pick_best(state.picker, round_input)
    if action >= 0:  # otherwise the scores are NaN
        _record_action(state, round_input, action)
    round_input.decision_info[MEMBER] = member
    if not is_greedy:
        round_input.decision_info[PROBABILITY] = np.nan
    return action


@kernel
def score(state: TargetState, round_input: Round) -> None:
    member = get_next_member(state.selector)
    if not has_slate_scores(state.member_scores, member, round_input):
        compute_scores(state.member_scores, member, state.selector.handles[member], round_input)
        state.candidates.next_decision_id[0] = 0
    _write_penalized_scores(state, round_input)


@kernel
def write_probabilities(state: TargetState, round_input: Round) -> None:
    score(state, round_input)
    write_greedy_probabilities(state.picker, round_input)


@kernel
def _write_penalized_scores(state: TargetState, round_input: Round) -> None:
    write_penalized_scores(state.controller, state.member_scores.values, round_input.scores)
    if state.penalties.is_enabled:
        apply_optional_penalties(state.penalties, state.controller.window, round_input)


@kernel
def _find_first_arm(mask: Bits) -> int:
    arm = 0
    while not mask[arm]:
        arm += 1
    return arm


@kernel
def _record_action(state: TargetState, round_input: Round, action: int) -> None:
    controller, scores, mask = state.controller, state.member_scores, round_input.offered
    # A wrapper that samples from `score` passes only its sample; the real mask was that of `score`.
    if round_input.n_offered == 1 and is_current_slate(scores, round_input) and scores.mask[action]:
        mask = scores.mask
    window = controller.window
    is_new_mask = round_input.slot_index == 0 or not window.is_counted[action]
    if window.is_moving[0] or controller.decision_count[0] >= window.horizon:
        _move_window(state, mask, is_new_mask)
    elif is_new_mask and window.arm_count[0] < round_input.active_count:
        count_offered_arms(window, mask, controller.decision_count[0])
    record_pull(controller, action)
    if state.penalties.is_enabled:
        record_decision(state.penalties, controller, round_input, action)
    state.can_undo[0] = True


@kernel
def _move_window(state: TargetState, mask: Bits, is_new_mask: bool) -> None:
    """Update the counted arms, and discount the past. `cancel` need not revert either."""
    controller, window = state.controller, state.controller.window
    window.is_moving[0] = True
    has_changes = is_new_mask and record_offers(window, mask)
    if has_changes:
        update_counted_arms(window, mask, controller.pull_counts)
        discount_pulls(controller, 1.0)
    discount = compute_discount(controller)
    if discount < 1:
        discount_pulls(controller, discount)
    if has_changes or discount < 1:
        discount_decisions(state.penalties, controller.pull_counts, discount)
        state.candidates.next_decision_id[0] = 0


@kernel
def cancel(state: TargetState, round_input: Round) -> None:
    if get_propensity(state.selector.propensities, round_input)[0] >= 0:
        cancel_selection(state, round_input)
        if state.can_undo[0]:
            undo_pull(state.controller)
            if state.penalties.is_enabled:
                undo_decision(state.penalties, state.controller.undo_record[0].arm)


@kernel
def learn(state: TargetState, round_input: Round, action: int, reward: float) -> None:
    state.member_scores.is_valid[0] = False
    member, _ = forward_feedback(state.selector, round_input, action, reward)
    if member >= 0 and state.penalties.fatigue.is_enabled:
        record_reward(state.penalties.fatigue, reward)
    if member >= 0 and len(state.selector.handles) > 1:
        gain = reward - get_penalty(state.controller, action)
        record_gain(state.gains, state.selector, member, gain)


@kernel
def end_episode(state: TargetState, round_input: Round, terminated: bool) -> None:
    forward_episode_end(state, round_input, terminated)
    if state.penalties.fatigue.is_enabled:
        record_episode_end(state.penalties.fatigue, terminated)


RULES = Rules(choose, learn, score, write_probabilities, cancel, end_episode)
