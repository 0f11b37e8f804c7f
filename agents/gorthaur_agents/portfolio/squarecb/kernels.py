"""Inverse gap weighting of a wrapped agent's scores."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.state import Parameters
from gorthaur_gym.compiled import fast_max
from gorthaur_gym.compiled.arrays import copy_array
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.picking import TIE_TOLERANCE, find_max_score, find_nth_arm_above
from gorthaur_gym.compiled.program import (
    CANCEL,
    CHOOSE,
    SCORE,
    Rules,
    call_end_episode_kernel,
    call_kernel,
    call_learn_kernel,
    is_compiled,
)
from gorthaur_gym.compiled.round import MEMBER, PROBABILITY, Bits, Floats, Ints, Round

_BLOCK_SIZE = 256


class SquareCBState(NamedTuple):
    rng: Generator
    handles: Ints  # one row, for the wrapped agent
    gamma: float
    floor: float
    reward_count: Ints
    counts_decisions: bool  # whether the wrapped agent's `choose` changes its state
    reuses_scores: bool  # whether its scores are the same in all slots of a slate
    slate_id: Ints  # of `slate_scores`
    slate_scores: Floats  # cache
    python_scores: Floats  # input, if the wrapped agent is not compiled
    single_arm_mask: Bits  # scratch; all zeros between calls

    def get_parameters(self) -> Parameters:
        return {"rng": self.rng, "reward_count": self.reward_count}


class Weighting(NamedTuple):
    """The constants of one decision."""

    max_score: float
    arm_count: float
    gamma: float
    min_probability: float


@kernel
def _create_weighting(state: SquareCBState, round_input: Round) -> Weighting:
    arm_count = float(round_input.n_offered)
    gamma = state.gamma * math.sqrt(arm_count * (state.reward_count[0] + 1))
    return Weighting(find_max_score(round_input), arm_count, gamma, state.floor / arm_count)


@kernel
def _is_best(weighting: Weighting, arm_score: float) -> bool:
    return arm_score >= weighting.max_score - TIE_TOLERANCE


@vector_kernel
def _compute_exploration_probability(weighting: Weighting, arm_score: float, flag: int) -> float:
    """Return max(1/(k + γ·gap), floor/k), or 0 for a best arm or if the mask's `flag` is 0."""
    # The division is unconditional, so that a loop over the arms is vectorized.
    is_best = _is_best(weighting, arm_score)
    gap = 0.0 if is_best else weighting.max_score - arm_score
    probability = 1 / (weighting.arm_count + weighting.gamma * gap)
    return fast_max(probability, weighting.min_probability) * (0.0 if is_best else np.float64(flag))


@vector_kernel
def _sum_exploration(weighting: Weighting, scores: Floats, mask: Bits) -> tuple[float, float]:
    """Return the total exploration probability, and the count of best arms."""
    total = best_count = 0.0
    for arm in range(len(scores)):
        total += _compute_exploration_probability(weighting, scores[arm], mask[arm])
        best_count += np.float64(mask[arm]) if _is_best(weighting, scores[arm]) else 0.0
    return total, best_count


@kernel
def _find_explored_arm(weighting: Weighting, round_input: Round, remainder: float) -> int:
    """Return the arm at which the cumulative exploration probability exceeds `remainder`."""
    scores, mask, last_start = round_input.scores, round_input.offered, 0
    for start in range(0, len(scores), _BLOCK_SIZE):  # summing is vectorized and searching is not
        total, _ = _sum_exploration(weighting, scores[start:][:_BLOCK_SIZE], mask[start:])
        last_start = start if total > 0 else last_start
        if remainder < total:
            break
        remainder -= total
    action = -1
    for arm in range(last_start, min(last_start + _BLOCK_SIZE, len(scores))):
        probability = _compute_exploration_probability(weighting, scores[arm], mask[arm])
        if probability > 0 and remainder >= 0:
            action, remainder = arm, remainder - probability
    return action


