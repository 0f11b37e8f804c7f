"""The "auto" exploration settings.

They are pure functions of the `Problem`, because `load` and `add_arms` recompute them from it.
"""

import math

from gorthaur_gym.core.agent import Problem

_ASSUMED_HORIZON = 50_000  # for a problem with horizon=None
_SUFFICIENT_ROUNDS_PER_COEFFICIENT = 8
_MIN_SCALE_NUMERATOR = 0.8


def get_horizon(problem: Problem) -> int:
    return problem.decision_count or _ASSUMED_HORIZON


def compute_data_sufficiency(problem: Problem) -> float:
    """Return min(1, T/(8·k·p)), for T rounds, k arms and p = d + 1 coefficients per arm."""
    coefficient_count = problem.n_arms * (problem.n_features + 1)
    rounds_per_coefficient = get_horizon(problem) / coefficient_count
    return min(rounds_per_coefficient / _SUFFICIENT_ROUNDS_PER_COEFFICIENT, 1.0)


def compute_exploration_scale(problem: Problem) -> float:
    """Return min(1, 0.8/√p + T/(8·k·p)).

    An unplayed arm's bonus is α·‖x‖. Once it is below the best known mean, the agent stops trying
    new arms, which is better when the horizon is too short to estimate all k·p coefficients. The
    first term keeps the bonus on the scale of a reward at any horizon, since ‖x‖ ≤ √p.

    >>> round(compute_exploration_scale(Problem(n_features=39, n_arms=1682, horizon=50_000)), 2)
    0.22
    """
    min_scale = _MIN_SCALE_NUMERATOR / math.sqrt(problem.n_features + 1)
    return min(min_scale + compute_data_sufficiency(problem), 1.0)


def resolve_alpha(alpha: float | str, problem: Problem, auto_limit: float) -> float:
    """Return an explicit `alpha` unchanged, and for "auto" the scale capped at `auto_limit`."""
    return min(compute_exploration_scale(problem), auto_limit) if alpha == "auto" else float(alpha)
