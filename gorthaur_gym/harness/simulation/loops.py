"""The choice between the two loops, and the Python loop. One seed gives both one trajectory."""

from array import array
from collections import deque
from itertools import chain, repeat
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Agent, Problem, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.choices import InvalidArmError, SlateChooser
from gorthaur_gym.core.default_methods import has_default_methods
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.simulation.trajectory import Feedback, Trajectory, get_slot_rewards

_DELIVERY_BLOCK_SIZE = 4096


def get_fallback_reason(env: gym.Env[Any, Any], agent: Agent) -> str | None:
    """Return why the compiled loop cannot be used, or None if it can."""
    if not (isinstance(env, TableEnv) and has_default_methods(env, "reset", "step")):
        return "the environment is wrapped, overrides a method or is not a table environment"
    if not get_capabilities(agent).is_compiled:
        return "the agent or one of its members is implemented in Python or overrides a method"
    return None


def play_run(
    env: gym.Env[Any, Any],
    agent: Agent,
    problem: Problem,
    seed: int,
    feedback: Feedback,
    scenario: Scenario | None,
    is_compiled: bool,
) -> Trajectory:
    """Run one of the two loops. A table environment uses `scenario` instead of its default."""
    table: Any = env.unwrapped
    if scenario:
        table.scenario_override = scenario
    try:
        if not is_compiled:
            return run_python_loop(env, agent, problem, seed, feedback)
        # Imported here, so that importing the package does not load Numba.
        from gorthaur_gym.harness.simulation.compiled_loop import run_compiled_loop

        env.reset(seed=seed)
        return run_compiled_loop(table.source, agent, problem, feedback)
    finally:
        vars(table).pop("scenario_override", None)


def run_python_loop(
    env: gym.Env[Any, Any], agent: Any, problem: Problem, seed: int, feedback: Feedback
) -> Trajectory:
    """Call `act`, `step` and `observe` until the run ends, for at most `problem.horizon` rounds."""
    slate_size, delay, round_count = problem.slate_size, feedback.delay, problem.horizon or 0
    # With late or missing feedback, a context and an action can match the wrong decision.
    choose = SlateChooser(agent, problem.n_arms, slate_size, not feedback.is_immediate).choose
    reports_episodes = problem.episode_length and get_capabilities(agent).can_end_episode
    actions, rewards, members, examined = array("i"), array("d"), array("h"), array("b")
    blocks = map(feedback.sample_deliveries, repeat(_DELIVERY_BLOCK_SIZE))
    deliveries = chain.from_iterable(block.tolist() for block in blocks)
    pending_feedback: deque[tuple[int, Any, int, float, dict[str, Any]]] = deque()
    episode_starts = [0]

    context, info = env.reset(seed=seed)
    source = getattr(env.unwrapped, "source", None)
    for round_index, is_delivered in zip(range(round_count), deliveries, strict=False):
        try:
            slate = choose(context, info.get("action_mask"), info.get("user_id"))
            shown_context = np.array(context)  # an environment may overwrite its observation
            action = slate[0][0] if slate_size == 1 else np.array([slot[0] for slot in slate])
            context, reward, terminated, truncated, info = env.step(action)
            if info.get("masked_action"):
                raise InvalidArmError(f"{get_label(agent)} played the masked arm {action}")
        except InvalidArmError as error:
            raise InvalidArmError(f"{error} in round {round_index}") from None

        for slot_index, (arm, member, keywords) in enumerate(slate):
            if slate_size == 1:
                slot_reward, is_examined = float(reward), True
            else:
                if slot_index == 0:
                    slot_rewards = get_slot_rewards(float(reward), info)
                slot_reward = slot_rewards[slot_index]
                is_examined = bool(info["examined"][slot_index])
                shown_context = shown_context.copy()  # an agent may modify its argument
            actions.append(arm)
            rewards.append(slot_reward)
            members.append(member)
            examined.append(is_examined)
            if is_examined:
                due_round = round_index + delay
                pending_feedback.append((due_round, shown_context, arm, slot_reward, keywords))
        while pending_feedback and pending_feedback[0][0] == round_index:
            _, due_context, arm, slot_reward, keywords = pending_feedback.popleft()
            if is_delivered:
                agent.observe(due_context, arm, slot_reward, **keywords)

        if terminated or truncated:
            if reports_episodes:
                agent.end_episode(bool(terminated))
            if not problem.episode_length or info.get("run_complete"):
                break
            if round_index + 1 < round_count:
                context, info = env.reset()
                if getattr(env.unwrapped, "source", None) is not source:
                    break  # a wrapper ended the last user's episode, so a new run has begun
                episode_starts.append(round_index + 1)

    columns = actions, rewards, members, np.frombuffer(examined, bool)
    slots = [np.asarray(column).reshape(-1, slate_size) for column in columns]
    starts_episode = np.zeros(len(slots[0]), bool)
    starts_episode[episode_starts] = True
    return Trajectory._make([*slots, starts_episode])
