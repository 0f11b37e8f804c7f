"""Running an agent on the rounds of a log, to obtain its importance weights."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Agent
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.offline.estimators import WeightedRewards
from gorthaur_gym.offline.intervals import MIN_EFFECTIVE_SIZE, Floats
from gorthaur_gym.offline.log import MIN_PROPENSITY, Log
from gorthaur_gym.offline.policies import compute_policy
from gorthaur_gym.offline.queries import AgentQueries
from gorthaur_gym.offline.reward_model import RewardModel
from gorthaur_gym.offline.slates import SlateWeighting


def get_acceptance_rate(log: Log) -> float:
    """Return the fraction of rounds that rejection sampling accepts, for any policy."""
    return float(log.get_slots("propensities")[:, 0].min())


def run_rejection_sampling(
    agent: Agent, log: Log, rng: np.random.Generator
) -> tuple[WeightedRewards, NDArray[np.int64]]:
    """Let the agent act in each round of a log without slates, and learn from the accepted ones.

    Returns the importance weights and the actions of the accepted rounds.
    """
    choices, is_accepted = _replay_log(agent, log, rng, np.zeros((len(log), 1), bool))
    absent_counts = np.zeros(2)
    for index, violations in enumerate(log.support_violations):
        absent_counts[index] = sum(
            np.take_along_axis(violations.compute_mask(rows), choices[rows, None], 1).sum()
            for rows in log.iterate_blocks()
        )
    pull_counts = np.bincount(choices, minlength=log.n_arms).astype(float)
    weights = (choices == log.actions.ravel()) / log.propensities.ravel()
    weighted_rewards = WeightedRewards(
        weights,
        weights * log.rewards.ravel(),
        pull_counts,
        _bound_weights(log, weights, np.sign(pull_counts), pull_counts),
        absent_counts / len(log),
        log.propensity_floor,
    )
    return weighted_rewards, choices[is_accepted]


def train_agent(
    agent: Agent, log: Log, rng: np.random.Generator, click_model: str | None = None
) -> None:
    """Run rejection sampling on the first slots, and pass the others as external feedback."""
    is_examined = log.is_logged.copy()
    if click_model == "cascade":
        is_examined[:, 1:] &= log.get_slots("rewards").cumsum(axis=1)[:, :-1] == 0
    _replay_log(agent, log, rng, is_examined & get_capabilities(agent).learns_from_others)


def _replay_log(
    agent: Agent, log: Log, rng: np.random.Generator, is_external_feedback: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the agent's choice in each round, and whether the round was accepted.

    A matching round is accepted with probability `get_acceptance_rate` / propensity, so that all
    actions have the same overall probability.
    """
    propensities = log.get_slots("propensities")[:, 0]
    is_acceptable = rng.random(len(log)) * propensities < get_acceptance_rate(log)
    choices = AgentQueries(agent, log).replay_rounds(is_acceptable, is_external_feedback)
    return choices, is_acceptable & (choices == log.get_slots("actions")[:, 0])


def evaluate_fixed_policy(
    agent: Agent, weighting: SlateWeighting, model: RewardModel, rng: np.random.Generator
) -> list[WeightedRewards]:
    """Query the agent in each round, without feedback. Returns the weights of each position."""
    log = weighting.log
    queries, actions = AgentQueries(agent, log), log.get_slots("actions")
    weights, rewards, policy_predictions, logged_predictions = np.empty((4, *actions.shape))
    pull_counts, max_numerators = np.zeros((2, log.slate_size, log.n_arms))
    absent_counts = np.zeros((log.slate_size, 2))
    for rounds in log.iterate_blocks():
        policy = compute_policy(queries, rounds, weighting.uses_prefixes, rng)
        slot_weights, numerators = weighting.compute_weights(rounds, policy)
        predictions = model.predict(rounds)
        weights[rounds] = slot_weights.sum(axis=2)
        rewards[rounds] = np.matvec(
            slot_weights * weighting.reward_factors, log.get_slots("rewards")[rounds]
        )
        policy_predictions[rounds] = np.matvec(policy.marginals, predictions)
        logged_predictions[rounds] = np.matvec(
            slot_weights, np.take_along_axis(predictions, actions[rounds], axis=1)
        )
        absence_masks = [each.compute_mask(rounds) for each in log.support_violations]
        for position in range(log.slate_size):
            slots = log.locate_position(position, rounds)
            marginals = policy.marginals[slots]
            pull_counts[position] += marginals.sum(axis=0)
            maxima = numerators[slots].max(axis=0, initial=0)
            max_numerators[position] = np.maximum(max_numerators[position], maxima)
            for index, is_absent in enumerate(absence_masks):
                absent_counts[position, index] += marginals.sum(where=is_absent[slots[0]])

    results: list[WeightedRewards] = []
    for position, factor in enumerate(weighting.prediction_factors):
        slots = log.locate_position(position)
        result = WeightedRewards(
            weights[slots],
            rewards[slots],
            pull_counts[position],
            _bound_weights(log, weights[slots], max_numerators[position], pull_counts[position]),
            absent_counts[position] / len(weights[slots]),
            log.propensity_floor,
            weighting.reward_factors[slots[1]].max(),
            factor * policy_predictions[slots],
            factor * logged_predictions[slots],
        )
        is_dependent = weighting.uses_prefixes and results
        results.append(_extend_prefix(results[-1], result) if is_dependent else result)
    return results


def _bound_weights(log: Log, weights: Floats, max_numerators: Floats, pull_counts: Floats) -> float:
    """Return the largest weight that a round could have under any logged action."""
    # A round cannot represent more than all the selections of its arm.
    bounds = np.minimum(max_numerators / log.min_propensities, pull_counts)
    return float(max(bounds.max(), weights.max(), 1.0))


def _extend_prefix(previous: WeightedRewards, current: WeightedRewards) -> WeightedRewards:
    """Return `current` with the uncertainty that it inherits from the `previous` position."""
    # `max_weight` extends the observed prefixes, so it means nothing if they are too few.
    is_observed = previous.effective_size >= MIN_EFFECTIVE_SIZE
    inherited_weight = previous.max_weight if is_observed else len(current.weights)
    return replace(
        current,
        max_weight=max(current.max_weight, inherited_weight),
        absent_fractions=np.minimum(previous.absent_fractions + current.absent_fractions, 1),
        min_propensity=max(previous.min_propensity * current.min_propensity, MIN_PROPENSITY),
    )
