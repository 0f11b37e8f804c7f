"""The properties of an agent that the harness and the portfolios depend on.

Each check receives a factory of copies of the agent, and raises if the property does not hold.
"""

import copy
import pickle
import random
import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.user_ids import make_user_keywords
from gorthaur_gym.core.warm_start import WarmStartData
from gorthaur_gym.harness.conformance.scenario import (
    ALL_ROUNDS,
    FIRST_HALF,
    FIRST_QUARTER,
    SECOND_HALF,
    CheckScenario,
    ProtocolViolationError,
)
from gorthaur_gym.harness.provenance.pickling import pickle_with_code

AgentFactory = Callable[[], Any]
CheckFunction = Callable[[AgentFactory, CheckScenario], None]


class Check(NamedTuple):
    title: str
    function: CheckFunction
    prerequisites: tuple[CheckFunction, ...]


CHECKS: list[Check] = []  # in execution order


def _register_check(
    title: str, *prerequisites: CheckFunction
) -> Callable[[CheckFunction], CheckFunction]:
    """Return a decorator that adds a check, which runs only if its `prerequisites` pass."""

    def register_function(function: CheckFunction) -> CheckFunction:
        CHECKS.append(Check(title, function, prerequisites))
        return function

    return register_function


@_register_check("completes a run with valid actions")
def check_actions(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    scenario.reset_and_run(agent_factory())


@_register_check("respects masks", check_actions)
def check_masks(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = scenario.reset_agent(agent_factory())
    arm_count, rng = scenario.problem.n_arms, np.random.default_rng(2)
    for round_index in ALL_ROUNDS:
        mask = (rng.random(arm_count) < rng.choice([0, 0.5, 1])).astype(np.int8)
        mask[rng.integers(arm_count)] = 1
        action = scenario.select_action(agent, scenario.contexts[round_index].copy(), mask)
        scenario.send_feedback(agent, round_index, action)


@_register_check("does not mutate its arguments", check_actions)
def check_arguments_unchanged(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = scenario.reset_agent(agent_factory())
    for original, rewards in zip(scenario.contexts, scenario.rewards, strict=True):
        context, mask = original.copy(), np.ones(scenario.problem.n_arms, np.int8)
        action = scenario.select_action(agent, context, mask)
        if not (np.array_equal(context, original) and mask.all()):
            raise ProtocolViolationError("act mutated the context or the mask; modify a copy")
        agent.observe(context, action, rewards.item(action))
        if not np.array_equal(context, original):
            raise ProtocolViolationError("observe mutated the context; modify a copy")


@_register_check("accepts fractional rewards", check_actions)
def check_fractional_rewards(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    replace(scenario, rewards=0.25 + scenario.rewards / 2).reset_and_run(agent_factory())


@_register_check("accepts off-policy feedback, or has learns_from_others = False", check_actions)
def check_off_policy_feedback(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = scenario.reset_agent(agent_factory())
    if get_capabilities(agent).learns_from_others:
        for round_index in FIRST_HALF:
            scenario.send_feedback(agent, round_index, round_index % scenario.problem.n_arms)
        scenario.run_rounds(agent, SECOND_HALF)


@_register_check("accepts delayed, out-of-order and missing feedback", check_actions)
def check_delayed_feedback(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = scenario.reset_agent(agent_factory())
    actions = [scenario.select_action(agent, scenario.contexts[i].copy()) for i in FIRST_HALF]
    for round_index in np.random.default_rng(3).permutation(FIRST_HALF)[::2].tolist():
        scenario.send_feedback(agent, round_index, actions[round_index])
    scenario.run_rounds(agent, SECOND_HALF)


@_register_check(
    "fills slates, with feedback for only some slots", check_masks, check_delayed_feedback
)
def check_slates(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    arm_count = scenario.problem.n_arms
    slate_size = min(max(scenario.problem.slate_size, 3), arm_count)
    agent = scenario.reset_agent(agent_factory(), slate_size=slate_size)
    for round_index in range(max(len(ALL_ROUNDS) // slate_size, 2)):
        context, mask, slate = scenario.contexts[round_index], np.ones(arm_count, np.int8), []
        for _ in range(slate_size):
            slate.append(scenario.select_action(agent, context.copy(), mask.copy()))
            mask[slate[-1]] = 0
        for arm in slate[: 1 + round_index % slate_size]:
            scenario.send_feedback(agent, round_index, arm)


@_register_check("accepts end_episode(terminated), if it has that method", check_actions)
def check_episodes(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent, max_length = agent_factory(), scenario.problem.episode_length or 5
    if not get_capabilities(agent).can_end_episode:
        return
    scenario.reset_agent(agent, episode_length=max_length)
    # A portfolio member may play no round of an episode, hence the length 0.
    for episode_index, length in enumerate([0, 1, max_length, 2, 0, max_length] * 3):
        start = 5 * episode_index
        scenario.run_rounds(agent, ALL_ROUNDS[start : start + min(length, max_length)])
        agent.end_episode(length < max_length)


@_register_check("runs after a warm start", check_off_policy_feedback)
def check_warm_start(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    contexts, rewards = scenario.contexts[-8:].copy(), scenario.rewards[-8:].copy()
    offered = np.zeros(rewards.shape, np.int8)
    offered[:, :8] = 1
    data = WarmStartData(contexts, rewards * offered, offered)
    scenario.run_rounds(scenario.reset_agent(agent_factory(), warm_start_data=data), FIRST_QUARTER)


@_register_check("runs without a seed", check_actions)
def check_optional_seed(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = agent_factory()
    agent.reset(scenario.problem)
    scenario.run_rounds(agent, FIRST_HALF)


@_register_check("runs without a horizon, or raises ValueError in reset", check_actions)
def check_optional_horizon(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = agent_factory()
    try:
        agent.reset(replace(scenario.problem, horizon=None), seed=0)
    except ValueError:
        return
    scenario.run_rounds(agent, FIRST_HALF)


@_register_check("resizes to each problem on reset", check_actions)
def check_resize(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = agent_factory()
    scenario.reset_and_run(agent, FIRST_QUARTER)
    for shape in ((1, 2), (11, 7)):
        CheckScenario.generate_synthetic(*shape).reset_and_run(agent, FIRST_QUARTER)


@_register_check("does not use the global random generators", check_actions)
def check_global_generators(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent, initial_states = agent_factory(), _get_global_generator_states()
    scenario.reset_and_run(agent)
    states = _get_global_generator_states()
    if changed := [name for name in initial_states if states[name] != initial_states[name]]:
        raise ProtocolViolationError(
            f"it seeds or draws from {' and '.join(changed)}, which affects other portfolio members"
        )


@_register_check("supports deepcopy and pickle, for holdouts and worker processes", check_actions)
def check_serialization(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    scenario.reset_and_run(_copy_via_pickle(agent_factory()), FIRST_QUARTER)
    agent = agent_factory()
    scenario.reset_and_run(agent, FIRST_HALF)
    copy.deepcopy(agent)
    _copy_via_pickle(agent)


@_register_check("is deterministic for a fixed seed", check_actions)
def check_determinism(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    expected, actual = (scenario.reset_and_run(agent_factory()) for _ in range(2))
    hint = "draw from np.random.default_rng(seed)"
    _assert_equal_actions(expected, actual, "two runs with seed 0", hint)


@_register_check("clears its state on reset", check_determinism)
def check_reset(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = agent_factory()
    expected, actual = (scenario.reset_and_run(agent) for _ in range(2))
    hint = "initialize state in reset, not __init__"
    _assert_equal_actions(expected, actual, "two consecutive runs", hint)


@_register_check("accepts any array-like context", check_determinism)
def check_array_like_contexts(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    expected = scenario.reset_and_run(agent_factory(), FIRST_HALF)
    converters: dict[str, Callable[..., Any]] = {
        "lists": lambda context: context.tolist(),
        "bool arrays": lambda context: context.astype(bool),
        "float arrays": lambda context: context.astype(float),
    }
    if scenario.problem.context_type == "real":
        del converters["bool arrays"]
    hint = "use np.asarray(context, float)"
    for name, convert in converters.items():
        actual = scenario.reset_and_run(agent_factory(), FIRST_HALF, convert)
        _assert_equal_actions(
            expected, actual, f"{scenario.contexts.dtype} arrays and {name}", hint
        )


@_register_check("selects the same actions as its copies", check_determinism, check_serialization)
def check_copy_equivalence(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = agent_factory()
    scenario.reset_and_run(agent, FIRST_HALF)
    copies = {"a deep copy": copy.deepcopy(agent), "a pickled copy": _copy_via_pickle(agent)}
    expected = scenario.run_rounds(agent, SECOND_HALF)
    hint = "store all state on the instance"
    for name, agent_copy in copies.items():
        actual = scenario.run_rounds(agent_copy, SECOND_HALF)
        _assert_equal_actions(expected, actual, f"the agent and {name}", hint)


@_register_check("has valid, side-effect-free scores and probabilities, if any", check_determinism)
def check_queries(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = scenario.reset_agent(agent_factory())
    methods = _list_query_methods(agent)
    actual = []
    for round_index in FIRST_HALF if methods else ():
        for name in methods:
            _validate_query(agent, name, scenario, round_index)
        actual += scenario.run_rounds(agent, [round_index])
    expected = scenario.reset_and_run(agent_factory(), range(len(actual)))
    hint = "draw no random numbers in scores or probabilities"
    _assert_equal_actions(expected, actual, "runs with and without queries", hint)


@_register_check("accepts user ids, if it has uses_user_id = True", check_queries)
def check_user_ids(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    agent = agent_factory()
    if not get_capabilities(agent).uses_user_id:
        return
    scenario.reset_agent(agent)
    for round_index, user_id in zip(FIRST_HALF, cycle([0, "user 1", 2**40, None, "7"])):
        context, keywords = scenario.contexts[round_index], make_user_keywords(user_id)
        for name in _list_query_methods(agent):
            _validate_query(agent, name, scenario, round_index, **keywords)
        action = scenario.select_action(agent, context.copy(), **keywords)
        agent.observe(
            context.copy(), action, scenario.rewards.item(round_index, action), **keywords
        )


@_register_check("accepts real-valued contexts, or raises ValueError in reset", check_queries)
def check_real_contexts(agent_factory: AgentFactory, scenario: CheckScenario) -> None:
    problem, agent = scenario.problem, agent_factory()
    scenario = CheckScenario.generate_synthetic(problem.n_features, problem.n_arms, "real")
    try:
        scenario.reset_agent(agent)
    except ValueError:
        return
    for round_index in FIRST_HALF:
        for name in _list_query_methods(agent):
            _validate_query(agent, name, scenario, round_index)
        scenario.run_rounds(agent, [round_index])


def _list_query_methods(agent: Any) -> list[str]:
    return [name for name in ("scores", "probabilities") if hasattr(agent, name)]


def _validate_query(
    agent: Any, name: str, scenario: CheckScenario, round_index: int, **keywords: Any
) -> None:
    context = scenario.contexts[round_index].copy()
    try:
        values = np.asarray(getattr(agent, name)(context, **keywords), float)
    except NotImplementedError:
        return
    if values.shape != (scenario.problem.n_arms,) or not np.isfinite(values).all():
        raise ProtocolViolationError(f"{name} must return one finite number per arm, not {values}")
    if name == "probabilities" and not (values.min() >= 0 and np.isclose(values.sum(), 1)):
        raise ProtocolViolationError(f"{name} must be non-negative and sum to 1, not {values}")


def _assert_equal_actions(expected: list[int], actual: list[int], subject: str, hint: str) -> None:
    if actual != expected:
        raise ProtocolViolationError(f"{subject} produce different actions; {hint}")


def _copy_via_pickle(agent: Any) -> Any:
    """Serialize `agent` as for a worker process, which supports lambdas and local classes."""
    return pickle.loads(pickle_with_code(agent))


def _get_global_generator_states() -> dict[str, bytes]:
    states = {"random": random.getstate(), "np.random": np.random.get_state()}  # noqa: NPY002
    if "torch" in sys.modules:
        states["torch"] = sys.modules["torch"].get_rng_state().numpy()
    return {name: pickle.dumps(state) for name, state in states.items()}
