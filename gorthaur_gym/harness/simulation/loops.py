"""The Python loop and the compiled loop. For one seed, both produce the same trajectory."""

from array import array
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Agent, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.default_methods import has_default_methods
from gorthaur_gym.core.validation import as_arm
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.stream import Stream
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.simulation.session_loops import run_compiled_session, run_python_session
from gorthaur_gym.harness.simulation.trajectory import Feedback, Trajectory, make_masked_arm_error

_BLOCK_SIZE = 4096


def get_fallback_reason(env: gym.Env[Any, Any], agent: Agent) -> str | None:
    """Return why the compiled loop cannot be used, or None if it can."""
    if not (isinstance(env, TableEnv) and has_default_methods(env, "reset", "step")):
        return "the environment is wrapped, overrides a method or is not a table environment"
    if not get_capabilities(agent).is_compiled:
        return "the agent or one of its members is implemented in Python or overrides a method"
    return None


def run_episode(
    env: gym.Env[Any, Any],
    agent: Agent,
    seed: int,
    feedback: Feedback,
    scenario: Scenario | None,
    round_count: int,
    is_compiled: bool,
) -> Trajectory:
    """Run one of the two loops. A table environment uses `scenario` instead of its default."""
    if scenario is None:
        return run_python_loop(env, agent, seed, feedback, round_count)
    table: Any = env.unwrapped
    table.scenario_override = scenario
    try:
        if scenario.protocol.is_interactive:
            if is_compiled:
                return run_compiled_session(env, agent, seed, feedback)
            return run_python_session(env, agent, seed, feedback, scenario)
        if is_compiled:
            return run_compiled_loop(env, agent, seed, feedback)
        return run_python_loop(env, agent, seed, feedback, round_count)
    finally:
        del table.scenario_override


def run_compiled_loop(env: Any, agent: Any, seed: int | None, feedback: Feedback) -> Trajectory:
    # Imported here, so that importing the package does not load Numba.
    from gorthaur_gym.harness.simulation.compiled_loop import compile_block_runner

    env.reset(seed=seed)
    scenario, dtype = env.stream.scenario, agent.runtime.context_dtype
    run_block = compile_block_runner(dtype)
    user_hashes = scenario.dataset.user_hashes if scenario.expose_user_id else np.empty(0, np.int64)
    trajectory = Trajectory(
        *(np.empty(scenario.round_count, dtype) for dtype in (np.int32, np.float64, np.int16))
    )
    recent_contexts = np.zeros((feedback.delay + 1, scenario.dataset.n_features), dtype)
    recent_users = np.zeros(feedback.delay + 1, np.int64)
    is_learning = not get_capabilities(agent).is_frozen
    no_masks = np.empty((0, scenario.dataset.n_arms), np.int8)
    for block in Stream(scenario, env.stream.seed):
        masks = block.get_masks()
        failed_round = run_block(
            agent.runtime.address,
            block.start,
            block.get_contexts().astype(dtype, copy=False),
            user_hashes,
            no_masks if masks is None else masks,
            block.reward_uniforms,
            block.rows,
            *block.world.reward_table,
            feedback.sample_deliveries(len(block.rows)) & is_learning,
            recent_contexts,
            recent_users,
            not feedback.is_immediate,
            *trajectory[:3],
        )
        if failed_round >= 0:
            raise make_masked_arm_error(agent, trajectory.actions[failed_round], failed_round)
    return trajectory


def run_python_loop(
    env: gym.Env[Any, Any], agent: Any, seed: int | None, feedback: Feedback, round_count: int
) -> Trajectory:
    """Call `act`, `step` and `observe` until the episode ends or `round_count` is reached."""
    actions, rewards, members = array("i"), array("d"), array("h")
    arm_count = int(env.action_space.n)  # type: ignore[attr-defined]
    capabilities = get_capabilities(agent)
    has_members = bool(capabilities.member_names)
    # With late or missing feedback, a context and an action can match the wrong decision.
    uses_decisions = capabilities.has_decisions and not feedback.is_immediate
    delayed_feedback: deque[tuple[Any, int, float, dict[str, Any]]] = deque()
    deliveries: list[bool] = []
    no_keywords: dict[str, Any] = {}
    uses_user_id = capabilities.uses_user_id

    context, info = env.reset(seed=seed)
    for round_index in range(round_count):
        mask = info.get("action_mask")
        keywords = (
            {"user_id": info["user_id"]} if uses_user_id and "user_id" in info else no_keywords
        )
        if uses_decisions:
            keywords = keywords | {"decision": agent.decide(context, mask, **keywords)}
            action = keywords["decision"].action
        elif keywords:
            action = agent.act(context, mask, **keywords)
        else:
            action = agent.act(context, mask)
        if type(action) is not int or not 0 <= action < arm_count:
            try:
                action = as_arm(action, arm_count)
            except ValueError as error:
                raise ValueError(f"{get_label(agent)} in round {round_index}: {error}") from None
        if mask is not None and not mask[action]:
            raise make_masked_arm_error(agent, action, round_index)
        context_copy = np.array(context)  # a user's environment may overwrite its observation
        context, reward, terminated, truncated, info = env.step(action)
        if info.get("masked_action"):
            raise make_masked_arm_error(agent, action, round_index)
        actions.append(action)
        rewards.append(float(reward))
        members.append(agent.last_member if has_members else -1)

        delayed_feedback.append((context_copy, action, rewards[-1], keywords))
        deliveries = deliveries or feedback.sample_deliveries(_BLOCK_SIZE).tolist()[::-1]
        is_delivered = deliveries.pop()
        if len(delayed_feedback) > feedback.delay:
            due_context, due_action, due_reward, due_keywords = delayed_feedback.popleft()
            if is_delivered:
                agent.observe(due_context, due_action, due_reward, **due_keywords)
        if terminated or truncated:
            break
    return Trajectory(np.asarray(actions), np.asarray(rewards), np.asarray(members))
