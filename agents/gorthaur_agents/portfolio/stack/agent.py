"""Gorthaur-Stack: a portfolio that plays a learned combination of its members' scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.ensemble import Ensemble
from gorthaur_agents.core.picking import Picker
from gorthaur_agents.core.state import export_parameters, import_parameters
from gorthaur_agents.personal.agent import Personal
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_agents.portfolio.stack import kernels
from gorthaur_agents.portfolio.stack.default_members import make_default_members
from gorthaur_agents.portfolio.stack.events import EventLearning
from gorthaur_agents.portfolio.stack.kernels import Stack, StackState
from gorthaur_agents.portfolio.stack.regression import MemberTraits
from gorthaur_agents.portfolio.stack.warm_start import play_row, split_users
from gorthaur_gym.compiled.program import skip_prediction
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Agent, Problem
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.ownership import release_agent

# Rewards of old arms cannot show that a member ranks new arms well, so this one keeps a weight.
_MIN_ARM_FEATURE_WEIGHT = 0.05


@dataclass(eq=False)
class GorthaurStack(EventLearning):
    """Plays the best arm under a learned weighted sum of its members' scores.

    Each member predicts each reward before it learns it. The weights are a non-negative regression
    of the recent rewards on these predictions. They are fitted without the members' exploration
    bonuses and applied with them, so the stack explores as its members do.

    A member without `scores` votes for the arm that it chooses. A member without weight is not
    scored. If it also predicts poorly for long, it becomes dormant: it then receives one reward in
    16, until these earn it a weight.

    Args:
        members: Agents or their names. Default: `Personal`, `InteractiveCF`, `MixedEffectsUCB`,
            `ForgettingLinUCB`, `KernelUCB` and `NeighborUCB`, within limits on their cost. The
            first events add a `HistoryRanker`, which has all the weight while events arrive.
        share_rewards: If false, only the member that is credited with a decision learns from it.
        warmup: Each member is credited with this many decisions in turn. Later decisions are
            credited to the member with the highest weight.
        try_each_arm: Must be false.

    >>> import gorthaur_gym as gg
    >>> stack = GorthaurStack(["random", "linucb"])
    >>> gg.run("Control-v0", stack, horizon=2000).accuracy > 0.98
    True
    >>> stack.member_weights.tolist()
    [0.0, 1.0]

    After Wolpert, 1992, and Breiman, 1996.
    """

    members: Sequence[Agent | str] = None  # type: ignore[assignment]  # until __post_init__

    kind = "gorthaur-stack"
    rules = kernels.RULES
    _saved_attributes = (*Portfolio._saved_attributes, "uses_default_members")
    uses_default_members = False
    """Whether `reset` creates the members."""

    def __post_init__(self) -> None:
        if self.members is None:
            vars(self).update(members=(Personal(),), uses_default_members=True)
        super().__post_init__()
        if self.try_each_arm:
            raise ValueError("try_each_arm would override the scores; leave it to the members")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "members":
            self.uses_default_members = False

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | ({"members": None} if self.uses_default_members else {})

    @property
    @synchronized
    def member_weights(self) -> Floats:
        """The current weight of each member's scores. They sum to 1."""
        return self.state.stack.regression.weights.copy()

    @synchronized
    def record_weights(self, decision_count: int) -> Floats:
        """Return an array whose NaN rows receive the weights at even intervals. @private"""
        return self.state.stack.curve.start(self.runtime.last_decision_id + 1, decision_count)

    def new_state(self, problem: Problem, rng: Generator) -> Any:
        selector, members = self._create_selector(rng), list(map(get_capabilities, self.members))
        selector.probabilities[:] = np.arange(len(members)) == 0
        has_features = problem.arm_features is not None or problem.arm_categories is not None
        uses_features = np.array([getattr(m, "uses_arm_features", False) for m in self.members])
        traits = MemberTraits(
            is_voter=np.array([not member.has_scores for member in members]),
            is_randomized=np.array([m.has_scores and not m.plays_best_score for m in members]),
            is_calibrated=np.array(list(map(_has_predict_kernel, self.members))),
            min_weights=_MIN_ARM_FEATURE_WEIGHT * has_features * uses_features,
        )
        has_polls = not all(member.has_scores and member.learns_from_others for member in members)
        return StackState(
            selector, Stack.create(traits, has_polls, problem.n_arms), Picker.new(rng)
        )

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        self.state.stack.scores.is_valid[0] = False
        self._score_cache.clear()

    def _reset(self, problem: Problem, seed: int | None) -> None:
        release_agent(self)
        previous_attributes = vars(self).copy()
        try:
            if self.uses_default_members:
                vars(self)["members"] = make_default_members(problem)
            regression = self._fit_warm_start_weights(problem, seed)
            super()._reset(problem, seed)
        except BaseException:
            vars(self).update(previous_attributes)
            raise
        if regression:
            regression["idle_counts"][:] = 0
            import_parameters(self.state.stack.regression, regression)
            kernels.credit_leader(self.state)

    def _fit_warm_start_weights(self, problem: Problem, seed: int | None) -> Any:
        """Return the regression after serving some warm-start users as new ones, or None."""
        if (
            (data := problem.warm_start_data) is None
            or data.events is not None
            or len(self.members) == 1
        ):
            return None
        training_data, rows = split_users(data, (problem.episode_length or 1) * problem.slate_size)
        if not (len(rows) and training_data.pair_count):
            return None
        super()._reset(replace(problem, warm_start_data=training_data), seed)
        for row in rows:
            play_row(self, problem, data, row)
        return export_parameters(self.state.stack.regression)

    def _score(self, context: Any, user_id: Any) -> Floats:
        return Ensemble._score(self, context, user_id)

    def _compute_probabilities(self, context: Any, mask: Any, user_id: Any) -> Floats:
        stack, member = self.state.stack, kernels.get_next_member(self.state.selector)
        if not kernels.plays_best_score(stack, member):
            raise NotImplementedError(f"a member of {self.name} votes or explores randomly")
        return Ensemble._compute_probabilities(self, context, mask, user_id)

    def _computes_probability_in_python(self) -> bool:
        return False  # the kernel reports it

    def _act_in_python(self, context: Any, mask: Any, user_id: Any) -> int:
        raise RuntimeError(f"the scores of {' or '.join(self.member_names)} are NaN")


def _has_predict_kernel(member: Any) -> bool:
    is_compiled = isinstance(member, CompiledAgent) and member.capabilities.is_compiled
    return is_compiled and member.rules.predict is not skip_prediction
