"""EXP3: exponential weights on importance-weighted rewards."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.picking import find_max_score
from gorthaur_agents.core.propensities import (
    PropensityBuffer,
    get_propensity,
    sample_arm,
    store_propensity,
)
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.sum_tree import (
    SumTree,
    compute_total_weight,
    find_quantile_arm,
    set_weight,
)
from gorthaur_agents.core.tournament import can_use_tree
from gorthaur_agents.core.weights import Weights, mix_with_uniform, sum_values, update_weight
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.round import PROBABILITY, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import PositiveProbability
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.warm_start import WarmStartData

_MIN_TOTAL_WEIGHT = 1e-100  # below it, the weights of the active arms may have underflowed


class EXP3State(NamedTuple):
    rng: Generator
    gamma: float
    weights: Weights
    propensities: PropensityBuffer
    tree: SumTree

    def get_parameters(self) -> Parameters:
        return {"rng": self.rng, "weights": self.weights, "propensities": self.propensities}


@kernel
def write_probabilities(state: EXP3State, round_input: Round) -> None:
    probabilities = round_input.scores
    if round_input.n_offered == len(probabilities):
        mix_with_uniform(state.weights.values, state.gamma, probabilities)
        return
    # The available arms' weights may all have underflowed, so use their logarithms.
    for arm in range(len(probabilities)):
        probabilities[arm] = state.weights.logs[arm]
    max_log_weight = find_max_score(round_input)
    for arm in range(len(probabilities)):
        probabilities[arm] = (
            math.exp(probabilities[arm] - max_log_weight) if round_input.offered[arm] else 0.0
        )
    # The largest term is 1, so the lower limits only apply if every arm is retired.
    scale = (1 - state.gamma) / max(sum_values(probabilities), 1.0)
    for arm in range(len(probabilities)):
        probabilities[arm] = probabilities[arm] * scale + state.gamma * round_input.offered[
            arm
        ] / max(round_input.n_offered, 1)


@kernel
def _compute_tree_terms(state: EXP3State, round_input: Round) -> tuple[float, float]:
    """Return (1 − γ)/Σw and γ/k, or two zeros if the tree does not apply."""
    if can_use_tree(state.tree.nodes, round_input):
        total = compute_total_weight(state.tree, round_input, state.weights.values)
        if total > _MIN_TOTAL_WEIGHT:
            return (1 - state.gamma) / total, state.gamma / round_input.n_offered
    return 0.0, 0.0


@kernel
def choose(state: EXP3State, round_input: Round) -> int:
    scale, floor = _compute_tree_terms(state, round_input)
    if floor == 0:
        write_probabilities(state, round_input)
        return sample_arm(state.rng, state.propensities, round_input)
    arm = find_quantile_arm(state.tree, state.rng.random(), scale, floor)
    probability = round_input.decision_info[PROBABILITY] = state.weights.values[arm] * scale + floor
    store_propensity(state.propensities, round_input, arm, probability)
    return arm


@kernel
def learn(state: EXP3State, round_input: Round, action: int, reward: float) -> None:
    if reward == 0 or not round_input.active[action]:
        return
    sampled_arm, probability = get_propensity(state.propensities, round_input)
    if sampled_arm != action:
        scale, floor = _compute_tree_terms(state, round_input)
        probability = state.weights.values[action] * scale + floor
        if floor == 0:
            write_probabilities(state, round_input)
            probability = round_input.scores[action]
    gain = state.gamma * reward / (probability * round_input.active_count)
    if update_weight(state.weights, action, gain):
        state.tree.is_built[0] = False
    set_weight(state.tree, action, state.weights.values[action])


@dataclass(eq=False)
class EXP3(CompiledAgent):
    """Samples an arm with p = (1 − γ)·w/Σw + γ/k, and multiplies its weight by exp(γ·r / (p·k)).

    A round that another agent played is weighted by this agent's own probability for the arm.

    Args:
        gamma: The probability of a uniform sample, which is also the learning rate.

    >>> import gorthaur_gym as gg
    >>> agent = EXP3(gamma=0.5)
    >>> agent.reset(gg.Problem(n_features=1, n_arms=2), seed=0)
    >>> agent.observe([1], action=0, reward=1)
    >>> agent.probabilities([1]).round(3).tolist()
    [0.561, 0.439]

    Auer, Cesa-Bianchi, Freund and Schapire, 2002.
    """

    gamma: PositiveProbability = 0.1

    kind = "exp3"
    search_space: ClassVar[SearchSpace] = {"gamma": Range(0.003, 1.0, log=True)}
    rules = Rules(choose, learn, write_probabilities, write_probabilities)
    supports_spare_arms = True
    supports_real_contexts = True

    def new_state(self, problem: Problem, rng: Generator) -> EXP3State:
        weights, tree = Weights.create(problem.n_arms), SumTree.create(problem.n_arms)
        propensities = PropensityBuffer.create(problem.n_arms)
        return EXP3State(rng, float(self.gamma), weights, propensities, tree)

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        # Each added arm starts with the mean weight of the other active arms.
        self.state.tree.is_built[0] = False
        is_known = self.runtime.buffers.active_mask == 1
        is_known[added_arms] = False
        if len(added_arms) and is_known.any():
            self.state.weights.assign_mean(added_arms, is_known)

    def _learn_warm_start(self, data: WarmStartData) -> None:
        """Update with p = 1/k, since the pairs are uniform and do not follow this agent's p."""
        logs = self.state.weights.logs.copy()
        for _, _, arms, rewards in data.iterate_rows(self.max_warm_start_pairs):
            logs[arms] += self.gamma * rewards
        self.state.weights.set_parameters({"logs": logs - logs.max()})
