"""Gorthaur-Target: a member's scores, less the penalties that hold diversity at a target."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gorthaur_agents.personal.agent import Personal
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_agents.portfolio.target.candidates import Candidates
from gorthaur_agents.portfolio.target.controller import DiversityController, get_penalty
from gorthaur_agents.portfolio.target.default_members import is_default_pair, select_default_members
from gorthaur_agents.portfolio.target.kernels import RULES, TargetState
from gorthaur_agents.portfolio.target.member_scores import MemberScores
from gorthaur_agents.portfolio.target.member_selection import MemberGains, get_next_member
from gorthaur_agents.portfolio.target.penalties import OptionalPenalties, apply_shared_penalties
from gorthaur_agents.portfolio.target.window import Window
from gorthaur_gym.compiled.picking import Picker
from gorthaur_gym.compiled.program import CHOOSE, PROBABILITIES, SCORE
from gorthaur_gym.compiled.round import Context, Floats, Ints
from gorthaur_gym.core.agent import Problem, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.fields import IntegerRange, NumberRange, Probability
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.ownership import release_agent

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
class GorthaurTarget(Portfolio, _TargetSettings):
    """Maximizes accuracy subject to a minimum diversity.

    Each round the member with the best recent gains scores the arms. Each score is reduced by a
    penalty in proportion to the arm's pull count, and the best arm is played. The penalties rise
    while diversity is below the target, and fall while it is above. The other targets have their
    own penalties. Where users can leave, another one is learned from `end_episode`.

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
        members: Agents or their names; each must have `scores(context)`, on the scale of rewards.
            Default: `reset` selects them for the problem.
        try_each_arm: Must be False, because it would override the penalties.

    >>> import gorthaur_gym as gg
    >>> result = gg.run("sim/RSASM-v0", GorthaurTarget(diversity=0.9))
    >>> round(result.diversity, 2), result.target_status
    (0.9, 'met')

    This project's own method.
    """

    members: Sequence[Any] = None  # type: ignore[assignment]  # until __post_init__

    kind = "gorthaur-target"
    rules = RULES

    saved_attributes = (*Portfolio.saved_attributes, "uses_default_members")
    uses_default_members = False

    def __post_init__(self) -> None:
        if self.members is None:
            vars(self).update(members=(Personal(),), uses_default_members=True)
        super().__post_init__()
        if self.try_each_arm:
            raise ValueError("try_each_arm would override the penalties; leave it to the members")
        for member in self.members:
            if not get_capabilities(member).has_scores:
                raise ValueError(f"the member {get_label(member)} has no scores(context) method")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "members":
            self.uses_default_members = False

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | ({"members": None} if self.uses_default_members else {})

    @synchronized
    def reset(self, problem: Problem, seed: int | None = None) -> None:
        release_agent(self)
        previous_members = self.members
        if self.uses_default_members:
            vars(self)["members"] = select_default_members(problem)
        try:
            super().reset(problem, seed)
        except BaseException:
            vars(self)["members"] = previous_members
            raise

    def new_state(self, problem: Problem, rng: Generator) -> TargetState:
        member_count, selector = len(self.members), self.create_selector(rng)
        selector.probabilities[:] = np.arange(member_count) == 0
        diversity = float(self.diversity)
        window = Window.create(problem, self.window, diversity, has_gini=self.gini is not None)
        return TargetState(
            selector,
            MemberGains.create(member_count, is_default_pair(self.members)),
            MemberScores.create(problem.n_arms),
            Candidates.create(problem.n_arms),
            DiversityController.create(window, diversity),
            OptionalPenalties.create(problem, window, self.metric_targets),
            Picker.new(rng),
            np.array([get_capabilities(member).plays_best_score for member in self.members]),
            can_undo=np.zeros(1, bool),
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        if len(added_arms) or len(retired_arms):
            state = self.state
            state.controller.update_arms(retired_arms)
            state.penalties.update_arms(self.problem, added_arms, retired_arms)
            state.can_undo[0] &= state.controller.undo_record["arm"][0] not in retired_arms
            state.member_scores.is_valid[0] = False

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

    def _score(self, context: Any, user_id: Any) -> Floats:
        """Return the scores of the member that plays next, less the penalties."""
        return self._query_next_member(SCORE, context, None, user_id)

    def _compute_probabilities(self, context: Any, mask: Any, user_id: Any) -> Floats:
        if not self.state.plays_best_score[member := get_next_member(self.state.selector)]:
            raise NotImplementedError(f"the member {self.member_names[member]} explores randomly")
        return self._query_next_member(PROBABILITIES, context, mask, user_id)

    def _computes_probability_in_python(self) -> bool:
        return False  # the kernel reports it

    def _query_next_member(self, operation: int, context: Any, mask: Any, user_id: Any) -> Floats:
        runtime, deferred_choice = self.runtime, self.state.member_scores.deferred_choice
        if (member := get_next_member(self.state.selector)) in self._python_member_indices:
            self._store_member_scores(member, runtime.as_context(context), user_id)
            deferred_choice[0] = member
        try:
            self._query(operation, context, mask, user_id)
        finally:
            deferred_choice[0] = -1
        return runtime.buffers.scores[: runtime.n_arms].copy()

    def _store_member_scores(self, member: int, context: Context, user_id: Any) -> None:
        keywords, arm_count = self._make_user_keywords(member, user_id), self.runtime.n_arms
        scores = np.asarray(self.members[member].scores(context.copy(), **keywords), dtype=float)
        if scores.shape != (arm_count,) or not np.isfinite(scores).all():
            raise ValueError(f"scores must be {arm_count} finite numbers, not {scores}")
        self.state.member_scores.values[:arm_count] = scores

    def _act_in_python(self, context: ArrayLike, mask: ArrayLike | None, user_id: Any) -> int:
        state, member, action = self.state, self.last_member, -1
        if member not in self._python_member_indices:
            raise RuntimeError(f"the scores of {self.member_names[member]} are NaN")
        context = np.asarray(context, self.runtime.context_dtype)
        if not state.plays_best_score[member]:
            action = self._call_member_act(member, context, mask, user_id)
        try:
            self._store_member_scores(member, context, user_id)
        except Exception as error:
            raise self._make_member_error(member, error, self.runtime.last_decision_id) from error
        state.member_scores.deferred_choice[:] = member, action
        return self._query(CHOOSE, context, mask, user_id)
