"""One agent in one environment."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Agent, check_is_agent, get_label, resolve_horizon
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.ownership import release_agent
from gorthaur_gym.core.registry import make_agent, make_env
from gorthaur_gym.core.training import get_training_problems, iterate_nested_agents
from gorthaur_gym.core.validation import check_choice, check_count, check_number
from gorthaur_gym.core.warm_start import reset_agent
from gorthaur_gym.core.wrappers import get_step_limit
from gorthaur_gym.envs.scenario import MAX_HORIZON, Scenario
from gorthaur_gym.envs.stream import normalize_seed
from gorthaur_gym.envs.table import TableEnv, is_unmodified_table
from gorthaur_gym.harness.simulation.aligned_env import align_env, build_problem
from gorthaur_gym.harness.simulation.audit import AuditWrapper, Change
from gorthaur_gym.harness.simulation.custom_metrics import (
    MetricFunctions,
    compute_custom_metrics,
    validate_metrics,
)
from gorthaur_gym.harness.simulation.evaluation import RunEvaluation, evaluate_run
from gorthaur_gym.harness.simulation.holdout import (
    check_holdout_protocol,
    measure_new_user_accuracy,
    select_held_out_rows,
)
from gorthaur_gym.harness.simulation.locks import lock_objects
from gorthaur_gym.harness.simulation.loops import get_fallback_reason, run_episode
from gorthaur_gym.harness.simulation.mask_recorder import MaskRecorder
from gorthaur_gym.harness.simulation.omissions import evaluate_audited_run, list_unaudited_omissions
from gorthaur_gym.harness.simulation.result import (
    LEAVING_NOTE,
    TRAINED_NOTE,
    MetricUnavailableError,
    Result,
)
from gorthaur_gym.harness.simulation.session_evaluation import evaluate_session
from gorthaur_gym.harness.simulation.targets import compute_target_status
from gorthaur_gym.harness.simulation.trajectory import Feedback, Trajectory


def run(
    env: gym.Env[Any, Any] | str,
    agent: Agent | str,
    *,
    seed: int = 0,
    horizon: int | None = None,
    holdout: float = 0.0,
    delay: int = 0,
    drop: float = 0.0,
    reset: bool = True,
    engine: str = "auto",
    metrics: MetricFunctions | None = None,
) -> Result:
    """Play until the horizon and evaluate the run. The agent is left trained.

    An agent from `load` is not modified, unless `reset` is False: a copy starts from its training.

    Calls from several threads that share an environment or an agent run one at a time.

    Args:
        env: An id or an environment.
        agent: A name or an agent.
        seed: Seeds both the arrivals and the agent.
        horizon: The number of rounds, instead of the environment's; at most 500 million. A
            TimeLimit caps it, as does the row count if each row arrives once.
        holdout: The fraction of users excluded from the run, for measuring new-user accuracy.
        delay: How many rounds late each reward reaches the agent.
        drop: The fraction of rewards that never reach it.
        reset: False continues from the agent's current state.
        engine: "step" forces the Python loop, and "compiled" requires the compiled one.
        metrics: Functions from the `Result` to a number, by their key in `Result.summary()`.

    >>> run("Control-v0", "linucb", horizon=1000).accuracy > 0.95
    True
    """
    check_count("seed", seed, 0)
    check_number("holdout", holdout, 0, 1)
    check_choice("engine", engine, ("auto", "compiled", "step"))
    if horizon is not None:
        check_count("horizon", horizon, 1, MAX_HORIZON)
    seed = normalize_seed(seed)
    holdout_rng, feedback_rng = np.random.default_rng([seed, 1]).spawn(2)
    feedback = Feedback(delay, drop, feedback_rng)
    if reset or isinstance(agent, str):
        agent = make_agent(agent)
    check_is_agent(agent)
    env = make_env(env)
    env_name, metrics = get_env_label(env), validate_metrics(metrics, [env])

    with lock_objects(env.unwrapped, *iterate_nested_agents(agent)):
        training_problems = get_training_problems(agent, reset=reset)
        given_env, env = env, align_env(env, training_problems, get_label(agent))
        round_count = resolve_horizon(env, horizon)
        dataset = getattr(env.unwrapped, "dataset", None)
        scenario = _build_scenario(given_env, dataset, round_count, holdout, holdout_rng)
        round_count = scenario.horizon if scenario else round_count
        problem = replace(build_problem(env, training_problems), horizon=round_count)
        if engine == "compiled" and (reason := get_fallback_reason(env, agent)):
            raise ValueError(f"the compiled loop cannot be used: {reason}")

        if reset:
            release_agent(agent)
            reset_agent(agent, problem, seed)
        capabilities = get_capabilities(agent)
        is_compiled = engine != "step" and not get_fallback_reason(env, agent)
        is_unmodified = is_unmodified_table(env)
        is_audited = scenario and not scenario.protocol.is_interactive and not is_unmodified
        audit = AuditWrapper(env) if is_audited else None
        recorder = None if is_unmodified else MaskRecorder(audit or env, problem.n_arms)
        trajectory = run_episode(
            recorder or env, agent, seed, feedback, scenario, round_count, is_compiled
        )
        evaluation, omitted_metrics, played_scenario = _evaluate_trajectory(
            env, audit, scenario, trajectory, seed
        )

        new_user_accuracy = None
        if scenario and holdout:
            try:
                _check_holdout(bool(training_problems), scenario, played_scenario, trajectory)
                new_user_accuracy = measure_new_user_accuracy(
                    env, agent, scenario, seed, is_compiled
                )
            except MetricUnavailableError as error:
                omitted_metrics["new_user_accuracy"] = str(error)

    arrays = _build_arrays(trajectory, scenario.protocol.slate_size if scenario else 1)
    marks = played_scenario.marks if played_scenario else []
    mask_source: Any = recorder or evaluation.record
    result = Result(
        **vars(evaluation),
        **arrays,
        env=env_name,
        agent=get_label(agent),
        seed=seed,
        simulated=bool(scenario and scenario.dataset.simulated),
        engine="compiled" if is_compiled else "step",
        n_arms=problem.n_arms,
        available_arms=mask_source.available_arms,
        primary_metric=getattr(env.unwrapped, "primary_metric", "accuracy"),
        member_names=capabilities.member_names,
        marks=[mark for mark in marks if mark < len(arrays["actions"])],
        new_user_accuracy=new_user_accuracy,
        diversity_target=capabilities.diversity_target,
        metric_targets=capabilities.metric_targets,
        notes=_list_notes(scenario, bool(training_problems)),
        omitted_metrics=omitted_metrics,
    )
    try:
        status = compute_target_status(result, played_scenario or scenario, audit)
        result = replace(result, target_status=status)
    except MetricUnavailableError as error:
        result.omitted_metrics["target_status"] = str(error)
    result.custom_metrics.update(compute_custom_metrics(metrics, result))
    return result


def get_env_label(env: gym.Env[Any, Any]) -> str:
    """Return an environment's label in tables: its id, or the name of a user's dataset."""
    base_env = env.unwrapped
    if base_env.spec and base_env.spec.id != "Table-v0":
        return base_env.spec.id
    return base_env.dataset.name if isinstance(base_env, TableEnv) else type(base_env).__name__


def _build_scenario(
    env: gym.Env[Any, Any], dataset: Any, horizon: int, holdout: float, rng: np.random.Generator
) -> Scenario | None:
    """Return the run's scenario on the aligned `dataset`, or None unless `env` is a table."""
    table = env.unwrapped
    if isinstance(table, TableEnv):
        protocol = table.scenario.protocol.limit_episode_length(get_step_limit(env))
        check_holdout_protocol(holdout, protocol)
        scenario = table.scenario
        excluded_rows = select_held_out_rows(scenario, holdout, rng) if holdout else None
        return replace(
            scenario,
            dataset=dataset,
            horizon=horizon,
            excluded_rows=excluded_rows,
            protocol=protocol,
        )
    if holdout:
        raise ValueError("holdout needs a table environment, which identifies its users")
    return None


