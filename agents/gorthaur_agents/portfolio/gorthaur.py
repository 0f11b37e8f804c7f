"""What the two Gorthaur selectors share: criteria, a direction, and the paper's preset."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_agents.bandits.exp3 import EXP3
from gorthaur_agents.bandits.thompson import ThompsonSampling
from gorthaur_agents.bandits.ucb1 import UCB1
from gorthaur_agents.core.settings import format_setting
from gorthaur_agents.linear.lints import LinTS
from gorthaur_agents.linear.linucb import LinUCB
from gorthaur_agents.linear.sw_linucb import SWLinUCB
from gorthaur_agents.portfolio.member_statistics import (
    BUILT_IN_CRITERIA,
    FIRST_CUSTOM,
    MemberStatistics,
)
from gorthaur_agents.portfolio.multi_criteria import MultiCriteriaPortfolio
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Agent, Problem
from gorthaur_gym.core.specs import check_settings
from gorthaur_gym.core.validation import as_arm, as_reward, check_choice, check_number

Criterion = str | Callable[[Any, int, float], float]

_DEFAULT_CRITERIA = ("diversity", "accuracy")
_DEFAULT_THETA = math.pi / 4


def make_paper_members() -> list[Agent]:
    """Return the six members with the settings of the paper's first author's simulator."""
    alpha = 1 + math.sqrt(math.log(2 / 0.1) / 2)
    linear: dict[str, Any] = {"intercept": False, "ties": "first"}
    members: list[Any] = [UCB1(ties="first"), ThompsonSampling(), EXP3()]
    members += [LinUCB(alpha, **linear), SWLinUCB(alpha, **linear), LinTS("paper", **linear)]
    for member in members:
        member.name = member.kind
    return members


@dataclass(eq=False)
class Gorthaur(MultiCriteriaPortfolio):
    """A portfolio that favours the members that do best on several criteria at once.

    Each criterion counts only the rounds that the member played, and is divided by its maximum
    over the members. Fitness is the projection on the requested direction, less the smallest one.

    Args:
        members: Agents or their names. Any object with `reset`, `act` and `observe` is valid.
        theta: The direction cos Θ·diversity + sin Θ·accuracy, from 0 to π/2. "auto" turns it
            towards the criteria on which the portfolio lags behind its best member.
        share_rewards: Whether every member observes every round, or only the one that played.
        warmup: How many rounds each member plays round robin before sampling starts.
        try_each_arm: Whether each member's first rounds play every arm once.
        criteria: Any of "diversity", "accuracy" and "individual_accuracy", and functions
            (context, action, reward) -> [0, 1], which are averaged over a member's rounds.
        weights: The direction, one weight per criterion, instead of `theta`. Default: equal.
    """

    theta: float | Literal["auto"] = _DEFAULT_THETA
    criteria: Sequence[Criterion] = field(default=_DEFAULT_CRITERIA, kw_only=True)
    weights: Sequence[float] | None = field(default=None, kw_only=True)

    paper_settings: ClassVar[dict[str, Any]] = {}

    @classmethod
    def paper(cls, share_rewards: bool = True, **changes: object) -> Self:
        """Return the portfolio with the settings of the Gorthaur-EXP3 paper, with any `changes`.

        Args:
            share_rewards: Whether every member observes every round.
            **changes: Settings of the class that replace the paper's.

        Returns:
            An untrained portfolio, whose name ends with "-paper" and the changes.

        Raises:
            ValueError: A setting in `changes` is unknown or invalid.
        """
        check_settings(cls.kind, cls, changes)
        preset: dict[str, Any] = {
            "members": make_paper_members(),
            "try_each_arm": True,
            **cls.paper_settings,
        }
        preset |= changes
        agent = cls(share_rewards=share_rewards, **preset)
        changes = changes if share_rewards else {"share_rewards": False, **changes}
        settings_text = ",".join(f"{key}={format_setting(value)}" for key, value in changes.items())
        agent.name = f"{cls.kind}-paper{':' if settings_text else ''}{settings_text}"
        return agent

    def __post_init__(self) -> None:
        super().__post_init__()
        self._compute_direction()

    def _create_statistics(self, problem: Problem, subtract_worst: bool = True) -> MemberStatistics:
        is_automatic = self.theta == "auto"
        return MemberStatistics.create(
            len(self.members),
            problem.n_arms,
            self._compute_direction(),
            is_automatic,
            subtract_worst,
        )

    @property
    def fitness(self) -> Floats:
        """Each member's fitness, as of the last reward."""
        return self.state.statistics.fitness.copy()

    @cached_property
    def _criterion_functions(self) -> list[Any]:
        return list(filter(callable, self.criteria))

    def _calls_python(self) -> bool:
        return super()._calls_python() or any(map(callable, self.criteria))

    def _compute_direction(self) -> Floats:
        """Return the unit vector over the columns of `MemberStatistics.values`."""
        if isinstance(self.criteria, str) or not self.criteria:
            raise ValueError(f"criteria must be a list with at least one, not {self.criteria!r}")
        column_count = FIRST_CUSTOM + sum(map(callable, self.criteria))
        columns, custom_columns = [], iter(range(FIRST_CUSTOM, column_count))
        for criterion in self.criteria:
            if not callable(criterion):
                check_choice("criterion", criterion, BUILT_IN_CRITERIA)
            columns.append(
                next(custom_columns) if callable(criterion) else BUILT_IN_CRITERIA.index(criterion)
            )
        if len(set(columns)) < len(columns):
            raise ValueError("a criterion is listed twice")
        direction = np.zeros(column_count)
        direction[columns] = self._get_weights()
        return direction / np.linalg.norm(direction)

    def _get_weights(self) -> Sequence[float]:
        if self.theta != "auto":
            check_number("theta (in radians)", self.theta, 0, math.pi / 2 + 1e-3)
        if self.weights is not None:
            if self.theta != _DEFAULT_THETA:
                raise ValueError("give theta or weights, not both")
            if np.shape(self.weights) != (len(self.criteria),) or not any(self.weights):
                raise ValueError("weights must hold one number per criterion, not all of them 0")
            for weight in self.weights:
                check_number("a weight", weight)
            return self.weights
        if self.theta == "auto" or self.theta == _DEFAULT_THETA:
            return [1.0] * len(self.criteria)
        if set(self.criteria) != set(_DEFAULT_CRITERIA):
            raise ValueError("an angle weighs diversity against accuracy; give weights instead")
        angle = min(self.theta, math.pi / 2)
        return [math.sin(angle if c == "accuracy" else math.pi / 2 - angle) for c in self.criteria]

    def _learn(
        self, context: ArrayLike, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        if functions := self._criterion_functions:
            runtime = self.runtime
            arguments = (
                runtime.as_context(context),
                as_arm(action, runtime.n_arms),
                as_reward(reward),
            )
            values = [float(criterion(*arguments)) for criterion in functions]
            for criterion, value in zip(functions, values, strict=True):
                check_number(f"the value of the criterion {format_setting(criterion)}", value, 0, 1)
            self.state.statistics.custom_values[FIRST_CUSTOM:] = values
        return super()._learn(context, action, reward, decision_id, user_id)
