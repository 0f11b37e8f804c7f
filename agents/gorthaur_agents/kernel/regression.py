"""Kernel regression that fits its own hyperparameters.

The first HISTORY_LENGTH observations are stored. Whenever their count doubles, the hyperparameters
are fitted again, and the posteriors are rebuilt by replaying the observations. After
that, the history's first rows hold a sample of recent contexts, to detect a change of units.
"""

import math
from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.scaling import write_dense_context
from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.kernel.embedding import (
    Embedding,
    fit_embedding,
    follow_shifts,
    initialize_scales,
    write_point,
)
from gorthaur_agents.kernel.gaussian_process import (
    GaussianProcesses,
    add_squared_gradient,
    clear_posteriors,
    update_posterior,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Context, Floats, Ints, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.validation import check_size

HISTORY_LENGTH = 2048
_SAMPLE_SIZE, _SAMPLING_PERIOD = 64, 7  # of the recent contexts
_MIN_FIT_COUNT = 32  # of observations, before anything but the feature scales is fitted
_MIN_NOISE, _MAX_NOISE, _NOISE_STEP = 0.05, 30.0, 3.0
_NOISE_WINDOW = 512  # the count of recent observations whose likelihood selects the noise
_FULL_AMPLITUDE_VARIANCE = 0.15  # a fitted kernel variance below this reduces `amplitude`
# A relevance is (normalized squared gradient + floor + prior·features/observations)^exponent.
_RELEVANCE_FLOOR, _RELEVANCE_PRIOR, _RELEVANCE_EXPONENT = 0.05, 3.0, 0.75


class KernelRegression(NamedTuple):
    embedding: Embedding
    processes: GaussianProcesses
    fits_noise: bool
    amplitude: Floats  # one element, at most 1: the fitted scale of the posterior deviations
    observation_count: Ints
    pull_counts: Floats
    reward_sums: Floats
    contexts: Context  # the history, with `actions` and `rewards`
    actions: Ints
    rewards: Floats
    context: Floats  # scratch: the dense context, then the intercept
    scratch: Floats

    @classmethod
    def create(cls, problem: Problem, max_landmarks: int, noise: float | str) -> KernelRegression:
        feature_count, arm_count = int(problem.n_features), int(problem.n_arms)
        check_size(
            f"a kernel model of {feature_count:,} features, {arm_count:,} arms "
            f"and landmarks={max_landmarks}",
            GaussianProcesses.count_bytes(feature_count, arm_count, max_landmarks)
            + 4 * HISTORY_LENGTH * feature_count,
        )
        initial_noise = _MIN_NOISE if noise == "auto" else float(noise)
        return cls(
            Embedding.create(feature_count),
            GaussianProcesses.create(feature_count, arm_count, max_landmarks, initial_noise),
            fits_noise=noise == "auto",
            amplitude=np.ones(1),
            observation_count=np.zeros(1, np.int64),
            pull_counts=np.zeros(arm_count),
            reward_sums=np.zeros(arm_count),
            contexts=np.zeros((HISTORY_LENGTH, feature_count), np.float32),
            actions=np.zeros(HISTORY_LENGTH, np.int64),
            rewards=np.zeros(HISTORY_LENGTH),
            context=np.zeros(feature_count + 1),
            scratch=np.zeros(max(HISTORY_LENGTH, feature_count)),
        )

    def get_parameters(self) -> Parameters:
        return {
            "embedding": self.embedding,
            "processes": self.processes,
            "amplitude": Bounded(self.amplitude, 0, 1),
            "observation_count": self.observation_count,
            "pull_counts": Bounded(self.pull_counts),
            "reward_sums": self.reward_sums,
            "contexts": self.contexts,
            "actions": Bounded(self.actions, 0, len(self.pull_counts) - 1),
            "rewards": self.rewards,
        }


@kernel
def load_context(model: KernelRegression, round_input: Round) -> None:
    """Make the round's context the point of `model.processes`."""
    write_dense_context(round_input, model.context)
    write_point(model.embedding, model.context, model.processes.point)


@kernel
def update_model(model: KernelRegression, round_input: Round, action: int, reward: float) -> None:
    load_context(model, round_input)
    initialize_scales(model.embedding, model.context[:-1])
    update_posterior(model.processes, action, reward)
    model.pull_counts[action] += 1
    model.reward_sums[action] += reward
    row = model.observation_count[0]
    model.observation_count[0] = count = row + 1
    if count <= HISTORY_LENGTH:
        _store_context(model, row)
        model.actions[row], model.rewards[row] = action, reward
        if count & row == 0:  # a power of two
            _refit_model(model, count)
    elif count % _SAMPLING_PERIOD == 0:
        row = (count - HISTORY_LENGTH) // _SAMPLING_PERIOD % _SAMPLE_SIZE
        _store_context(model, row)
        if row == _SAMPLE_SIZE - 1:
            follow_shifts(model.embedding, model.contexts[:_SAMPLE_SIZE], model.scratch)


@kernel
def _store_context(model: KernelRegression, row: int) -> None:
    for feature in range(model.contexts.shape[1]):
        model.contexts[row, feature] = model.context[feature]


@kernel
def _refit_model(model: KernelRegression, count: int) -> None:
    if count >= _MIN_FIT_COUNT:
        _fit_relevances(model, count)
        _fit_prior_mean(model)
    fit_embedding(model.embedding, model.contexts[:count], model.scratch)
    if count >= _MIN_FIT_COUNT and model.fits_noise:
        _fit_noise(model, count)
    kernel_variance, _ = _replay_history(model, 0, count)
    if count >= _MIN_FIT_COUNT:
        model.amplitude[0] = math.sqrt(min(kernel_variance / _FULL_AMPLITUDE_VARIANCE, 1.0))


@kernel
def _fit_prior_mean(model: KernelRegression) -> None:
    """Set the prior mean to the unweighted average of the played arms' mean rewards."""
    mean_sum, played_count = 0.0, 0
    for arm in range(len(model.pull_counts)):
        if model.pull_counts[arm] > 0:
            mean_sum += model.reward_sums[arm] / model.pull_counts[arm]
            played_count += 1
    model.processes.prior_mean[0] = mean_sum / played_count


@kernel
def _fit_relevances(model: KernelRegression, count: int) -> None:
    """Weight each feature by the mean squared derivative of the posterior means."""
    relevances = model.embedding.relevances
    totals = model.scratch[: len(relevances)]
    for feature in range(len(totals)):
        totals[feature] = 0.0
    for row in range(count):
        write_point(model.embedding, model.contexts[row], model.processes.point)
        add_squared_gradient(model.processes, model.actions[row], totals)
    mean_total = 0.0
    for feature in range(len(totals)):
        totals[feature] *= relevances[feature]  # the chain rule, to the standardized feature
        mean_total += totals[feature] / len(totals)
    if mean_total > 0:
        floor = _RELEVANCE_FLOOR + _RELEVANCE_PRIOR * len(totals) / count
        for feature in range(len(totals)):
            relevances[feature] = (totals[feature] / mean_total + floor) ** _RELEVANCE_EXPONENT


@kernel
def _fit_noise(model: KernelRegression, count: int) -> None:
    """Move the noise variance by at most one step, to the highest marginal likelihood."""
    noise = model.processes.noise
    best_noise = current_noise = noise[0]
    best_loss = np.inf
    for exponent in range(-1, 2):
        noise[0] = current_noise * _NOISE_STEP**exponent
        if 0.99 * _MIN_NOISE < noise[0] < _MAX_NOISE:
            _, loss = _replay_history(model, max(count - _NOISE_WINDOW, 0), count)
            if loss < best_loss:
                best_loss, best_noise = loss, noise[0]
    noise[0] = best_noise


@kernel
def _replay_history(model: KernelRegression, start: int, stop: int) -> tuple[float, float]:
    """Rebuild the posteriors from the rows `start` to `stop`.

    Return the maximum-likelihood kernel variance, and −2·log(likelihood) up to a constant.
    """
    clear_posteriors(model.processes)
    squared_error_sum, log_determinant = 1.0, 0.0  # 1 keeps the variance positive
    for row in range(start, stop):
        write_point(model.embedding, model.contexts[row], model.processes.point)
        error, variance = update_posterior(model.processes, model.actions[row], model.rewards[row])
        squared_error_sum += error**2 / variance
        log_determinant += math.log(variance)
    kernel_variance = squared_error_sum / (stop - start)
    return kernel_variance, (stop - start) * math.log(kernel_variance) + log_determinant
