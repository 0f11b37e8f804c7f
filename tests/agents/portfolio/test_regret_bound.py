"""The paper's bound on the fitness regret of Gorthaur-EXP3's selector."""

import math

import numpy as np
import pytest

from gorthaur_agents import GorthaurEXP3
from gorthaur_agents.core.picking import sample_index
from gorthaur_agents.core.weights import Weights
from gorthaur_agents.portfolio.gorthaur_exp3 import update_exp3_weights

MEMBER_COUNT, ROUND_COUNT, SEEDS = 6, 20_000, range(4)


def make_switching_fitness():
    """Return fitness by round: member 0 is best in the first 10% of rounds, then member 5."""
    fitness = np.random.default_rng(0).uniform(0, 0.4, (ROUND_COUNT, MEMBER_COUNT))
    fitness[: ROUND_COUNT // 10, 0] += 0.6
    fitness[ROUND_COUNT // 10 :, 5] += 0.6
    return fitness


def compute_total_fitness(fitness, eta, seed):
    rng, weights = np.random.default_rng(seed), Weights.create(MEMBER_COUNT)
    probabilities, total = np.full(MEMBER_COUNT, 1 / MEMBER_COUNT), 0.0
    for gains in fitness.tolist():
        member = sample_index(rng, probabilities)
        update_exp3_weights(
            weights, eta, probabilities, member, probabilities[member], gains[member]
        )
        total += gains[member]
    return total


@pytest.mark.parametrize("eta", [GorthaurEXP3().eta, 0.1])
def test_selector_meets_regret_bound_that_uniform_selection_violates(eta):
    fitness = make_switching_fitness()
    best_total = fitness.sum(axis=0).max()
    bound = (math.e - 1) * eta * best_total + MEMBER_COUNT * math.log(MEMBER_COUNT) / eta

    assert best_total - fitness.mean(axis=1).sum() > 3 * bound
    assert (
        best_total - np.mean([compute_total_fitness(fitness, eta, seed) for seed in SEEDS]) <= bound
    )
