"""Conversion of the state trees of format 1 to logical parameters.

The attribute names on the right-hand sides are those of format 1, and must never change.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import gorthaur_agents as agents
from gorthaur_agents.bandits.epsilon import EpsilonAgent
from gorthaur_agents.core.state import Parameters, export_parameters
from gorthaur_agents.linear.base import LinearAgent
from gorthaur_gym.compiled.pending_decisions import PendingDecisions
from gorthaur_gym.core.agent import Problem


def restore_format1_state(agent: Any, problem: Problem, state: Any, ledger: Any) -> None:
    """Restore `agent` from its format 1 state and pending decisions."""
    # A user's compiled agent has no converter: its state is saved field by field in both formats.
    convert = next((_CONVERTERS[c] for c in type(agent).__mro__ if c in _CONVERTERS), None)
    pending = PendingDecisions.create()._replace(last_id=ledger.issued, hashes=ledger.marks)
    parameters = convert(state, agent) if convert else state
    stored = export_parameters({"parameters": parameters, "pending_decisions": pending})
    agent._set_local_state(problem, stored | {"shape": [problem.n_features, problem.n_arms]})


def _convert_table(index: Any, **columns: Any) -> Parameters:
    size, is_used = index.n_used[0], index.keys != 0
    keys = np.zeros(size, np.uint64)
    keys[index.slots[is_used]] = index.keys[is_used]
    rows = {name: column[:size] for name, column in columns.items()}
    return rows | {
        "keys": keys,
        "access_times": index.last_used[:size],
        "access_count": index.clock,
    }


def _convert_draws(draws: Any) -> Parameters:
    is_used = draws.tickets != 0
    return {
        "decision_ids": draws.tickets[is_used],
        "choices": draws.choices[is_used],
        "probabilities": draws.probabilities[is_used],
    }


def _convert_ridge(model: Any) -> Parameters:
    d, k = model.theta.shape
    return {
        "theta": model.theta.T,
        "inverse_upper_triangles": model.inverse[:k, *np.triu_indices(d)],
        "pending_vectors": model.waiting.by_feature,
        "pending_counts": model.waiting.counts,
        "update_count": model.rounds,
    }


def _convert_linear(state: Any, agent: Any) -> Parameters:
    linear = state.linear
    return {"linear": {"model": _convert_ridge(linear.model), "rng": linear.picker.rng}}


def _convert_sw_linucb(state: Any, agent: Any) -> Parameters:
    arms = np.roll(state.window, -state.oldest[0])
    return _convert_linear(state, agent) | {"recent_arms": arms[arms >= 0]}


def _convert_exp3(state: Any, agent: Any) -> Parameters:
    weights, propensities = {"logs": state.weights.logs}, _convert_draws(state.draws)
    return {"rng": state.rng, "weights": weights, "propensities": propensities}


def _convert_cases(cases: Any, per_situation: bool, **columns: Any) -> Any:
    columns |= {
        "impression_counts": cases.shown,
        "click_rates": cases.rates,
        "total_impressions": cases.evidence,
        "concepts": cases.situations.concepts.T,
        "has_feature": cases.situations.has_feature.T,
        "feature_counts": cases.situations.sizes,
    }
    return _convert_table(cases.slots, **columns) if per_situation else columns


def _convert_linearized(state: Any, agent: Any) -> Parameters:
    columns = {"rounds_until_calibration": state.waits, "epsilons": state.epsilons}
    history = state.history
    return {
        "rng": state.rng,
        "cases": _convert_cases(state.cases, True, **columns),
        "history": {"sums": history.sums, "length": history.rounds, "log_width": history.doublings},
    }


def _convert_personal(state: Any, agent: Any) -> Parameters:
    population, histories, neighbours = state.population, state.histories, state.neighbours
    users = _convert_table(
        histories.contexts,
        pull_counts=histories.plays,
        reward_sums=histories.rewards,
        likelihoods=histories.evidence,
        arrival_counts=histories.visits,
        regimes=histories.eras,
    )
    return {
        "population": {
            "model": _convert_ridge(population.model),
            "feature_weight": population.reliance,
            "pooled_totals": population.pooled,
            "pull_counts": population.rounds,
            "reward_sums": population.rewards,
        },
        "histories": {
            "users": users,
            "regime": histories.era,
            "prior_weights": histories.weights,
            "return_rate": histories.returning,
        },
        "neighbours": {
            "groups": _convert_table(neighbours.groups, latest_keys=neighbours.newest),
            "residual_products": neighbours.products,
            "residual_squares": neighbours.squares,
        },
        "rng": state.picker.rng,
        "cusum_statistic": state.suspicion,
    }


def _convert_portfolio(state: Any, **parameters: Any) -> Parameters:
    team = state.team
    selector = {
        "rng": team.rng,
        "probabilities": team.chances,
        "learns_from_others": team.learns_from_others,
        "selection_counts": team.turns,
        "round_count": team.rounds,
        "propensities": _convert_draws(team.draws),
    }
    return {"selector": selector, **parameters}


def _convert_standings(standings: Any) -> Parameters:
    return {
        "values": standings.values,
        "pull_counts": standings.pulls,
        "contexts": _convert_table(standings.contexts, statistics=standings.by_context),
        "context_counts": standings.n_contexts,
        "fitness": standings.fitness,
    }


_CONVERTERS: dict[type, Callable[[Any, Any], Parameters]] = {
    agents.RandomAgent: lambda state, agent: {"rng": state.rng},
    agents.UCB1: lambda state, agent: {
        "rng": state.picker.rng,
        "means": state.means,
        "round_count": state.rounds,
        "pull_counts": state.pulls,
    },
    agents.ThompsonSampling: lambda state, agent: {
        "rng": state.picker.rng,
        "successes": state.successes,
        "failures": state.failures,
    },
    agents.EXP3: _convert_exp3,
    agents.EXP4P: lambda state, agent: (
        _convert_exp3(state, agent) | {"round_count": state.rounds, "conditions": state.tests}
    ),
    EpsilonAgent: lambda state, agent: {
        "rng": state.rng,
        "cases": _convert_cases(state.cases, agent.per_situation),
        "round_count": state.rounds,
    },
    agents.EGGreedy: lambda state, agent: {
        **_convert_exp3(state, agent),
        "cases": _convert_cases(state.cases, agent.per_situation),
        "probabilities": state.chances,
    },
    agents.LinearizedEpsilonGreedy: _convert_linearized,
    LinearAgent: _convert_linear,
    agents.SWLinUCB: _convert_sw_linucb,
    agents.Personal: _convert_personal,
    agents.GorthaurWheel: lambda state, agent: _convert_portfolio(
        state, statistics=_convert_standings(state.standings)
    ),
    agents.GorthaurEXP3: lambda state, agent: _convert_portfolio(
        state, statistics=_convert_standings(state.standings), weights={"logs": state.weights.logs}
    ),
    agents.LEE: lambda state, agent: _convert_portfolio(
        state, weights={"logs": state.weights.logs}
    ),
    agents.LTEE: lambda state, agent: _convert_portfolio(
        state,
        is_active=state.in_race,
        round_counts=state.rounds,
        means=state.means,
        radii=state.radii,
    ),
    agents.GorthaurTarget: lambda state, agent: _convert_portfolio(
        state,
        controller={
            "pull_counts": state.prices.pulls,
            "integral": state.prices.integral,
            "penalty_per_pull": state.prices.per_pull,
        },
    ),
}