def _evaluate_trajectory(
    env: Any,
    audit: AuditWrapper | None,
    scenario: Scenario | None,
    trajectory: Trajectory,
    seed: int,
) -> tuple[RunEvaluation, dict[str, str], Scenario | None]:
    """Return the metrics, the omitted ones, and the scenario that the agent's rounds followed."""
    if scenario is None:
        return RunEvaluation(), {}, None
    if scenario.protocol.is_interactive:
        if not is_unmodified_table(env):
            return RunEvaluation(), list_unaudited_omissions(scenario), None
        shape = -1, scenario.protocol.slate_size
        actions, rewards = trajectory.actions.reshape(shape), trajectory.rewards.reshape(shape)
        rows = env.unwrapped.session.state.rows[: len(actions)].copy()
        return *evaluate_session(scenario, rows, actions, rewards), scenario
    if audit is None:
        stream_seed = env.unwrapped.stream.seed
        return (
            evaluate_run(scenario, stream_seed, trajectory.actions, trajectory.rewards),
            {},
            scenario,
        )
    audit.probe_untested_arms(seed)
    stream = None if Change.STEPS in audit.find_changes() else audit.stream
    return *evaluate_audited_run(
        audit, scenario, trajectory.rewards
    ), stream.scenario if stream else None


def _build_arrays(trajectory: Trajectory, slate_size: int) -> dict[str, Any]:
    """Return the fields of `Result` that have a row per round or episode."""
    arrays: dict[str, Any] = {
        "actions": trajectory.actions,
        "rewards": trajectory.rewards,
        "member_by_round": trajectory.members,
    }
    if slate_size > 1:
        arrays |= {"slot_rewards": trajectory.rewards, "examined": trajectory.examined}
        arrays = {name: array.reshape(-1, slate_size) for name, array in arrays.items()}
        arrays["rewards"] = arrays["rewards"].sum(axis=1)
    return arrays | {"episode_starts": trajectory.episode_starts}


def _list_notes(scenario: Scenario | None, is_trained: bool) -> tuple[str, ...]:
    if scenario is None:
        return ()
    protocol, notes = scenario.protocol, []
    if protocol.fatigue:
        notes.append(LEAVING_NOTE)
    if is_trained and (protocol.warm_start_fraction or protocol.episode_length):
        notes.append(TRAINED_NOTE)
    return tuple(notes)


def _check_holdout(
    is_trained: bool, scenario: Scenario, played_scenario: Scenario | None, trajectory: Trajectory
) -> None:
    """Raise MetricUnavailableError unless the run supports a new-user accuracy."""
    if is_trained:
        raise MetricUnavailableError(
            "the agent was trained before this run, so it may have seen the held-out users"
        )
    if played_scenario is None:
        raise MetricUnavailableError(Change.STEPS.value)
    if played_scenario.excluded_rows is not scenario.excluded_rows:
        raise MetricUnavailableError("a wrapper or subclass replaces the held-out users")
    if played_scenario.phase_starts[-1] >= len(trajectory.actions):
        raise MetricUnavailableError("the episode ends before the last drift")
