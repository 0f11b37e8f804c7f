"""A small network that scores arms, trained by online Gauss–Newton steps on a softmax loss."""

from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.history import features as rows
from gorthaur_agents.history.features import ARM_FEATURE_COUNT, USER_FEATURE_COUNT, Features
from gorthaur_gym.compiled import vector_kernel
from gorthaur_gym.compiled.round import Floats, Ints

_HIDDEN_COUNT, _INPUT_COUNT = 8, ARM_FEATURE_COUNT + USER_FEATURE_COUNT
# The weights are those of the hidden units, then of their outputs, then of the linear term.
_OUTPUT_START = _HIDDEN_COUNT * _INPUT_COUNT
_LINEAR_START = _OUTPUT_START + _HIDDEN_COUNT
_INITIAL_LINEAR_WEIGHTS = {
    rows.WEEKLY_REWARDS: 0.5,
    rows.TOTAL_REWARDS: 0.2,
    rows.COOCCURRENCE: 0.3,
    rows.COOCCURRENCE + 1: 0.3,
    rows.USER_CONTENT: 0.5,
    rows.POPULAR_CONTENT: 0.1,
}
_PRIOR_PRECISION, _MAX_STEP_NORM = 60.0, 0.5
_MEMORY = 3000  # in visits
_SAMPLE_COUNT = 128  # the arms that estimate the softmax's gradient and curvature
_INVERSION_PERIOD, _INITIAL_INVERSION_COUNT = 16, 100
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Network(NamedTuple):
    """One hidden layer of rectified units, and a linear term."""

    weights: Floats
    curvature: Floats  # the discounted sum of the visits' Fisher information
    covariance: Floats  # its regularized inverse, as of the last inversion
    step_count: Ints

    @classmethod
    def create(cls) -> Network:
        """The hidden units start in pairs that cancel, so the linear term sets the ranking."""
        weights = np.zeros(size := _LINEAR_START + ARM_FEATURE_COUNT)
        hidden = np.random.default_rng(0).normal(0, 0.2, (_HIDDEN_COUNT // 2, _INPUT_COUNT))
        weights[:_OUTPUT_START] = hidden.repeat(2, axis=0).ravel()
        weights[_OUTPUT_START:_LINEAR_START] = np.resize([0.3, -0.3], _HIDDEN_COUNT)
        for row, weight in _INITIAL_LINEAR_WEIGHTS.items():
            weights[_LINEAR_START + row] = weight
        return cls(weights, np.zeros((size, size)), np.zeros((size, size)), np.zeros(1, np.int64))

    def get_parameters(self) -> Parameters:
        return self._asdict() | {"weights": Bounded(self.weights, -1e6, 1e6)}

    def train(self, features: Features, scores: Any, candidates: Ints, targets: Ints) -> None:
        """Take one step towards a user's choice of `targets` among `candidates`."""
        step_count, scores = self.step_count.item(), scores[candidates]
        totals = np.exp(scores - scores.max()).cumsum(dtype=float)
        quantiles = (np.arange(_SAMPLE_COUNT) + step_count * _GOLDEN_RATIO % 1) / _SAMPLE_COUNT
        sample = candidates[totals.searchsorted(quantiles * totals[-1])]
        gradients = self._compute_gradients(features, np.append(sample, targets))
        gradients -= gradients[:_SAMPLE_COUNT].mean(axis=0)
        weight = len(targets) ** 0.5  # the events of one visit are correlated
        deviations = gradients[:_SAMPLE_COUNT] * (weight / _SAMPLE_COUNT) ** 0.5
        self.curvature[:] *= 1 - 1 / _MEMORY
        self.curvature[:] += deviations.T @ deviations
        if step_count < _INITIAL_INVERSION_COUNT or step_count % _INVERSION_PERIOD == 0:
            prior = _PRIOR_PRECISION * np.eye(len(self.weights))
            self.covariance[:] = np.linalg.inv(self.curvature + prior)
        step = self.covariance @ (weight * gradients[_SAMPLE_COUNT:].mean(axis=0))
        self.weights[:] += step / max(np.linalg.norm(step) / _MAX_STEP_NORM, 1.0)
        self.step_count[0] += 1

    def _compute_gradients(self, features: Features, arms: Ints) -> Floats:
        """Return the gradient of each arm's score with respect to the weights."""
        inputs = np.empty((len(arms), _INPUT_COUNT))
        inputs[:, :ARM_FEATURE_COUNT] = features.by_arm[:, arms].T
        inputs[:, ARM_FEATURE_COUNT:] = features.of_user
        hidden = np.maximum(inputs @ self.weights[:_OUTPUT_START].reshape(_HIDDEN_COUNT, -1).T, 0)
        slopes = (hidden > 0) * self.weights[_OUTPUT_START:_LINEAR_START]
        first_layer = (slopes[:, :, None] * inputs[:, None]).reshape(len(arms), -1)
        return np.hstack([first_layer, hidden, inputs[:, :ARM_FEATURE_COUNT]])


@vector_kernel
def write_network_scores(
    network: Network, features: Features, start: int, scores: Any, activations: Any
) -> None:
    """Write the scores of the `len(scores)` arms from `start`. `activations` is scratch."""
    weights, activations = network.weights, activations[: len(scores)]
    for arm in range(len(scores)):
        scores[arm] = 0
    add_weighted_rows(features, weights[_LINEAR_START:], start, scores)
    for unit in range(_HIDDEN_COUNT):
        unit_weights, bias = weights[unit * _INPUT_COUNT :], 0.0
        for index in range(USER_FEATURE_COUNT):
            bias += unit_weights[ARM_FEATURE_COUNT + index] * features.of_user[index]
        for arm in range(len(scores)):
            activations[arm] = bias
        add_weighted_rows(features, unit_weights, start, activations)
        output_weight = np.float32(weights[_OUTPUT_START + unit] / 2)
        for arm in range(len(scores)):
            scores[arm] += output_weight * (activations[arm] + abs(activations[arm]))


@vector_kernel
def add_weighted_rows(features: Features, weights: Floats, start: int, totals: Any) -> None:
    for row in range(ARM_FEATURE_COUNT):
        values, weight = features.by_arm[row][start:], np.float32(weights[row])
        for arm in range(len(totals)):
            totals[arm] += weight * values[arm]
