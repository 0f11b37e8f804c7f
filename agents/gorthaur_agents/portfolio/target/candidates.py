"""An exact choice in the later slots of a slate, under the diversity penalty alone.

Between slots only the penalty's scale changes. The arms without pulls keep their scores, and stay
in a `SlateScores`. Of the others, only the candidates are scored again: those that reach
`min_score` at a scale that is well below the current one. The penalty of the mean count is left
out, because it is the same for all arms.
"""

from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.slate_scores import (
    SlateScores,
    pick_from_slate_scores,
    set_exact_score,
    summarize_scores,
)
from gorthaur_agents.portfolio.target.controller import DiversityController
from gorthaur_gym.compiled import VECTOR_WIDTH, allocate_padded, fast_max, simd
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import TIE_TOLERANCE, Picker
from gorthaur_gym.compiled.round import Floats, Ints, Round

MIN_ARM_COUNT = 512  # with fewer, a pass over all arms is faster
_GROUP_COUNT = 32  # at least this many arms reach `min_score`
_MIN_SCALE_FRACTION = 0.7
_MAX_TIE_COUNT = 64  # among the candidates


class Candidates(NamedTuple):
    """All fields are scratch."""

    slate_scores: SlateScores
    arms: Ints
    arm_count: Ints
    scores: Floats  # by candidate
    group_maxima: Floats
    min_score: Floats
    min_penalty_per_pull: Floats
    next_decision_id: Ints  # the only one for which the fields are valid, or 0
    last_arm: Ints

    @classmethod
    def create(cls, arm_count: int) -> Candidates:
        return cls(
            SlateScores.create(arm_count),
            arms=np.zeros(arm_count, np.int64),
            arm_count=np.zeros(1, np.int64),
            scores=allocate_padded(arm_count),
            group_maxima=np.zeros(_GROUP_COUNT),
            min_score=np.zeros(1),
            min_penalty_per_pull=np.zeros(1),
            next_decision_id=np.zeros(1, np.int64),
            last_arm=np.zeros(1, np.int64),
        )


@kernel
def pick_candidate(
    candidates: Candidates,
    controller: DiversityController,
    member_scores: Floats,
    picker: Picker,
    round_input: Round,
) -> int:
    """Do what `pick_best` does with the penalized scores, or return -1 if that is faster."""
    slate_scores, arms, scores = candidates.slate_scores, candidates.arms, candidates.scores
    is_valid = (
        candidates.next_decision_id[0] == round_input.decision_id
        and not round_input.offered[candidates.last_arm[0]]
        and controller.penalty_per_pull[0] >= candidates.min_penalty_per_pull[0]
    )
    if is_valid:
        set_exact_score(slate_scores, candidates.last_arm[0], -np.inf)
    else:
        _select_candidates(candidates, controller, member_scores, round_input)
    max_score = _score_candidates(candidates, controller, member_scores, round_input)
    if max_score < candidates.min_score[0]:
        _select_candidates(candidates, controller, member_scores, round_input)
        max_score = _score_candidates(candidates, controller, member_scores, round_input)
    threshold, tie_count = max_score - TIE_TOLERANCE, 0
    for index in range(candidates.arm_count[0]):
        tie_count += scores[index] >= threshold
    if tie_count > _MAX_TIE_COUNT:
        return -1
    for index in range(candidates.arm_count[0]):
        if scores[index] >= threshold:
            set_exact_score(slate_scores, arms[index], scores[index])
    arm = pick_from_slate_scores(picker, slate_scores, round_input)
    for index in range(candidates.arm_count[0]):
        if scores[index] >= threshold:
            set_exact_score(slate_scores, arms[index], -np.inf)
    candidates.next_decision_id[0], candidates.last_arm[0] = round_input.decision_id + 1, arm
    return arm


@kernel
def _score_candidates(
    candidates: Candidates,
    controller: DiversityController,
    member_scores: Floats,
    round_input: Round,
) -> float:
    """Write the candidates' scores. Return the maximum, including that of `slate_scores`."""
    max_score, penalty_per_pull = -np.inf, controller.penalty_per_pull[0]
    for block in range(len(candidates.slate_scores.block_maxima)):
        max_score = fast_max(max_score, candidates.slate_scores.block_maxima[block])
    for index in range(candidates.arm_count[0]):
        arm = candidates.arms[index]
        score = member_scores[arm] - penalty_per_pull * controller.pull_counts[arm]
        candidates.scores[index] = score if round_input.offered[arm] else -np.inf
        max_score = fast_max(max_score, candidates.scores[index])
    return max_score


@kernel
def _select_candidates(
    candidates: Candidates,
    controller: DiversityController,
    member_scores: Floats,
    round_input: Round,
) -> None:
    counts, mask, bounds = controller.pull_counts, round_input.offered, candidates.scores
    penalty_per_pull, scores = controller.penalty_per_pull[0], round_input.scores
    min_penalty = _MIN_SCALE_FRACTION * penalty_per_pull
    constant_scores = candidates.slate_scores.scores
    max_constant_count = np.inf if controller.target == 0 else 0.0
    # The loops are separate so that each is vectorized.
    for arm in range(len(mask)):
        score = member_scores[arm] - penalty_per_pull * counts[arm]
        scores[arm] = score + (0.0 if mask[arm] else -np.inf)
    for arm in range(len(mask)):
        is_constant, score = counts[arm] <= max_constant_count, member_scores[arm]
        constant_scores[arm] = score if is_constant else -np.inf
        bounds[arm] = -np.inf if is_constant else score - min_penalty * counts[arm]
    summarize_scores(candidates.slate_scores, round_input)
    min_score = _find_lowest_group_maximum(scores, candidates.group_maxima)
    # The threshold is finite, so that it excludes the arms of `slate_scores`.
    thresholds, count = simd.broadcast(max(min_score - 2 * TIE_TOLERANCE, -1e300)), 0
    for start in range(0, len(mask), VECTOR_WIDTH):
        bits = simd.compare_lanes(simd.load(bounds, start), thresholds)
        while bits:
            arm = start + simd.count_trailing_zeros(bits)
            if arm < len(mask):
                candidates.arms[count], count = arm, count + 1
            bits &= bits - np.uint64(1)
    candidates.arm_count[0], candidates.min_score[0] = count, min_score
    candidates.min_penalty_per_pull[0] = min_penalty


@kernel
def _find_lowest_group_maximum(scores: Floats, maxima: Floats) -> float:
    """Group the arms by their index modulo _GROUP_COUNT, without those of an incomplete pass."""
    for offset in range(0, _GROUP_COUNT, VECTOR_WIDTH):
        vector = simd.broadcast(-np.inf)
        for start in range(offset, len(scores) - VECTOR_WIDTH + 1, _GROUP_COUNT):
            vector = simd.maximum(vector, simd.load(scores, start))
        simd.store(maxima, offset, vector)
    min_score = np.inf
    for group in range(_GROUP_COUNT):
        min_score = min(min_score, maxima[group])
    return min_score
