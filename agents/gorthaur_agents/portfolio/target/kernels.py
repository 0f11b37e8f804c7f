"""The state and the kernels of Gorthaur-Target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.picking import write_greedy_probabilities
from gorthaur_agents.core.propensities import get_propensity
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.portfolio.selector import (
    Selector,
    cancel_selection,
    forward_episode_end,
)
from gorthaur_agents.portfolio.stack.combined_scores import has_slate_scores, is_current_slate
from gorthaur_agents.portfolio.stack.kernels import (
    Stack,
    combine_scores,
    learn_reward,
    prepare_decision,
    report_decision,
)
from gorthaur_agents.portfolio.target.candidates import MIN_ARM_COUNT, Candidates, pick_candidate
from gorthaur_agents.portfolio.target.controller import (
    DiversityController,
    compute_discount,
    discount_pulls,
    record_pull,
    undo_pull,
    write_penalized_scores,
)
from gorthaur_agents.portfolio.target.fatigue import record_episode_end, record_reward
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
from gorthaur_gym.compiled.picking import Picker, pick_best
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import MEMBER, PROBABILITY, Bits, Round


class TargetState(NamedTuple):
    selector: Selector
    stack: Stack
    picker: Picker
    candidates: Candidates
    controller: DiversityController
    penalties: OptionalPenalties
    can_undo: NDArray[np.bool_]  # whether the undo records are valid

    def get_parameters(self) -> Parameters:
        return {
            "selector": self.selector,
            "controller": self.controller,
            "can_undo": self.can_undo,
            "stack": self.stack,
        } | ({"penalties": self.penalties} if self.penalties.is_enabled else {})


@kernel
def choose(state: TargetState, round_input: Round) -> int:
    member, is_greedy, has_new_scores = prepare_decision(state, round_input)
    scores, action = state.stack.scores.values, -1
    if has_new_scores:
        state.candidates.next_decision_id[0] = 0
    if round_input.n_offered == 1:
        action, round_input.decision_info[PROBABILITY] = _find_first_arm(round_input.offered), 1.0
    elif not (has_new_scores or state.penalties.is_enabled or len(scores) < MIN_ARM_COUNT):
        action = pick_candidate(
            state.candidates, state.controller, scores, state.picker, round_input
        )
    if action < 0:
        _write_penalized_scores(state, round_input)
        action = pick_best(state.picker, round_input)
    if action >= 0:  # otherwise the scores are NaN
        _record_action(state, round_input, action)
    report_decision(round_input, member, is_greedy)
    return action


@kernel
def score(state: TargetState, round_input: Round) -> None:
    if not has_slate_scores(state.stack.scores, round_input):
        combine_scores(state, round_input, True)
        state.candidates.next_decision_id[0] = 0
    _write_penalized_scores(state, round_input)


@kernel
def write_probabilities(state: TargetState, round_input: Round) -> None:
    score(state, round_input)
    write_greedy_probabilities(state.picker, round_input)


@kernel
def _write_penalized_scores(state: TargetState, round_input: Round) -> None:
    write_penalized_scores(state.controller, state.stack.scores.values, round_input.scores)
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
    controller, scores, mask = state.controller, state.stack.scores, round_input.offered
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
    learn_reward(state, round_input, action, reward)
    if round_input.decision_info[MEMBER] >= 0 and state.penalties.fatigue.is_enabled:
        record_reward(state.penalties.fatigue, reward)


@kernel
def end_episode(state: TargetState, round_input: Round, terminated: bool) -> None:
    forward_episode_end(state, round_input, terminated)
    if state.penalties.fatigue.is_enabled:
        record_episode_end(state.penalties.fatigue, terminated)


RULES = Rules(choose, learn, score, write_probabilities, cancel, end_episode)
