"""The choice between the two loops, and the Python loop. One seed gives both one trajectory."""

from array import array
from collections import deque
from itertools import chain, compress, repeat
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Agent, Problem, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.choices import InvalidArmError, SlateChooser, Slot
from gorthaur_gym.core.default_methods import has_default_methods
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.simulation.trajectory import (
    Feedback,
    Trajectory,
    get_organic_observer,
    get_slot_rewards,
)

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
    actions, rewards, members = array("i"), array("d"), array("h")
    examined: list[bool] = []  # stays empty without slates
    blocks = map(feedback.sample_deliveries, repeat(_DELIVERY_BLOCK_SIZE))
    deliveries = chain.from_iterable(block.tolist() for block in blocks)
    pending_feedback: deque[list[tuple[Any, Slot, float]]] = deque()
    episode_starts, observe_events = [0], get_organic_observer(agent)

    context, info = env.reset(seed=seed)
    source = getattr(env.unwrapped, "source", None)
    for round_index, is_delivered in zip(range(round_count), deliveries, strict=False):
        if observe_events and (events := info.get("events")):
            observe_events(events)
        try:
            slate = choose(context, info.get("action_mask"), info.get("user_id"))
            shown_context = np.array(context)  # an environment may overwrite its observation
            action = slate[0][0] if slate_size == 1 else np.array([slot[0] for slot in slate])
            context, reward, terminated, truncated, info = env.step(action)
            if info.get("masked_action"):
                raise InvalidArmError(f"{get_label(agent)} played the masked arm {action}")
        except InvalidArmError as error:
            raise InvalidArmError(f"{error} in round {round_index}") from None

        if slate_size > 1:
            examined += (is_examined := np.asarray(info["examined"], bool).tolist())
            slot_rewards = get_slot_rewards(float(reward), info)
            shown = [
                (shown_context.copy(), slot, slot_reward)  # an agent may modify its argument
                for slot, slot_reward in compress(
                    zip(slate, slot_rewards, strict=True), is_examined
                )
            ]
            rewards.extend(slot_rewards)
        else:
            rewards.append(reward := float(reward))
            shown = [(shown_context, slate[0], reward)]
        for arm, member, _ in slate:
            actions.append(arm)
            members.append(member)
        pending_feedback.append(shown)
        if round_index >= delay:
            for due_context, (arm, _, keywords), slot_reward in pending_feedback.popleft():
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

    columns = actions, rewards, members, examined or np.ones(len(actions), bool)
    slots = [np.asarray(column).reshape(-1, slate_size) for column in columns]
    starts_episode = np.zeros(len(slots[0]), bool)
    starts_episode[episode_starts] = True
    return Trajectory._make([*slots, starts_episode])
