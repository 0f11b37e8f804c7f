"""Off-policy evaluation: estimates of agents' mean reward from a log."""

import copy
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gorthaur_gym.core.agent import Agent, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.metrics import compute_diversity
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.core.validation import check_count, check_number
from gorthaur_gym.datasets.options import InteractionOptions
from gorthaur_gym.offline.decision_log import DecisionLog
from gorthaur_gym.offline.estimators import WeightedRewards
from gorthaur_gym.offline.evaluation import (
    evaluate_fixed_policy,
    get_acceptance_rate,
    run_rejection_sampling,
    train_agent,
)
from gorthaur_gym.offline.events import Events, read_log
from gorthaur_gym.offline.intervals import Estimate, pool_estimates
from gorthaur_gym.offline.items import ITEM_OPTIONS, attach_items
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.matching import align_logs
from gorthaur_gym.offline.results import (
    Diagnostics,
    Evaluation,
    Row,
    build_empty_evaluation,
    build_row,
    evaluate_positions,
    find_failure_reason,
)
from gorthaur_gym.offline.reward_model import RewardModel
from gorthaur_gym.offline.slates import SlateWeighting
from gorthaur_gym.offline.stored_decisions import is_decision_log_path, read_decision_log
from gorthaur_gym.tabular.reading import Source

_MIN_ROUNDS_PER_ARM = 10
_MAX_SEEDS = 10_000
_SEED_NAMESPACE = int.from_bytes(b"replay")
_ESTIMATORS = {
    "inverse-propensity": WeightedRewards.estimate_inverse_propensity,
    "self-normalised": WeightedRewards.estimate_self_normalised,
    "doubly-robust": WeightedRewards.estimate_doubly_robust,
}


def replay(
    log: Source | Events | Log | DecisionLog,
    agents: Agent | str | Sequence[Agent | str],
    *,
    train: float = 0.0,
    seeds: int = 5,
    seed: int = 0,
    click_model: str | None = None,
    examination: Sequence[float] | None = None,
    items: Source | None = None,
    **read_options: object,
) -> pd.DataFrame:
    """Estimate each agent's accuracy from a log. The agents are copied, and not modified.

    A learning agent is evaluated by rejection sampling, and a frozen one by the inverse-propensity,
    self-normalised and doubly robust estimators. The first row describes the logging policy.

    Args:
        log: A path or DataFrame with one row per logged action, the result of `read_log`, a
            `Log`, or a `DecisionLog` or its path.
        agents: Agents or their names.
        train: The initial fraction of the log on which agents are trained. They are then frozen
            and evaluated on the remaining rounds.
        seeds: The number of runs that are averaged for a learning agent.
        seed: The first seed.
        click_model: For slates: "independent", "position" or "cascade". The first two allow
            narrower intervals. The default estimator is valid under all three, unless the
            propensities are marginal, which excludes "cascade".
        examination: For the "position" model, the probability that each position is examined.
            Default: 1 / log₂(position + 1), as in the environments.
        items: A table with one row per item, whose columns become the arms' features. For a `Log`
            or a `DecisionLog`, its ids are the arm names, or else the arm indices.
        **read_options: Passed to `read_log`, such as `action="item"` or `uniform=True`. A `Log`
            or a `DecisionLog` takes only those that apply to `items`.

    Returns:
        One row per agent and estimator: `accuracy` with its 95% interval from `low` to `high`,
        `effective_size`, `rounds`, `diversity`, `uncovered`, a `note`, and the `difference` from
        the logging policy with its interval. For slates, one such row has the `position` "all"
        and a `slate_reward`, and one follows for each position from "1".

    Raises:
        ValueError: If the log or an option is invalid, or a trained agent's arms or features
            cannot be matched to the log's.

    >>> clicks = pd.DataFrame({"action": ["a", "b", "b", "a"] * 50, "reward": [1, 0, 0, 1] * 50})
    >>> replay(clicks, "ucb1", train=0.5, uniform=True).accuracy.round(2).tolist()
    [0.5, 1.0, 1.0, 1.0]
    """
    check_number("train", train, 0, 1)
    check_count("seeds", seeds, 1, _MAX_SEEDS)
    check_count("seed", seed, 0)
    agent_specs: Any = agents if isinstance(agents, list | tuple) else [agents]
    agent_copies = [copy.deepcopy(make_agent(spec)) for spec in agent_specs]
    if not agent_copies:
        raise ValueError("agents must contain at least one agent")
    logs = _load_logs(log, agent_copies, items, read_options)  # validates all before any run

    round_count = len(logs[0])
    train_count = round(train * round_count)
    if train and not 0 < train_count < round_count:
        raise ValueError(
            f"train={train} would train on {train_count:,} of the {round_count:,} rows"
        )

    @cache  # shared by the agents that have the same `Log`
    def prepare_test_set(full_log: Log) -> SlateWeighting:
        test_log = full_log.slice_rows(train_count) if train else full_log
        return SlateWeighting.create(test_log, click_model, examination)

    run_seeds = list(map(_derive_seed, range(seed, seed + seeds)))
    seed = run_seeds[0]
    fit_reward_model = cache(RewardModel)
    rows = list(_evaluate_logging_policy(prepare_test_set(logs[0]).log))
    for agent, agent_log in zip(agent_copies, logs, strict=True):
        if get_capabilities(agent).is_frozen:
            agent.reset(agent_log.build_problem(round_count - train_count), seed=seed)
        elif train:
            agent.reset(agent_log.build_problem(train_count), seed=seed)
            train_agent(agent, agent_log.slice_rows(0, train_count), _make_rng(seed), click_model)
        else:
            rows.append(_evaluate_learning_agent(agent, agent_log, run_seeds))
            continue
        weighting = prepare_test_set(agent_log)
        rows += _evaluate_frozen_agent(agent, weighting, fit_reward_model(weighting.log), seed)
    return pd.DataFrame(rows)


