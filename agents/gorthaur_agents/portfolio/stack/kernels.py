"""Combining the members' scores, and grading the members by each reward.

The kernels take any state with the fields `selector`, `stack` and `picker`. The selector's
probabilities are one-hot: it credits each decision to the leader, the member of the highest weight.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_agents.core.picking import (
    TIE_TOLERANCE,
    Picker,
    find_max_score,
    pick_best,
    write_greedy_probabilities,
)
from gorthaur_agents.core.propensities import get_propensity
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.portfolio.selector import (
    Selector,
    call_member_choose,
    cancel_selection,
    forward_episode_end,
    get_warmup_member,
    receives_feedback,
    select_member,
)
from gorthaur_agents.portfolio.stack.combined_scores import (
    CombinedScores,
    has_slate_scores,
    record_slate,
)
from gorthaur_agents.portfolio.stack.regression import MemberTraits, Regression, update_regression
from gorthaur_agents.portfolio.stack.weight_curve import WeightCurve, sample_weights
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.arrays import copy_array
from gorthaur_gym.compiled.pending_decisions import get_ring_index
from gorthaur_gym.compiled.program import (
    SCORE,
    Rules,
    call_kernel,
    call_learn_kernel,
    call_predict_kernel,
    is_compiled,
)
from gorthaur_gym.compiled.round import MEMBER, PROBABILITY, Bits, Floats, Ints, Round
from gorthaur_gym.core.decisions import MAX_PENDING_DECISIONS

NOT_POLLED, DISAGREED, AGREED = range(3)  # a member's own choice, against the arm that was played
# A member is dormant after this many idle rewards, and then receives one reward in _SAMPLE_PERIOD.
_MIN_IDLE_COUNT, _IDLE_COUNT_PER_ARM, _SAMPLE_PERIOD = 1000, 20, 16
_TIE_BREAK_MARGIN = 1e-9


class Stack(NamedTuple):
    regression: Regression
    poll_results: Bits  # [ring index of a decision, member]; no rows unless a member needs them
    scores: CombinedScores
    curve: WeightCurve
    # Python members are called around the kernels.
    python_scores: Floats  # input: their weighted sum
    python_action: Ints  # input: the arm that a Python leader explores, or -1
    is_recipient: NDArray[np.bool_]  # output: whether a member learns from the last feedback

    @classmethod
    def create(cls, traits: MemberTraits, has_polls: bool, arm_count: int) -> Stack:
        member_count = len(traits.min_weights)
        return cls(
            Regression.create(traits),
            np.zeros((MAX_PENDING_DECISIONS * has_polls, member_count), np.int8),
            CombinedScores.create(arm_count),
            WeightCurve.create(member_count),
            python_scores=np.zeros(arm_count),
            python_action=np.full(1, -1),
            is_recipient=np.zeros(member_count, bool),
        )

    def get_parameters(self) -> Parameters:
        poll_results = Bounded(self.poll_results, NOT_POLLED, AGREED)
        return {"regression": self.regression, "poll_results": poll_results}


class StackState(NamedTuple):
    selector: Selector
    stack: Stack
    picker: Picker

    def get_parameters(self) -> Parameters:
        return {"selector": self.selector, "stack": self.stack}


@kernel
def get_next_member(selector: Selector) -> int:
    """Return the member that `select_member` returns next."""
    member = get_warmup_member(selector)
    return member if member >= 0 else _find_largest(selector.probabilities)


@kernel
def _find_largest(values: Floats) -> int:
    largest = 0
    for index in range(len(values)):
        largest = index if values[index] > values[largest] else largest
    return largest


@kernel
def is_awake(stack: Stack, member: int, counter: int) -> bool:
    """Return whether `member` is not dormant, or is sampled at the reward or decision `counter`."""
    max_idle_count = max(_MIN_IDLE_COUNT, _IDLE_COUNT_PER_ARM * len(stack.python_scores))
    if stack.regression.idle_counts[member] < max_idle_count:
        return True
    return counter * 0x9E3779B1 % 2**32 < 2**32 // _SAMPLE_PERIOD  # a Weyl sequence has no period


@kernel
def follows_exploration(stack: Stack, member: int) -> bool:
    """Return whether a decision that is credited to `member` follows its random exploration.

    It does unless a member with weight explores through its scores' bonus, or through its votes.
    """
    is_randomized = stack.regression.traits.is_randomized
    for other in range(len(is_randomized)):
        if stack.regression.weights[other] > 0 and not is_randomized[other]:
            return False
    return is_randomized[member]


@kernel
def plays_best_score(stack: Stack, member: int) -> bool:
    """Return whether a decision that is credited to `member` depends on no member's choice."""
    for other in range(len(stack.regression.traits.is_voter)):
        if stack.regression.traits.is_voter[other] and stack.regression.weights[other] > 0:
            return False
    return not follows_exploration(stack, member)


