"""The members of a stack that is given none."""

from gorthaur_agents.collaborative.interactive_cf import InteractiveCF
from gorthaur_agents.collaborative.mixed_effects import MixedEffectsUCB
from gorthaur_agents.history.ranker import HistoryRanker
from gorthaur_agents.kernel.agent import KernelUCB
from gorthaur_agents.linear.forgetting_linucb import ForgettingLinUCB
from gorthaur_agents.neighbors.agent import NeighborUCB
from gorthaur_agents.personal.agent import Personal
from gorthaur_gym.core.agent import Agent, Problem

# A member with a d×d matrix for each of k arms is left out above this k·d², which takes 128 MiB.
_MAX_LINEAR_SIZE = 2**24
# A member that evaluates a non-linear model of each arm is left out above these counts.
_MAX_NONLINEAR_ARMS, _MAX_NONLINEAR_FEATURES = 200, 4096


def make_default_members(problem: Problem) -> list[Agent]:
    """Return each default member whose cost on `problem` is within its limit."""
    fits_linear = problem.n_arms * (problem.n_features + 1) ** 2 <= _MAX_LINEAR_SIZE
    fits_nonlinear = (
        problem.n_arms <= _MAX_NONLINEAR_ARMS and problem.n_features <= _MAX_NONLINEAR_FEATURES
    )
    data = problem.warm_start_data
    members = [
        (Personal(), fits_linear),
        (InteractiveCF(), True),
        (MixedEffectsUCB(), True),
        (ForgettingLinUCB(), fits_linear),
        (KernelUCB(), fits_nonlinear),
        (NeighborUCB(), fits_nonlinear),
        (HistoryRanker(), data is not None and data.events is not None),
    ]
    return [member for member, is_included in members if is_included]
