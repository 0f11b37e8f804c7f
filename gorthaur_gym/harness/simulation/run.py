"""One agent in one environment."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from gorthaur_gym.core.agent import Agent, Problem, check_is_agent, get_label, resolve_horizon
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
from gorthaur_gym.harness.simulation.evaluation import RunEvaluation
from gorthaur_gym.harness.simulation.holdout import measure_new_users
from gorthaur_gym.harness.simulation.locks import lock_objects
from gorthaur_gym.harness.simulation.loops import get_fallback_reason, play_run
from gorthaur_gym.harness.simulation.mask_recorder import MaskRecorder
from gorthaur_gym.harness.simulation.omissions import evaluate_valid_metrics
from gorthaur_gym.harness.simulation.result import (
    LEAVING_NOTE,
    TRAINED_NOTE,
    MetricUnavailableError,
    Result,
)
from gorthaur_gym.harness.simulation.targets import compute_target_status
from gorthaur_gym.harness.simulation.trajectory import Feedback, Trajectory

_HISTORY_NOTE = "on a history, a hit predicts what the user did, and does not show an effect on it"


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

    Returns:
        The trajectory and the metrics.

    Raises:
        ValueError: If an option is invalid, a trained agent does not fit the environment, or the
            agent plays an unavailable arm or has too few arms left for a slate.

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
        feedback.check_slate_size(problem.slate_size)
        if engine == "compiled" and (reason := get_fallback_reason(env, agent)):
            raise ValueError(f"the compiled loop cannot be used: {reason}")

        if reset:
            release_agent(agent)
            reset_agent(agent, problem, seed)
        is_compiled = engine != "step" and not get_fallback_reason(env, agent)
        is_unmodified = is_unmodified_table(env)
        audit = AuditWrapper(env) if scenario and not is_unmodified else None
        recorder = None if is_unmodified else MaskRecorder(audit or env, problem.n_arms)
        record_weights = getattr(agent, "record_weights", lambda decision_count: ())
        weight_samples = record_weights(problem.decision_count)
        trajectory = play_run(
            recorder or env, agent, problem, seed, feedback, scenario, is_compiled
        )
        capabilities = get_capabilities(agent)  # a stack gains a member with its first events
        member_weights = _collect_weights(agent, weight_samples)
        evaluation, omitted_metrics, played_scenario = _evaluate_trajectory(
            env, audit, scenario, problem, trajectory, seed
        )

        new_user_accuracy = None
        if scenario and holdout:
            try:
                _check_holdout(bool(training_problems), scenario, played_scenario, trajectory)
                totals = measure_new_users(env, agent, problem, scenario, seed, is_compiled)
                evaluation.user_totals["new_user_accuracy"] = totals
                new_user_accuracy = float(totals[0].sum() / totals[1].sum())
            except MetricUnavailableError as error:
                omitted_metrics["new_user_accuracy"] = str(error)

    arrays = _build_arrays(trajectory, problem)
    marks = played_scenario.marks if played_scenario else []
    mask_source: Any = recorder or evaluation.record
    for mask in (getattr(each, "available_arms", None) for each in (recorder, evaluation.record)):
        if mask is not None:  # a retired arm is one that no policy of this agent can play
            mask[list(getattr(agent, "retired_arms", ()))] = False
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
        max_episode_length=min(problem.episode_length or 0, round_count)
        if scenario and scenario.protocol.fatigue
        else None,
        member_names=capabilities.member_names,
        member_weights=member_weights if capabilities.member_names else None,
        marks=[mark for mark in marks if mark < len(arrays["actions"])],
        timestamps=_get_calendar_times(played_scenario, len(arrays["actions"])),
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
        scenario = replace(table.scenario, dataset=dataset, horizon=horizon, protocol=protocol)
        if holdout:  # the horizon is capped again, at the rows that remain
            return scenario.hold_out_users(holdout, rng)
        return scenario
    if holdout:
        raise ValueError("holdout needs a table environment, which identifies its users")
    return None


def _evaluate_trajectory(
    env: Any,
    audit: AuditWrapper | None,
    scenario: Scenario | None,
    problem: Problem,
    trajectory: Trajectory,
    seed: int,
) -> tuple[RunEvaluation, dict[str, str], Scenario | None]:
    """Return the metrics, the omitted ones, and the scenario that the agent's rounds followed."""
    if scenario is None:
        return RunEvaluation(), {}, None
    if audit:
        audit.probe_untested_arms(problem, seed)
    source: Any = audit.source if audit else env.unwrapped.source
    evaluation, omitted_metrics = evaluate_valid_metrics(scenario, source, audit, trajectory)
    return evaluation, omitted_metrics, source.scenario if evaluation.record else None


def _build_arrays(trajectory: Trajectory, problem: Problem) -> dict[str, Any]:
    """Return the fields of `Result` that have a row per round or episode."""
    actions, rewards, members, examined, starts_episode = trajectory
    arrays: dict[str, Any] = {"actions": actions, "rewards": rewards, "member_by_round": members}
    if problem.slate_size == 1:
        arrays = {name: array.ravel() for name, array in arrays.items()}
    else:
        arrays |= {"rewards": rewards.sum(axis=1), "slot_rewards": rewards, "examined": examined}
    if problem.episode_length:
        arrays["episode_starts"] = np.flatnonzero(starts_episode)
    return arrays


def _get_calendar_times(scenario: Scenario | None, round_count: int) -> Any:
    if scenario and scenario.has_visits and scenario.visits.warm_start.units_per_second:
        return scenario.arrival_dataset.timestamps[:round_count]
    return None


def _collect_weights(agent: Agent, samples: Any) -> Any:
    """Return the samples that the agent took and its final weights, or None if it has none."""
    if (weights := getattr(agent, "member_weights", None)) is None:
        return None
    rows = [*(row for row in samples if not np.isnan(row[0])), weights]
    return np.array([row for row in rows if len(row) == len(weights)], float)


def _list_notes(scenario: Scenario | None, is_trained: bool) -> tuple[str, ...]:
    if scenario is None:
        return ()
    protocol, notes = scenario.protocol, []
    if protocol.fatigue:
        notes.append(LEAVING_NOTE)
    if scenario.has_visits:
        notes.append(_HISTORY_NOTE)
    if is_trained and (
        scenario.has_visits or protocol.warm_start_fraction or protocol.episode_length
    ):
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
