"""The kernels that all portfolios share: selecting a member, and forwarding feedback."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_agents.core.picking import sample_index
from gorthaur_agents.core.propensities import PropensityBuffer, get_propensity, store_propensity
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.program import (
    CANCEL,
    CHOOSE,
    DEFERRED,
    SCORE,
    Rules,
    call_end_episode_kernel,
    call_kernel,
    call_learn_kernel,
    is_compiled,
)
from gorthaur_gym.compiled.round import MEMBER, PROBABILITY, Bits, Floats, Ints, Round

# The stored probability of a member that was selected by round robin instead of sampled.
ROUND_ROBIN = 0.0


class Selector(NamedTuple):
    """The field `selector` of a portfolio's state. Its `learn` kernel updates `probabilities`."""

    rng: Generator
    handles: Ints
    probabilities: Floats
    share_rewards: bool
    learns_from_others: NDArray[np.bool_]
    warmup: int
    try_each_arm: bool
    selection_counts: Ints
    round_count: Ints
    propensities: PropensityBuffer
    has_called_choose: NDArray[np.bool_]  # on the last selected member

    def get_parameters(self) -> Parameters:
        return {
            "rng": self.rng,
            "probabilities": Bounded(self.probabilities),
            "learns_from_others": self.learns_from_others,
            "selection_counts": self.selection_counts,
            "round_count": self.round_count,
            "propensities": self.propensities,
            "has_called_choose": self.has_called_choose,
        }


@kernel
def get_warmup_member(selector: Selector) -> int:
    """Return the member that round robin selects next, or -1 after the warm-up."""
    round_count, member_count = selector.round_count[0], len(selector.probabilities)
    return round_count % member_count if round_count < selector.warmup * member_count else -1


@kernel
def get_forced_arm(selector: Selector, member: int, selection_count: int, mask: Bits) -> int:
    """Return the arm that `try_each_arm` imposes after `selection_count` selections, or -1."""
    is_forced = selector.try_each_arm and selector.learns_from_others[member]
    is_forced = is_forced and selection_count < len(mask) and mask[selection_count] != 0
    return selection_count if is_forced else -1


@kernel
def select_member(selector: Selector, round_input: Round) -> int:
    """Return the member that plays this round, and store its selection probability."""
    member, probability = get_warmup_member(selector), ROUND_ROBIN
    if member < 0:
        member = sample_index(selector.rng, selector.probabilities)
        probability = selector.probabilities[member]
    store_propensity(selector.propensities, round_input, member, probability)
    selector.selection_counts[member] += 1
    selector.round_count[0] += 1
    selector.has_called_choose[0] = False
    return member


@kernel
def call_member_choose(selector: Selector, member: int, round_input: Round) -> int:
    if not is_compiled(selector.handles[member]):
        return DEFERRED
    selector.has_called_choose[0] = True
    return call_kernel(selector.handles[member], CHOOSE, round_input)


@kernel
def choose_by_member(state: Any, round_input: Round) -> int:
    selector = state.selector
    member = select_member(selector, round_input)
    previous_count = selector.selection_counts[member] - 1
    action = get_forced_arm(selector, member, previous_count, round_input.offered)
    if action < 0:
        action = call_member_choose(selector, member, round_input)
    # Other members could have chosen this arm too, so its probability is not the member's.
    round_input.decision_info[MEMBER], round_input.decision_info[PROBABILITY] = member, np.nan
    return action


@kernel
def cancel_selection(state: Any, round_input: Round) -> None:
    selector = state.selector
    member, _ = get_propensity(selector.propensities, round_input)
    if member >= 0:
        selector.selection_counts[member] -= 1
        selector.round_count[0] -= 1
        if selector.has_called_choose[0] and is_compiled(selector.handles[member]):
            call_kernel(selector.handles[member], CANCEL, round_input)


@kernel
def receives_feedback(selector: Selector, member: int, chooser: int) -> bool:
    """Return whether `member` learns from a round; `chooser` is -1 for an external one."""
    is_shared = selector.share_rewards or chooser < 0
    return member == chooser or (selector.learns_from_others[member] and is_shared)


@kernel
def forward_feedback(
    selector: Selector, round_input: Round, action: int, reward: float
) -> tuple[int, float]:
    """Call the compiled members' `learn`. Return the chooser, or -1, and its probability."""
    chooser, probability = get_propensity(selector.propensities, round_input)
    for member in range(len(selector.handles)):
        if receives_feedback(selector, member, chooser) and is_compiled(selector.handles[member]):
            call_learn_kernel(selector.handles[member], round_input, action, reward)
    round_input.decision_info[MEMBER] = chooser
    return chooser, probability


@kernel
def write_leader_scores(state: Any, round_input: Round) -> None:
    """Write the scores of the member with the highest selection probability."""
    probabilities, leader = state.selector.probabilities, 0
    for member in range(len(probabilities)):
        leader = member if probabilities[member] > probabilities[leader] else leader
    call_kernel(state.selector.handles[leader], SCORE, round_input)


@kernel
def forward_episode_end(state: Any, round_input: Round, terminated: bool) -> None:
    for handle in state.selector.handles:
        if is_compiled(handle):
            call_end_episode_kernel(handle, round_input, terminated)


def make_portfolio_rules(learn: Callable[[Any, Round, int, float], None]) -> Rules:
    return Rules(
        choose_by_member,
        learn,
        write_leader_scores,
        cancel=cancel_selection,
        end_episode=forward_episode_end,
    )
