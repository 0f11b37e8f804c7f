"""Short, deterministic runs for the conformance checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Agent, Problem
from gorthaur_gym.core.validation import as_arm, as_context
from gorthaur_gym.core.warm_start import reset_agent

ROUND_COUNT = 200
ALL_ROUNDS = range(ROUND_COUNT)
FIRST_QUARTER = range(ROUND_COUNT // 4)
FIRST_HALF, SECOND_HALF = range(ROUND_COUNT // 2), range(ROUND_COUNT // 2, ROUND_COUNT)


class ProtocolViolationError(Exception):
    """An agent violated the agent protocol."""


@dataclass(frozen=True)
class CheckScenario:
    """A context and a synthetic reward per arm for each round.

    The mean reward increases with the arm index, so that learning changes the actions.
    """

    problem: Problem
    contexts: NDArray[Any]
    rewards: NDArray[np.float64]

    @classmethod
    def generate_synthetic(
        cls, feature_count: int, arm_count: int, context_type: str = "binary"
    ) -> Self:
        rng = np.random.default_rng(0)
        distinct_contexts: NDArray[Any] = rng.integers(2, size=(8, feature_count), dtype=np.int8)
        distinct_contexts[0], distinct_contexts[1] = 0, 1
        problem = Problem(feature_count, arm_count, ROUND_COUNT, context_type=context_type)
        if context_type == "real":
            factors = rng.normal(size=distinct_contexts.shape) * np.geomspace(
                0.1, 10, feature_count
            )
            distinct_contexts = (distinct_contexts * factors).astype(np.float32)
        return cls._from_contexts(problem, rng.choice(distinct_contexts, ROUND_COUNT))

    @classmethod
    def from_env(cls, env: gym.Env[Any, Any]) -> Self:
        # The checks reset the agent dozens of times, so only one has warm-start data, its own.
        problem, contexts = replace(Problem.of(env), warm_start_data=None), []
        action = np.arange(problem.slate_size) if problem.slate_size > 1 else 0
        context, _ = env.reset(seed=0)
        for _ in ALL_ROUNDS:
            contexts.append(as_context(context, problem.n_features, problem.context_type))
            context, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                context, _ = env.reset()
        return cls._from_contexts(problem, np.array(contexts))

    @classmethod
    def _from_contexts(cls, problem: Problem, contexts: NDArray[Any]) -> Self:
        probabilities = (np.arange(problem.n_arms) + 1) / (problem.n_arms + 1)
        uniforms = np.random.default_rng(1).random((ROUND_COUNT, problem.n_arms))
        return cls(problem, contexts, (uniforms < probabilities).astype(float))

    def reset_agent(self, agent: Agent, **problem_changes: Any) -> Agent:
        reset_agent(agent, replace(self.problem, **problem_changes), seed=0)
        return agent

    def select_action(self, agent: Agent, context: Any, mask: Any = None, **keywords: Any) -> int:
        """Return the result of `agent.act`, which must be an available arm."""
        original_mask = None if mask is None else np.array(mask, np.int8)
        action = agent.act(context, mask, **keywords)
        try:
            arm = as_arm(action, self.problem.n_arms)
        except ValueError as error:
            raise ProtocolViolationError(f"act returned an invalid action: {error}") from None
        if original_mask is not None and not original_mask[arm]:
            raise ProtocolViolationError(
                f"act returned arm {arm}, but the mask was {original_mask}"
            )
        return arm

    def send_feedback(
        self, agent: Agent, round_index: int, action: int, convert: Callable[..., Any] = np.array
    ) -> None:
        """Call `agent.observe` with `convert(context)` and the reward of `action` in that round."""
        context = convert(self.contexts[round_index])
        agent.observe(context, action, self.rewards.item(round_index, action))

    def run_rounds(
        self,
        agent: Agent,
        rounds: Sequence[int] = ALL_ROUNDS,
        convert: Callable[..., Any] = np.array,
    ) -> list[int]:
        """Call `act` and `observe` with `convert(context)` in each round; return the actions."""
        actions = []
        for round_index in rounds:
            actions.append(self.select_action(agent, convert(self.contexts[round_index])))
            self.send_feedback(agent, round_index, actions[-1], convert)
        return actions

    def reset_and_run(
        self,
        agent: Agent,
        rounds: Sequence[int] = ALL_ROUNDS,
        convert: Callable[..., Any] = np.array,
    ) -> list[int]:
        return self.run_rounds(self.reset_agent(agent), rounds, convert)