@kernel
def write_probabilities(state: SquareCBState, round_input: Round) -> None:
    score(state, round_input)
    scores, mask = round_input.scores, round_input.offered
    weighting = _create_weighting(state, round_input)
    total, best_count = _sum_exploration(weighting, scores, mask)
    for arm in range(len(scores)):
        if mask[arm] and _is_best(weighting, scores[arm]):
            scores[arm] = (1 - total) / best_count
        else:
            scores[arm] = _compute_exploration_probability(weighting, scores[arm], mask[arm])


@kernel
def choose(state: SquareCBState, round_input: Round) -> int:
    _load_slate_scores(state, round_input)
    weighting, uniform = _create_weighting(state, round_input), state.rng.random()
    total, best_count = _sum_exploration(weighting, round_input.scores, round_input.offered)
    if uniform < total:
        action = _find_explored_arm(weighting, round_input, uniform)
        probability = _compute_exploration_probability(weighting, round_input.scores[action], 1)
    else:
        probability = (1 - total) / best_count
        tie_index = int(min((uniform - total) / probability, best_count - 1))
        action = find_nth_arm_above(round_input, weighting.max_score - TIE_TOLERANCE, tie_index)
    if state.counts_decisions and is_compiled(state.handles[0]):
        _impose_action(state, round_input, action)
    round_input.decision_info[PROBABILITY] = probability
    round_input.decision_info[MEMBER] = -1
    return action


@kernel
def has_slate_scores(state: SquareCBState, decision_id: int, slot_index: int) -> bool:
    """Return whether an earlier slot of this slate has stored scores that are still valid."""
    return state.reuses_scores and slot_index > 0 and state.slate_id[0] == decision_id - slot_index


@kernel
def _load_slate_scores(state: SquareCBState, round_input: Round) -> None:
    if has_slate_scores(state, round_input.decision_id, round_input.slot_index):
        copy_array(state.slate_scores, round_input.scores)
        return
    score(state, round_input)
    if state.reuses_scores:
        copy_array(round_input.scores, state.slate_scores)
        state.slate_id[0] = round_input.decision_id - round_input.slot_index


@kernel
def _impose_action(state: SquareCBState, round_input: Round, action: int) -> None:
    """Make the wrapped agent count a decision for `action`."""
    state.single_arm_mask[action] = 1
    call_kernel(state.handles[0], CHOOSE, _replace_mask(round_input, state.single_arm_mask, 1))
    state.single_arm_mask[action] = 0


@kernel
def _replace_mask(round_input: Round, mask: Bits, available_count: int) -> Round:
    return Round(
        features=round_input.features,
        values=round_input.values,
        key=round_input.key,
        user_key=round_input.user_key,
        offered=mask,
        n_offered=available_count,
        active=round_input.active,
        active_count=round_input.active_count,
        slot_index=round_input.slot_index,
        decision_id=round_input.decision_id,
        scores=round_input.scores,
        decision_info=round_input.decision_info,
    )


@kernel
def score(state: SquareCBState, round_input: Round) -> None:
    if is_compiled(state.handles[0]):
        call_kernel(state.handles[0], SCORE, round_input)
    else:
        copy_array(state.python_scores, round_input.scores)


@kernel
def learn(state: SquareCBState, round_input: Round, action: int, reward: float) -> None:
    state.reward_count[0] += 1
    if is_compiled(state.handles[0]):
        call_learn_kernel(state.handles[0], round_input, action, reward)


@kernel
def cancel(state: SquareCBState, round_input: Round) -> None:
    if state.counts_decisions and is_compiled(state.handles[0]):
        call_kernel(state.handles[0], CANCEL, round_input)


@kernel
def end_episode(state: SquareCBState, round_input: Round, terminated: bool) -> None:
    if is_compiled(state.handles[0]):
        call_end_episode_kernel(state.handles[0], round_input, terminated)


RULES = Rules(choose, learn, score, write_probabilities, cancel, end_episode)