@kernel
def combine_scores(state: Any, round_input: Round, is_reusable: bool) -> None:
    """Write the weighted sum of the members' scores to `stack.scores`."""
    stack, handles, scores = state.stack, state.selector.handles, round_input.scores
    totals, regression = stack.scores.values, stack.regression
    copy_array(stack.python_scores, totals)
    for member in range(len(handles)):
        factor = regression.weights[member] / regression.scales[member]
        if factor > 0 and is_compiled(handles[member]):
            call_kernel(handles[member], SCORE, round_input)
            for arm in range(len(totals)):
                totals[arm] += factor * scores[arm]
    record_slate(stack.scores, round_input, is_reusable)


@kernel
def prepare_decision(state: Any, round_input: Round) -> tuple[int, bool, bool]:
    """Credit a member, and update `stack.scores` unless only one arm is available.

    Return the member, the result of `plays_best_score`, and whether the scores have changed.
    """
    selector, stack = state.selector, state.stack
    member, explored_arm = select_member(selector, round_input), stack.python_action[0]
    sample_weights(stack.curve, round_input.decision_id, stack.regression.weights)
    if follows_exploration(stack, member) and is_compiled(selector.handles[member]):
        explored_arm = call_member_choose(selector, member, round_input)
        if stack.regression.weights[member] < 1:
            call_kernel(selector.handles[member], SCORE, round_input)
            if round_input.scores[explored_arm] >= find_max_score(round_input) - TIE_TOLERANCE:
                explored_arm = -1  # the member exploits, which its scores already express
    is_greedy = plays_best_score(stack, member)
    if round_input.n_offered == 1 or (is_greedy and has_slate_scores(stack.scores, round_input)):
        return member, is_greedy, False
    combine_scores(state, round_input, is_greedy)
    if explored_arm >= 0:
        copy_array(stack.scores.values, round_input.scores)
        stack.scores.values[explored_arm] = find_max_score(round_input) + _TIE_BREAK_MARGIN
    return member, is_greedy, True


@kernel
def report_decision(round_input: Round, member: int, is_greedy: bool) -> None:
    round_input.decision_info[MEMBER] = member
    if not is_greedy:
        round_input.decision_info[PROBABILITY] = np.nan


@kernel
def choose(state: StackState, round_input: Round) -> int:
    member, is_greedy, _ = prepare_decision(state, round_input)
    copy_array(state.stack.scores.values, round_input.scores)
    action = pick_best(state.picker, round_input)
    report_decision(round_input, member, is_greedy)
    return action


@kernel
def score(state: StackState, round_input: Round) -> None:
    if not has_slate_scores(state.stack.scores, round_input):
        combine_scores(state, round_input, True)
    copy_array(state.stack.scores.values, round_input.scores)


@kernel
def write_probabilities(state: StackState, round_input: Round) -> None:
    score(state, round_input)
    write_greedy_probabilities(state.picker, round_input)


@kernel
def learn_reward(state: Any, round_input: Round, action: int, reward: float) -> None:
    """Grade the members by their predictions of the reward, and only then let them learn it."""
    selector, stack, regression = state.selector, state.stack, state.stack.regression
    handles, inputs = selector.handles, regression.inputs
    stack.scores.is_valid[0] = False
    leader, _ = get_propensity(selector.propensities, round_input)
    for member in range(len(handles)):
        is_sampled, poll_result = is_awake(stack, member, regression.reward_count[0]), NOT_POLLED
        if leader >= 0 and len(stack.poll_results):
            poll_result = stack.poll_results[get_ring_index(round_input.decision_id), member]
        stack.is_recipient[member] = is_sampled and receives_feedback(selector, member, leader)
        if not (is_compiled(handles[member]) or selector.learns_from_others[member]):
            stack.is_recipient[member] = poll_result == AGREED
        if stack.regression.traits.is_voter[member]:
            inputs[member] = np.nan if poll_result == NOT_POLLED else 1.0 * (poll_result == AGREED)
        elif not is_sampled or len(handles) == 1:
            inputs[member] = np.nan
        elif is_compiled(handles[member]):
            inputs[member] = call_predict_kernel(handles[member], round_input, action)
    for member in range(len(handles)):
        if stack.is_recipient[member] and is_compiled(handles[member]):
            call_learn_kernel(handles[member], round_input, action, reward)
    if len(handles) > 1 and update_regression(regression, reward):
        credit_leader(state)
    round_input.decision_info[MEMBER] = leader


@kernel
def credit_leader(state: Any) -> None:
    leader = _find_largest(state.stack.regression.weights)
    for member in range(len(state.selector.probabilities)):
        state.selector.probabilities[member] = member == leader


RULES = Rules(
    choose, learn_reward, score, write_probabilities, cancel_selection, forward_episode_end
)
