"""The population model: each arm's reward probability, before a user's history is counted.

Two models give logits. The baseline is the arm's success rate, shrunk towards the rate of all arms;
the other is a logistic regression on the features. The weight of the regression is learned across
the arms, so that uninformative features do little harm.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.sigmoid import compute_sigmoid
from gorthaur_agents.core.state import Bounded, Parameters, import_parameters
from gorthaur_agents.linear import ridge
from gorthaur_agents.linear.ridge import Ridge
from gorthaur_gym.compiled import allocate_padded
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem

_PRIOR_VARIANCE, _INTERCEPT_PRIOR_VARIANCE = 0.3, 1.3  # of the coefficients
_POOLED_PRIOR_COUNT = 7.5  # the weight of the rate of all arms in each baseline, in rounds
_INITIAL_FEATURE_WEIGHT, _FEATURE_WEIGHT_LEARNING_RATE = 0.7, 0.01
_MIN_FEATURE_WEIGHT, _MAX_FEATURE_WEIGHT = 0.2, 1.3
_MIN_CURVATURE = 0.005  # limits the Newton step after a confident misprediction
_MIN_RATE = 1e-4
_INFLATION_FRACTION, _RETAINED_COUNT = 0.25, 20.0  # after a change point


class Population(NamedTuple):
    model: Ridge
    feature_weight: Floats  # 0 for the baseline alone, 1 for the regression alone
    uses_features: bool
    pooled_totals: Floats  # the count and the reward sum of all arms' first pulls
    pull_counts: Floats
    reward_sums: Floats
    baseline_logits: Floats  # cache
    baseline_deviations: Floats  # cache
    logits: Floats  # scratch: the regression for one context
    deviations: Floats  # scratch

    @classmethod
    def create(cls, problem: Problem, uses_features: bool) -> Population:
        model = Ridge.create(problem, 1 / _PRIOR_VARIANCE, has_intercept=True, features_per_arm=8)
        model.inverse[:, problem.n_features, problem.n_features] = _INTERCEPT_PRIOR_VARIANCE
        k = problem.n_arms
        population = cls(
            model,
            np.full(1, _INITIAL_FEATURE_WEIGHT * uses_features),
            uses_features,
            pooled_totals=np.array([1.0, 0.5]),
            pull_counts=np.zeros(k),
            reward_sums=np.zeros(k),
            baseline_logits=np.zeros(k),
            baseline_deviations=np.zeros(k),
            logits=np.zeros(k),
            deviations=allocate_padded(k),
        )
        _update_baselines(population, 0, k)
        return population

    def get_parameters(self) -> Parameters:
        return {
            "model": self.model,
            "feature_weight": Bounded(self.feature_weight, 0, _MAX_FEATURE_WEIGHT),
            "pooled_totals": Bounded(self.pooled_totals, 0.5),
            "pull_counts": Bounded(self.pull_counts),
            "reward_sums": self.reward_sums,
        }

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        _update_baselines(self, 0, len(self.pull_counts))


@kernel
def predict_logits(population: Population, round_input: Round) -> None:
    """Evaluate the regression for every arm."""
    if population.uses_features:
        ridge.load_context(population.model, round_input)
        ridge.write_means(population.model, round_input, population.logits)
        ridge.write_deviations(population.model, round_input, population.deviations)


@kernel
def predict_arm_logit(population: Population, round_input: Round, arm: int) -> None:
    """Evaluate the regression for the arm of a round that is being learned."""
    if population.uses_features:
        ridge.observe_context(population.model, round_input)
        population.logits[arm] = ridge.compute_mean(population.model, round_input, arm)
        population.deviations[arm] = ridge.compute_deviation(population.model, round_input, arm)


@vector_kernel
def predict_probability(
    population: Population, arm: int, alpha: float, feature_weight: float
) -> tuple[float, float]:
    """Return the probability at `alpha` deviations above the logit, and the logit's deviation.

    The regression must have been evaluated for `arm`; `feature_weight` is its weight in the logit.
    """
    baseline_logit, mix = population.baseline_logits[arm], min(population.feature_weight[0], 1.0)
    deviation = mix * population.deviations[arm] + (1 - mix) * population.baseline_deviations[arm]
    logit = baseline_logit + feature_weight * (population.logits[arm] - baseline_logit)
    return compute_sigmoid(logit + alpha * deviation), deviation


@kernel
def update_population(
    population: Population, round_input: Round, arm: int, reward: float, weight: float
) -> None:
    """Learn from a reward that counts as `weight` rounds, after `predict_arm_logit`."""
    if population.uses_features:
        logit, deviation = population.logits[arm], population.deviations[arm]
        feature_weight = population.feature_weight[0]
        error = reward - predict_probability(population, arm, 0.0, feature_weight)[0]
        feature_weight += (
            _FEATURE_WEIGHT_LEARNING_RATE
            * weight
            * error
            * (logit - population.baseline_logits[arm])
        )
        population.feature_weight[0] = min(
            max(feature_weight, _MIN_FEATURE_WEIGHT), _MAX_FEATURE_WEIGHT
        )
        # A Newton step of logistic regression is a weighted step of ridge regression.
        probability = compute_sigmoid(logit / math.sqrt(1 + math.pi / 8 * deviation**2))
        curvature = max(probability * (1 - probability), _MIN_CURVATURE)
        target = logit + (reward - probability) / curvature
        ridge.update_model(population.model, round_input, arm, target, weight * curvature)

    is_pooled = population.pull_counts[arm] < _POOLED_PRIOR_COUNT
    population.pull_counts[arm] += weight
    population.reward_sums[arm] += weight * reward
    if is_pooled:
        population.pooled_totals[0] += weight
        population.pooled_totals[1] += weight * min(max(reward, 0.0), 1.0)
    start, stop = (0, len(population.pull_counts)) if is_pooled else (arm, arm + 1)
    _update_baselines(population, start, stop)


@kernel
def inflate_uncertainty(population: Population) -> None:
    """Keep the estimates, and increase their variances."""
    ridge.inflate_covariance(
        population.model, _INFLATION_FRACTION, _PRIOR_VARIANCE, _INTERCEPT_PRIOR_VARIANCE
    )
    for arm in range(len(population.pull_counts)):
        if population.pull_counts[arm] > _RETAINED_COUNT:
            population.reward_sums[arm] *= _RETAINED_COUNT / population.pull_counts[arm]
            population.pull_counts[arm] = _RETAINED_COUNT
    _update_baselines(population, 0, len(population.pull_counts))


@kernel
def _update_baselines(population: Population, start: int, stop: int) -> None:
    prior_sum = _POOLED_PRIOR_COUNT * population.pooled_totals[1] / population.pooled_totals[0]
    for arm in range(start, stop):
        count = population.pull_counts[arm] + _POOLED_PRIOR_COUNT
        rate = min(max((population.reward_sums[arm] + prior_sum) / count, _MIN_RATE), 1 - _MIN_RATE)
        population.baseline_logits[arm] = math.log(rate / (1 - rate))
        population.baseline_deviations[arm] = 1 / math.sqrt(count * rate * (1 - rate) + 0.5)
        if population.pull_counts[arm] == 0:  # its regression starts from the pooled rate
            population.model.theta[-1, arm] = population.baseline_logits[arm]
