"""Samples of a stack's weights during a run, which the compiled loop cannot take from outside."""

from typing import NamedTuple

import numpy as np

from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.arrays import copy_array
from gorthaur_gym.compiled.round import Floats, Ints

_MAX_SAMPLE_COUNT = 400


class WeightCurve(NamedTuple):
    """All fields are scratch."""

    samples: Floats  # [sample, member]; NaN until it is taken
    next_decision_id: Ints  # of the next sample, or 0
    period: Ints  # in decisions
    sample_count: Ints

    @classmethod
    def create(cls, member_count: int) -> WeightCurve:
        return cls(np.zeros((_MAX_SAMPLE_COUNT, member_count)), *np.zeros((3, 1), np.int64))

    def start(self, first_decision_id: int, decision_count: int) -> Floats:
        self.samples[:], self.sample_count[0] = np.nan, 0
        self.next_decision_id[0] = first_decision_id
        self.period[0] = -(-decision_count // _MAX_SAMPLE_COUNT)
        return self.samples


@kernel
def sample_weights(curve: WeightCurve, decision_id: int, weights: Floats) -> None:
    if decision_id == curve.next_decision_id[0] and curve.sample_count[0] < len(curve.samples):
        copy_array(weights, curve.samples[curve.sample_count[0]])
        curve.sample_count[0] += 1
        curve.next_decision_id[0] += curve.period[0]
