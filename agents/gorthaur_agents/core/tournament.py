"""The best of many arms in logarithmic time, for scores that do not depend on the context.

An arm's score is intercept + c·slope, for a coefficient c that never decreases. This is a kinetic
tournament (Basch, Guibas and Hershberger, 1997): each node of a binary tree stores the best line
below it, and the value of c up to which that stays true.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.picking import TIE_TOLERANCE
from gorthaur_gym.compiled.round import Floats, Round

MIN_TREE_ARMS = 256  # with fewer, a vectorized scan is faster
_INTERCEPT, _SLOPE, _TIE_COUNT, _EXPIRY = range(4)
_INACTIVE_INTERCEPT = -1e300  # finite, so that differences are never NaN


class Tournament(NamedTuple):
    """A cache. Node 1 is the root, node n has the children 2n and 2n + 1, and arms are leaves."""

    nodes: Floats  # [node, column]; none if there are few arms
    coefficient: Floats
    is_built: NDArray[np.bool_]

    @classmethod
    def create(cls, arm_count: int) -> Tournament:
        return cls(np.zeros((count_tree_nodes(arm_count), 4)), np.zeros(1), np.zeros(1, bool))


def count_tree_nodes(arm_count: int) -> int:
    """Return twice the leaf count of a complete binary tree, or 0 if a tree does not pay."""
    return 2 << (arm_count - 1).bit_length() if arm_count >= MIN_TREE_ARMS else 0


@kernel
def can_use_tree(nodes: Floats, round_input: Round) -> bool:
    """Return whether there is a tree, and the mask excludes no active arm."""
    return len(nodes) > 0 and round_input.n_offered == round_input.active_count


@kernel
def prepare_tournament(
    tournament: Tournament,
    round_input: Round,
    intercepts: Floats,
    slopes: Floats,
    coefficient: float,
) -> None:
    """Build the tree if necessary, and advance it to `coefficient`. `slopes` may be empty for 0."""
    nodes, leaf_count = tournament.nodes, len(tournament.nodes) // 2
    tournament.coefficient[0] = coefficient
    if not tournament.is_built[0]:
        tournament.is_built[0] = True
        for arm in range(leaf_count):
            is_active = arm < len(intercepts) and round_input.active[arm] != 0
            leaf = nodes[leaf_count + arm]
            leaf[_INTERCEPT] = intercepts[arm] if is_active else _INACTIVE_INTERCEPT
            leaf[_SLOPE] = slopes[arm] if is_active and len(slopes) else 0.0
            leaf[_TIE_COUNT], leaf[_EXPIRY] = is_active, np.inf
        for node in range(leaf_count - 1, 0, -1):
            _merge_children(nodes, node, coefficient)
    while nodes[1, _EXPIRY] < coefficient:
        node = 1
        while node < leaf_count and nodes[node, _EXPIRY] < coefficient:
            node = 2 * node + (nodes[2 * node, _EXPIRY] >= coefficient)
        _update_ancestors(nodes, node, coefficient)


@kernel
def set_line(tournament: Tournament, arm: int, intercept: float, slope: float) -> None:
    """Change an arm's score, unless the tree has not been built or the arm is inactive."""
    nodes, leaf = tournament.nodes, len(tournament.nodes) // 2 + arm
    if tournament.is_built[0] and nodes[leaf, _TIE_COUNT]:
        nodes[leaf, _INTERCEPT], nodes[leaf, _SLOPE] = intercept, slope
        _update_ancestors(nodes, leaf, tournament.coefficient[0])


@kernel
def get_best_score(tournament: Tournament) -> tuple[float, int]:
    """Return the highest score, and the count of arms that have it."""
    root = tournament.nodes[1]
    return root[_INTERCEPT] + tournament.coefficient[0] * root[_SLOPE], int(root[_TIE_COUNT])


@kernel
def find_nth_best_arm(tournament: Tournament, n: int) -> int:
    """Return the `n`-th arm, counting from 0, among those with the highest score."""
    nodes, leaf_count, node = tournament.nodes, len(tournament.nodes) // 2, 1
    while node < leaf_count:
        is_left_best = _compute_gap(nodes, node, tournament.coefficient[0]) >= -TIE_TOLERANCE
        left_count = int(nodes[2 * node, _TIE_COUNT]) * is_left_best
        is_right = n >= left_count
        node, n = 2 * node + is_right, n - left_count * is_right
    return node - leaf_count


@kernel
def _update_ancestors(nodes: Floats, node: int, coefficient: float) -> None:
    while node > 1:
        node //= 2
        _merge_children(nodes, node, coefficient)


@kernel
def _compute_gap(nodes: Floats, node: int, coefficient: float) -> float:
    """Return the left child's score less the right child's."""
    left, right = nodes[2 * node], nodes[2 * node + 1]
    return left[_INTERCEPT] - right[_INTERCEPT] + coefficient * (left[_SLOPE] - right[_SLOPE])


@kernel
def _merge_children(nodes: Floats, node: int, coefficient: float) -> None:
    gap = _compute_gap(nodes, node, coefficient)
    winner_index = 2 * node + (gap < -TIE_TOLERANCE)
    winner, loser, parent = nodes[winner_index], nodes[winner_index ^ 1], nodes[node]
    lead, closing_rate = abs(gap) - TIE_TOLERANCE, loser[_SLOPE] - winner[_SLOPE]
    parent[_INTERCEPT], parent[_SLOPE] = winner[_INTERCEPT], winner[_SLOPE]
    parent[_TIE_COUNT] = winner[_TIE_COUNT] + loser[_TIE_COUNT] * (lead <= 0)
    # A tie of different slopes ends with any increase of the coefficient.
    can_change = closing_rate > 0 or (lead <= 0 and closing_rate != 0)
    expiry = coefficient + max(lead, 0.0) / abs(closing_rate) if can_change else np.inf
    parent[_EXPIRY] = min(expiry, winner[_EXPIRY], loser[_EXPIRY])
