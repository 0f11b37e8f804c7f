"""What alpha="auto" changes when there are few rounds per arm and most rewards are 0.

There a constant alpha leaves each user on the first arm with a reward, and the population model
never identifies the best arms, so new users get obscure ones. Three corrections apply:

- alpha starts high and decays to a low value, so that every arm is tried on many contexts first.
- Scores are mixed with the population model's, since a known context may be a new user's.
- That term discounts the per-arm regressions unless they have predicted rewards well.
"""

from typing import NamedTuple

from gorthaur_agents.linear.exploration import compute_data_sufficiency, get_horizon
from gorthaur_agents.personal.population import Population, predict_probability
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.core.agent import Problem

# The corrections apply fully below the first value of each pair, and not at all above the second.
_SUFFICIENCY_RANGE, _REWARD_RATE_RANGE = (0.1, 0.6), (0.08, 0.2)
_INITIAL_ALPHA, _FINAL_ALPHA, _DECAY_FRACTION = 3.0, 0.25, 0.7
_POPULATION_WEIGHT = 0.5
_FEATURE_WEIGHT_EXPONENT = 8


class ColdStart(NamedTuple):
    """The defaults disable the corrections."""

    max_intensity: float = 0.0
    decay_round_count: float = 1.0

    @classmethod
    def from_problem(cls, problem: Problem) -> ColdStart:
        max_intensity = _compute_ramp(compute_data_sufficiency(problem), _SUFFICIENCY_RANGE)
        return cls(max_intensity, _DECAY_FRACTION * get_horizon(problem))


@kernel
def compute_intensity(cold_start: ColdStart, population: Population) -> float:
    """Return the weight of the corrections, from 0 to 1."""
    reward_rate = population.pooled_totals[1] / population.pooled_totals[0]
    return cold_start.max_intensity * _compute_ramp(reward_rate, _REWARD_RATE_RANGE)


@kernel
def compute_alpha(cold_start: ColdStart, intensity: float, alpha: float, round_count: int) -> float:
    """Interpolate by `intensity` from `alpha` to the scheduled value at `round_count`."""
    remaining_fraction = max(1 - round_count / cold_start.decay_round_count, 0.0)
    scheduled_alpha = _FINAL_ALPHA + (_INITIAL_ALPHA - _FINAL_ALPHA) * remaining_fraction
    return alpha + intensity * (scheduled_alpha - alpha)


@vector_kernel
def mix_population_scores(
    population: Population, intensity: float, alpha: float, scores: Floats
) -> None:
    """Move `scores` towards the population model's upper confidence bounds."""
    weight = intensity * _POPULATION_WEIGHT
    feature_weight = min(population.feature_weight[0], 1.0) ** _FEATURE_WEIGHT_EXPONENT
    for arm in range(len(scores)):
        upper_bound, _ = predict_probability(population, arm, alpha, feature_weight)
        scores[arm] += weight * (upper_bound - scores[arm])


@kernel
def _compute_ramp(value: float, bounds: tuple[float, float]) -> float:
    """Return 1 up to bounds[0], 0 from bounds[1], and a linear interpolation in between."""
    return min(max((bounds[1] - value) / (bounds[1] - bounds[0]), 0.0), 1.0)
