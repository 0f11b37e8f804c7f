"""The SquareCB agent, and its calls to a wrapped agent that is not compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.ensemble import Ensemble
from gorthaur_agents.portfolio.slots import forward_slot_index
from gorthaur_agents.portfolio.squarecb.kernels import RULES, SquareCBState, has_slate_scores
from gorthaur_gym.compiled.agent_runtime import AgentRuntime
from gorthaur_gym.compiled.program import CHOOSE, allocate_handles, do_nothing
from gorthaur_gym.compiled.round import Bits, Context, Floats, Ints
from gorthaur_gym.core.agent import Agent, Problem, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.fields import NumberRange, Probability
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.core.search_space import Range, SearchSpace


@dataclass(eq=False)
class SquareCB(Ensemble):
    """Samples an arm with p = max(1 / (k + γ·gap), floor/k), and gives the rest to the best arms.

    The gap is the best score less the arm's, k counts the available arms, and γ = gamma·√(k·t)
    after t − 1 rewards. `Decision.probability` is exact, also in each slot of a slate. The wrapped
    agent counts the arm that was shown as its own decision, and so keeps its diversity targets.

    Args:
        agent: An agent or its name. It needs `scores(context)`, on the scale of rewards. It
            receives each decision as a choice whose mask has only that arm, unless it is compiled
            and has no `cancel` kernel.
        gamma: The scale of γ. A higher one explores less.
        floor: Each available arm's minimum probability, times k. It bounds the importance weights
            of uniform play by 1/floor.

    >>> import gorthaur_gym as gg
    >>> agent = SquareCB("thompson-sampling", gamma=3)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2), seed=0)
    >>> agent.observe([1], action=0, reward=1)
    >>> agent.probabilities([1]).round(2).tolist()
    [0.67, 0.33]

    Foster and Rakhlin, "Beyond UCB", 2020.
    """

    members: ClassVar[tuple[Any]]  # type: ignore[misc]  # (agent,), which is not a setting

    agent: Agent | str = "gorthaur-target"
    _: KW_ONLY
    gamma: Annotated[float, NumberRange(0, 1e12, above=True)] = 100.0
    floor: Probability = 0.02

    kind = "squarecb"
    search_space: ClassVar[SearchSpace] = {
        "gamma": Range(0.3, 3000.0, log=True),
        "floor": Range(0.001, 0.2, log=True),
    }
    rules = RULES

    def __post_init__(self) -> None:
        agent = make_agent(self.agent)
        capabilities = get_capabilities(agent)
        if not capabilities.has_scores:
            raise ValueError(f"the agent {get_label(agent)} has no scores(context) method")
        vars(self).update(agent=agent, members=(agent,))
        if not capabilities.learns_from_others:
            self.learns_from_others = False
        super().__post_init__()

    def new_state(self, problem: Problem, rng: Generator) -> SquareCBState:
        is_built_in = isinstance(self.agent, CompiledAgent)
        # An agent with targets changes its penalties after each slot.
        has_targets = self.diversity_target is not None or bool(self.metric_targets)
        return SquareCBState(
            rng,
            allocate_handles(1),
            float(self.gamma),
            float(self.floor),
            reward_count=np.zeros(1, np.int64),
            counts_decisions=not is_built_in or self.members[0].rules.cancel is not do_nothing,
            reuses_scores=not has_targets,
            slate_id=np.zeros(1, np.int64),
            slate_scores=np.zeros(problem.n_arms),
            python_scores=np.zeros(problem.n_arms),
            single_arm_mask=np.zeros(problem.n_arms, np.int8),
        )

    @property
    def member_names(self) -> tuple[str, ...]:
        return ()  # no member chooses the arm

    @property
    def diversity_target(self) -> float | None:
        return get_capabilities(self.agent).diversity_target

    @property
    def metric_targets(self) -> dict[str, float]:
        return get_capabilities(self.agent).metric_targets

    def _cancel(self) -> bool:
        is_cancelled = super()._cancel()
        if is_cancelled and self._python_member_indices:
            self._withdraw_agent_decision()
        return is_cancelled

    def _detach_member(self, member: Agent) -> None:
        """@private"""
        super()._detach_member(member)
        vars(self)["agent"] = self.members[0]

    def __getstate__(self) -> dict[str, Any]:
        pickled = super().__getstate__()
        pickled["attributes"]["agent"] = pickled["attributes"]["members"][0]
        return pickled

    def _get_member_handles(self, state: Any) -> Ints:
        return state.handles

    def _receives_all_feedback(self, state: Any, index: int) -> bool:
        return True

    def _get_feedback_recipients(self) -> list[int]:
        return self._python_member_indices

    def _query(self, operation: int, context: Any, mask: Any, user_id: Any) -> int:
        if not self._python_member_indices:
            return super()._query(operation, context, mask, user_id)
        runtime, keywords = self.runtime, self._make_user_keywords(0, user_id)
        context, slot_index = runtime.as_context(context), runtime.buffers.slot_index[0]
        decision_id = runtime.last_decision_id + 1
        if operation != CHOOSE or not has_slate_scores(self.state, decision_id, slot_index):
            with self._call_agent():
                self.state.python_scores[:] = self._compute_scores(context, keywords)
        action = super()._query(operation, context, mask, user_id)
        if operation == CHOOSE:
            with self._call_agent():
                self._impose_action(context, runtime.as_mask(mask), action, keywords)
        return action

    @contextmanager
    def _call_agent(self) -> Iterator[None]:
        """Pass the slot index to a built-in agent, and attribute any exception to the agent."""
        try:
            with forward_slot_index(self.runtime, self._get_agent_runtime()):
                yield
        except Exception as error:
            raise self._make_member_error(0, error, self.runtime.last_decision_id) from error

    def _get_agent_runtime(self) -> AgentRuntime | None:
        runtime = getattr(self.agent, "runtime", None)
        return runtime if isinstance(runtime, AgentRuntime) else None

    def _compute_scores(self, context: Context, keywords: dict[str, Any]) -> Floats:
        scores = np.asarray(self.members[0].scores(context.copy(), **keywords), dtype=float)
        if scores.shape != (self.runtime.n_arms,) or not np.isfinite(scores).all():
            raise ValueError(f"scores must be {self.runtime.n_arms} finite numbers, not {scores}")
        return scores

    def _impose_action(
        self, context: Context, mask: Bits, action: int, keywords: dict[str, Any]
    ) -> None:
        """Make the wrapped agent count a decision for `action`."""
        # A built-in agent derives the arms' availability from the real mask, which `scores` lacks.
        if self._get_agent_runtime() is not None:
            if self.members[0].act(context.copy(), mask, **keywords) == action:
                return
            self._withdraw_agent_decision()
        single_arm_mask = np.eye(1, len(mask), action, np.int8)[0]
        if self.members[0].act(context.copy(), single_arm_mask, **keywords) != action:
            raise ValueError(f"act ignored a mask that offers only arm {action}")

    def _withdraw_agent_decision(self) -> None:
        if self._member_capabilities[0].can_withdraw:
            self.members[0].withdraw()
