"""Gorthaur-Target: a stack's scores, less the penalties that hold diversity at a target."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator

from gorthaur_agents.portfolio.stack.agent import GorthaurStack
from gorthaur_agents.portfolio.target.candidates import Candidates
from gorthaur_agents.portfolio.target.controller import DiversityController, get_penalty
from gorthaur_agents.portfolio.target.kernels import RULES, TargetState
from gorthaur_agents.portfolio.target.penalties import OptionalPenalties, apply_shared_penalties
from gorthaur_agents.portfolio.target.window import Window
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import IntegerRange, NumberRange, Probability
from gorthaur_gym.core.locking import synchronized

OptionalTarget = Annotated[float | None, NumberRange(0, 1, keywords=(None,))]


@dataclass(eq=False)
class _TargetSettings:
    """A separate base class makes `diversity` the first positional argument."""

    diversity: Probability = 0.0
    _: KW_ONLY
    gini: OptionalTarget = None
    intra_list_diversity: OptionalTarget = None
    user_diversity: OptionalTarget = None
    window: Annotated[int | None, IntegerRange(100, 10**7, optional=True)] = None


@dataclass(eq=False)
class GorthaurTarget(GorthaurStack, _TargetSettings):
    """Maximizes accuracy subject to a minimum diversity.

    The arms are scored as by `GorthaurStack`. Each score is reduced by a penalty in proportion to
    the arm's pull count, and the best arm is played. The penalties rise while diversity is below
    the target, and fall while it is above. The other targets have their own penalties. Where users
    can leave, another one is learned from `end_episode`.

    The targets cover the whole run until the problem's horizon. Without one, after it, and once
    arms are added or retired, they cover recent decisions and the arms that are available.

    Args:
        diversity: The minimum diversity, from 0 to 1.
        gini: The maximum Gini index of the pull counts.
        intra_list_diversity: The minimum mean Jaccard distance between a slate's category sets.
        user_diversity: The minimum mean share of distinct items among a user's items.
            Over recent decisions, these are the user's last 100 items.
        window: About how many recent decisions the other targets cover. Default: 5,000, or more
            where the catalogue needs it: 10 per arm with `gini`, and up to 2 per arm without.

    >>> import gorthaur_gym as gg
    >>> result = gg.run("sim/RSASM-v0", GorthaurTarget(diversity=0.9))
    >>> round(result.diversity, 2), result.target_status
    (0.9, 'met')

    This project's own method.
    """

    kind = "gorthaur-target"
    rules = RULES

    def new_state(self, problem: Problem, rng: Generator) -> TargetState:
        selector, stack, picker = super().new_state(problem, rng)
        diversity = float(self.diversity)
        window = Window.create(problem, self.window, diversity, has_gini=self.gini is not None)
        return TargetState(
            selector,
            stack,
            picker,
            Candidates.create(problem.n_arms),
            DiversityController.create(window, diversity),
            OptionalPenalties.create(problem, window, self.metric_targets),
            can_undo=np.zeros(1, bool),
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        if len(added_arms) or len(retired_arms):
            state = self.state
            state.controller.update_arms(retired_arms)
            state.penalties.update_arms(self.problem, added_arms, retired_arms)
            state.can_undo[0] &= state.controller.undo_record["arm"][0] not in retired_arms
            super().update_arms(added_arms, retired_arms)

    @property
    def diversity_target(self) -> float:
        return float(self.diversity)

    @property
    def metric_targets(self) -> dict[str, float]:
        """The targets that are set, other than `diversity`, by metric name."""
        names = "gini", "intra_list_diversity", "user_diversity"
        return {name: float(value) for name in names if (value := getattr(self, name)) is not None}

    @property
    @synchronized
    def prices(self) -> Floats:
        """Each arm's current penalty in the first slot, without that of `user_diversity`."""
        controller = self.state.controller
        scores = -get_penalty(controller, slice(None))
        apply_shared_penalties(self.state.penalties, controller.window, scores, 0)
        return -scores[: self.runtime.n_arms]
