"""Corral: log-barrier online mirror descent over the members."""

import math
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_agents.core.weights import mix_with_uniform
from gorthaur_agents.linear.exploration import get_horizon
from gorthaur_agents.portfolio.base import Portfolio
from gorthaur_agents.portfolio.selector import (
    ROUND_ROBIN,
    Selector,
    forward_feedback,
    make_portfolio_rules,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats, Round
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import NumberRange
from gorthaur_gym.core.search_space import Range, SearchSpace

_MAX_NEWTON_STEPS, _SUM_TOLERANCE = 50, 1e-13


class CorralState(NamedTuple):
    selector: Selector
    uniform_fraction: float  # γ
    growth_factor: float  # β
    weights: Floats  # the distribution before it is mixed with the uniform one
    learning_rates: Floats
    thresholds: Floats  # ρ, on each member's inverse probability
    inverse_weights: Floats  # scratch

    def get_parameters(self) -> Parameters:
        return {
            "selector": self.selector,
            "weights": Bounded(self.weights),
            "learning_rates": Bounded(self.learning_rates),
            "thresholds": self.thresholds,
        }


@kernel
def learn(state: CorralState, round_input: Round, action: int, reward: float) -> None:
    chooser, probability = forward_feedback(state.selector, round_input, action, reward)
    if chooser < 0 or probability == ROUND_ROBIN or reward == 1:
        return
    _apply_mirror_descent_step(state, chooser, (1 - reward) / probability)
    probabilities = state.selector.probabilities
    mix_with_uniform(state.weights, state.uniform_fraction, probabilities)
    for member in range(len(probabilities)):
        if 1 / probabilities[member] > state.thresholds[member]:
            state.thresholds[member] = 2 / probabilities[member]
            state.learning_rates[member] *= state.growth_factor


@kernel
def _apply_mirror_descent_step(state: CorralState, chooser: int, loss: float) -> None:
    """Set wᵢ = 1 / (1/wᵢ + ηᵢ·(lossᵢ − λ)), with the multiplier λ for which Σw = 1."""
    weights, rates, inverses = state.weights, state.learning_rates, state.inverse_weights
    max_multiplier = np.inf  # at which one weight is 1
    for member in range(len(weights)):
        inverses[member] = 1 / weights[member] + rates[member] * loss * (member == chooser)
        max_multiplier = min(max_multiplier, (inverses[member] - 1) / rates[member])
    # Newton's method on 1/Σw, which is concave in λ, converges from above after its first step.
    multiplier = 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        total = derivative = 0.0
        for member in range(len(weights)):
            weights[member] = 1 / (inverses[member] - rates[member] * multiplier)
            total += weights[member]
            derivative += rates[member] * weights[member] ** 2
        if abs(total - 1) < _SUM_TOLERANCE:
            break
        multiplier = min(multiplier - total * (total - 1) / derivative, max_multiplier)


@dataclass(eq=False)
class Corral(Portfolio):
    """Samples a member with p = (1 − 1/T)·w + 1/(T·|B|), and updates w by mirror descent.

    The sampled member's loss is (1 − r)/p, and the others' is 0. Then 1/wᵢ increases by
    ηᵢ·(lossᵢ − λ), where λ keeps Σw = 1. Whenever 1/pᵢ exceeds a threshold, initially 2·|B|, the
    threshold becomes 2/pᵢ and ηᵢ is multiplied by exp(1 / ln T), so that a member that learns
    slowly can recover. Without a horizon, T is 50,000.

    The paper sends importance-weighted losses to the members. Here they observe plain rewards, as
    in the other portfolios, so its regret bound against a member that runs alone does not apply.

    Args:
        eta: The initial learning rate of each member. "auto" is √(|B|/T).

    >>> import gorthaur_gym as gg
    >>> result = gg.run("Control-v0", Corral(["random", "linucb"]), horizon=5000)
    >>> result.members.share.idxmax()
    1

    Agarwal, Luo, Neyshabur and Schapire, "Corralling a Band of Bandit Algorithms", 2017.
    """

    eta: Annotated[float | str, NumberRange(1e-9, 100, keywords=("auto",))] = field(
        default="auto", kw_only=True
    )

    kind = "corral"
    search_space: ClassVar[SearchSpace] = {"eta": Range(0.001, 3.0, log=True)}
    rules = make_portfolio_rules(learn)

    def new_state(self, problem: Problem, rng: Generator) -> CorralState:
        member_count, horizon = len(self.members), max(get_horizon(problem), 2)
        eta = math.sqrt(member_count / horizon) if self.eta == "auto" else float(self.eta)
        return CorralState(
            self._create_selector(rng),
            uniform_fraction=1 / horizon,
            growth_factor=math.exp(1 / math.log(horizon)),
            weights=np.full(member_count, 1 / member_count),
            learning_rates=np.full(member_count, eta),
            thresholds=np.full(member_count, 2.0 * member_count),
            inverse_weights=np.zeros(member_count),
        )