def _load_logs(
    log: Any, agents: list[Agent], items: Source | None, options: dict[str, Any]
) -> list[Log]:
    if isinstance(log, DecisionLog):
        log = log.read_rounds()
    elif is_decision_log_path(log):
        log = read_decision_log(log)
    if not isinstance(log, Log | Events):
        return align_logs(read_log(log, items=items, **options), agents)
    names = [*options] if items is None else [*options, "items"]
    accepted_names = ("items", *ITEM_OPTIONS) if isinstance(log, Log) and "items" in names else ()
    if rejected_names := [name for name in names if name not in accepted_names]:
        raise ValueError(f"log is already parsed, so {', '.join(rejected_names)} cannot be set")
    if items is not None and isinstance(log, Log):
        log, titles = attach_items(log, items, InteractionOptions(**options))
        return align_logs(log, agents, titles)
    return align_logs(log, agents)


def _derive_seed(seed: int) -> int:
    """Return a seed for the agents that is unrelated to `seed` itself.

    The log may have been served or simulated with `seed`. An agent with the same random stream
    would repeat the logged actions, and bias the estimates.
    """
    return int(np.random.SeedSequence(seed, spawn_key=[_SEED_NAMESPACE]).generate_state(1)[0])


def _make_rng(seed: int) -> np.random.Generator:
    """Return the evaluation's generator, which is independent of the agent's for `seed`."""
    return np.random.default_rng([seed, 2])


def _evaluate_logging_policy(log: Log) -> Iterator[Row]:
    positions = []
    for position in range(log.slate_size):
        slots = log.locate_position(position)
        if not len(rewards := log.get_slots("rewards")[slots]):
            raise ValueError(f"none of the evaluated rows has position {position + 1}")
        pull_counts = np.bincount(log.get_slots("actions")[slots], minlength=log.n_arms)
        positions.append(WeightedRewards(np.ones(len(rewards)), rewards, pull_counts.astype(float)))
    for evaluation in evaluate_positions(log, positions, _ESTIMATORS["self-normalised"]):
        observed = evaluation._replace(difference=Estimate(0.0, 0.0, 0.0))
        yield build_row(log, "logging policy", "observed", observed)


def _evaluate_frozen_agent(
    agent: Agent, weighting: SlateWeighting, model: RewardModel, seed: int
) -> Iterator[Row]:
    log, label = weighting.log, get_label(agent)
    positions = evaluate_fixed_policy(agent, weighting, model, _make_rng(seed).spawn(1)[0])
    for name, estimator in _ESTIMATORS.items():
        for evaluation in evaluate_positions(log, positions, estimator):
            reason = weighting.failure_reason or find_failure_reason(log, evaluation.diagnostics)
            if weighting.failure_reason:  # the intervals are invalid too
                evaluation = build_empty_evaluation(evaluation.position)
            yield build_row(log, label, name, evaluation, reason)


def _evaluate_learning_agent(agent: Agent, log: Log, seeds: list[int]) -> Row:
    label = get_label(agent)
    if log.slate_size > 1:
        reason = (
            "rejection sampling needs single actions; for slates, set train or freeze the agent"
        )
        return build_row(log, label, "rejection", build_empty_evaluation(), reason)
    horizon = max(round(len(log) * get_acceptance_rate(log)), 1)
    estimates, differences, diagnostics = [], [], []
    for seed in seeds:
        agent.reset(log.build_problem(horizon), seed=seed)
        weights, accepted_actions = run_rejection_sampling(agent, log, _make_rng(seed))
        [run] = evaluate_positions(log, [weights], _ESTIMATORS["self-normalised"])
        pull_counts = np.bincount(accepted_actions, minlength=log.n_arms)
        diversity = compute_diversity(pull_counts[log.masks.is_ever_available])
        estimates.append(run.estimate)
        differences.append(run.difference if weights.effective_size else Estimate(np.nan, -1, 1))
        diagnostics.append(
            run.diagnostics._replace(round_count=len(accepted_actions), diversity=diversity)
        )
    evaluation = Evaluation(
        pool_estimates(estimates),
        pool_estimates(differences, lower_limit=-1),
        Diagnostics(*np.mean(diagnostics, axis=0)),
    )
    reason = find_failure_reason(log, evaluation.diagnostics)
    row = build_row(log, label, "rejection", evaluation, reason)
    if not reason and row["rounds"] < _MIN_ROUNDS_PER_ARM * log.n_arms:
        row["note"] = "too few rounds were accepted for learning; `train` uses rejected rows too"
    return row
