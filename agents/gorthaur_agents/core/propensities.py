"""The sampled choice and its probability for each recent decision."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_agents.core.picking import sample_index
from gorthaur_agents.core.state import Parameters, check_range
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.pending_decisions import get_ring_index
from gorthaur_gym.compiled.round import PROBABILITY, Floats, Ints, Round
from gorthaur_gym.core.decisions import MAX_PENDING_DECISIONS, NO_DECISION_ID


class PropensityBuffer(NamedTuple):
    """A ring buffer indexed by decision id."""

    decision_ids: Ints
    choices: NDArray[np.int32]
    probabilities: Floats
    choice_count: int

    @classmethod
    def create(cls, choice_count: int = 2**31) -> PropensityBuffer:
        """A kernel that uses a choice as an index must give `choice_count`."""
        size = MAX_PENDING_DECISIONS
        return cls(np.zeros(size, np.int64), np.zeros(size, np.int32), np.zeros(size), choice_count)

    def get_parameters(self) -> Parameters:
        is_used = self.decision_ids != NO_DECISION_ID
        return {
            "decision_ids": self.decision_ids[is_used],
            "choices": self.choices[is_used],
            "probabilities": self.probabilities[is_used],
        }

    def set_parameters(self, stored: Parameters) -> None:
        check_range("choices", stored["choices"], 0, self.choice_count - 1)
        indices = get_ring_index(stored["decision_ids"])
        self.decision_ids[indices] = stored["decision_ids"]
        self.choices[indices] = stored["choices"]
        self.probabilities[indices] = stored["probabilities"]


@kernel
def store_propensity(
    buffer: PropensityBuffer, round_input: Round, choice: int, probability: float
) -> None:
    index = get_ring_index(round_input.decision_id)
    buffer.decision_ids[index], buffer.choices[index] = round_input.decision_id, choice
    buffer.probabilities[index] = probability


@kernel
def sample_arm(rng: Generator, buffer: PropensityBuffer, round_input: Round) -> int:
    """Sample an arm from the probabilities in `scores`, and store its propensity."""
    arm = sample_index(rng, round_input.scores)
    round_input.decision_info[PROBABILITY] = round_input.scores[arm]
    store_propensity(buffer, round_input, arm, round_input.scores[arm])
    return arm


@kernel
def get_propensity(buffer: PropensityBuffer, round_input: Round) -> tuple[int, float]:
    """Return the decision's choice and probability, or (-1, 0) if another policy made it."""
    decision_id = round_input.decision_id
    index = get_ring_index(decision_id)
    if decision_id == NO_DECISION_ID or buffer.decision_ids[index] != decision_id:
        return -1, 0.0
    return int(buffer.choices[index]), buffer.probabilities[index]
