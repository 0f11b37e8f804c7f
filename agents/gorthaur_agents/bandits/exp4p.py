"""EXP4.P: exponential weights over experts, with a bonus for those that are rarely followed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.propensities import PropensityBuffer, get_propensity, sample_arm
from gorthaur_agents.core.state import Bounded, Parameters, check_range, import_parameters
from gorthaur_agents.core.weights import Weights, sum_values, update_weight
from gorthaur_gym.compiled import Round, Rules, kernel
from gorthaur_gym.compiled.program import SCORE
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import PositiveProbability
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import as_arm, check_count, check_size
from gorthaur_gym.core.warm_start import WarmStartData

Expert = Sequence[int] | Callable[[Any], Any]

_MAX_EXPERTS = 1_000_000


class EXP4PState(NamedTuple):
    """`weights` has the experts of `advice` first, then those of `conditions`."""

    rng: Generator
    delta: float
    horizon: int  # 0 if unknown
    round_count: Ints
    advice: Floats  # [expert, arm], not normalized: the uniform expert, then users' functions
    conditions: Ints  # [rule, step, (feature, arm)]; the feature of a rule's last step is −1
    advised_arms: Ints  # each rule's arm in this round
    is_active: Ints  # scratch, all 0 between calls; the last entry is for feature −1
    weights: Weights
    propensities: PropensityBuffer

    def get_parameters(self) -> Parameters:
        return {
            "rng": self.rng,
            "round_count": self.round_count,
            "conditions": Bounded(self.conditions, -1),
            "weights": self.weights,
            "propensities": self.propensities,
        }

    def set_parameters(self, stored: Parameters) -> None:
        import_parameters(self.get_parameters(), stored)
        last_indices = len(self.is_active) - 2, self.advice.shape[1] - 1
        check_range("conditions", self.conditions, (-1, 0), last_indices)
        check_range("each rule's last feature", self.conditions[..., 0].min(axis=1), -1, -1)


@kernel
def _apply_rules(state: EXP4PState, round_input: Round) -> None:
    for index in range(len(round_input.features)):  # the last one is the intercept
        state.is_active[round_input.features[index]] = round_input.values[index] > 0
    for rule in range(len(state.conditions)):
        step = 0
        while not state.is_active[state.conditions[rule, step, 0]]:
            step += 1
        state.advised_arms[rule] = state.conditions[rule, step, 1]
    for feature in round_input.features:
        state.is_active[feature] = 0


@kernel
def _compute_rates(state: EXP4PState, n_arms: int) -> tuple[float, float]:
    """Return the minimum probability of an arm, and the weight of the bonus."""
    expert_count, horizon = len(state.weights.logs), state.horizon or state.round_count[0] + 1
    min_probability = min(math.sqrt(math.log(expert_count) / (n_arms * horizon)), 1 / n_arms)
    return min_probability, math.sqrt(math.log(expert_count / state.delta) / (n_arms * horizon))


@kernel
def write_probabilities(state: EXP4PState, round_input: Round) -> None:
    _apply_rules(state, round_input)
    probabilities, weights, first_rule = round_input.scores, state.weights.values, len(state.advice)
    for arm in range(len(probabilities)):
        probabilities[arm] = 0.0
    for expert in range(first_rule):
        weight = weights[expert] / sum_values(state.advice[expert])
        for arm in range(len(probabilities)):
            probabilities[arm] += weight * state.advice[expert, arm] * round_input.offered[arm]
    for rule in range(len(state.advised_arms)):
        arm = state.advised_arms[rule]
        probabilities[arm] += weights[first_rule + rule] * round_input.offered[arm]

    total, (min_probability, _) = (
        sum_values(probabilities),
        _compute_rates(state, max(round_input.active_count, 1)),
    )
    for arm in range(len(probabilities)):
        fraction = probabilities[arm] / total if total > 0 else 1 / max(round_input.n_offered, 1)
        probabilities[arm] = (
            (1 - round_input.n_offered * min_probability) * fraction + min_probability
        ) * round_input.offered[arm]


@kernel
def choose(state: EXP4PState, round_input: Round) -> int:
    write_probabilities(state, round_input)
    return sample_arm(state.rng, state.propensities, round_input)


@kernel
def learn(state: EXP4PState, round_input: Round, action: int, reward: float) -> None:
    if not round_input.active[action]:
        return
    write_probabilities(state, round_input)
    sampled_arm, probability = get_propensity(state.propensities, round_input)
    estimate = reward / (probability if sampled_arm == action else round_input.scores[action])

    # An expert's gain is linear in its advice, so compute the gain of advising each arm.
    gains, first_rule = round_input.scores, len(state.advice)
    min_probability, bonus = _compute_rates(state, round_input.active_count)
    for arm in range(len(gains)):
        if round_input.active[arm]:
            gains[arm] = min_probability / 2 * (estimate * (arm == action) + bonus / gains[arm])
    for expert in range(first_rule):
        gain = 0.0
        for arm in range(len(gains)):
            gain += state.advice[expert, arm] * gains[arm]
        update_weight(state.weights, expert, gain / sum_values(state.advice[expert]))
    for rule in range(len(state.advised_arms)):
        update_weight(state.weights, first_rule + rule, gains[state.advised_arms[rule]])
    state.round_count[0] += 1


@dataclass(eq=False)
class EXP4P(CompiledAgent):
    """Samples an arm with p = (1 − k·m)·Σwξ/Σw + m, for the advice ξ of N experts.

    Each weight is then multiplied by exp(m/2·(ξₐ·r/pₐ + √(ln(N/δ) / kT)·Σξ/p)), for the played
    arm a and m = min(√(ln N / kT), 1/k). With no horizon, T is the number of the round. A
    uniform expert is always added, as the regret bound requires. Masked advice is ignored.

    Args:
        experts: A list of rules and functions, or how many rules to sample from the seed, in
            addition to a constant rule for each arm. The rule `[3, 0, 5, 1, 2]` advises arm 0
            if feature 3 is > 0, else arm 1 if feature 5 is, else arm 2; sampled rules test one
            feature. A function maps a context to an arm, or to a probability for each arm, and
            takes the agent out of the compiled loop.
        delta: δ, the probability that the regret bound fails.

    >>> import gorthaur_gym as gg
    >>> agent = EXP4P([[0], [0, 1, 2], [0, 0, 1, 1, 2, 2, 3]])
    >>> gg.run("Control-v0", agent).accuracy > 0.95
    True

    Beygelzimer, Langford, Li, Reyzin and Schapire, 2011.
    """

    experts: int | Sequence[Expert] = 200
    delta: PositiveProbability = 0.05

    kind = "exp4p"
    search_space: ClassVar[SearchSpace] = {
        "experts": Range(10, 400, log=True, integer=True),
        "delta": Range(0.001, 1.0, log=True),
    }
    rules = Rules(choose, learn, write_probabilities, write_probabilities)
    supports_real_contexts = True

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.experts) if isinstance(self.experts, list | tuple) else self.experts
        check_count("the number of experts", count, 1, _MAX_EXPERTS)
        self._parse_rules()

    def new_state(self, problem: Problem, rng: Generator) -> EXP4PState:
        d, k, rules = problem.n_features, problem.n_arms, self._parse_rules()
        check_size(f"the experts for {k:,} arms", k * (200 + 8 * len(self._functions)))
        if not rules and not self._functions:
            sampled_rules = rng.integers([d, k, k], size=(self.experts, 3))  # type: ignore[arg-type]
            rules = sampled_rules.tolist() + [[arm] for arm in range(k)]
        conditions = np.zeros((len(rules), max(map(len, rules), default=0) // 2 + 1, 2), np.int64)
        for steps, (*pairs, last_arm) in zip(conditions, rules, strict=True):
            if max(pairs[::2], default=0) >= d or max([*pairs[1::2], last_arm]) >= k:
                raise ValueError(
                    f"the expert {[*pairs, last_arm]} is out of range for {d} features and {k} arms"
                )
            steps.flat[: len(pairs) + 2] = [*pairs, -1, last_arm]
        advice = np.ones((1 + len(self._functions), k))
        return EXP4PState(
            rng,
            float(self.delta),
            int(problem.decision_count or 0),
            round_count=np.zeros(1, np.int64),
            advice=advice,
            conditions=conditions,
            advised_arms=np.zeros(len(rules), np.int64),
            is_active=np.zeros(d + 1, np.int64),
            weights=Weights.create(len(advice) + len(rules)),
            propensities=PropensityBuffer.create(k),
        )

    def _learn_warm_start(self, data: WarmStartData) -> None:
        """Update with p = 1/k, since the pairs are uniform and do not follow this agent's p."""
        state, arm_count = self.state, self.problem.n_arms
        min_probability, _ = _compute_rates(state, arm_count)
        logs = state.weights.logs.copy()
        for context, _, arms, rewards in data.iterate_rows(self.max_warm_start_pairs):
            self._query(SCORE, context, None, None)  # updates `advice` and `advised_arms`
            gains = np.bincount(arms, min_probability / 2 * arm_count * rewards, arm_count)
            advice_gains = state.advice @ gains / state.advice.sum(axis=1)
            logs += np.concatenate([advice_gains, gains[state.advised_arms]])
        state.weights.set_parameters({"logs": logs - logs.max()})

    def _get_experts(self) -> Sequence[Any]:
        return self.experts if isinstance(self.experts, list | tuple) else ()

    def _parse_rules(self) -> list[list[int]]:
        return [_as_rule(expert) for expert in self._get_experts() if not callable(expert)]

    @cached_property
    def _functions(self) -> list[Callable[[Any], Any]]:
        return list(filter(callable, self._get_experts()))

    def _calls_python(self) -> bool:
        return any(map(callable, self._get_experts()))

    def _query(self, operation: int, context: Any, mask: Any, user_id: Any) -> int:
        self._update_advice(context)
        return CompiledAgent._query(self, operation, context, mask, user_id)

    def _learn(
        self, context: Any, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        self._update_advice(context)
        return CompiledAgent._learn(self, context, action, reward, decision_id, user_id)

    def _update_advice(self, context: Any) -> None:
        for row, function in enumerate(self._functions, start=1):
            result = function(self.runtime.as_context(context))
            self.state.advice[row] = _as_advice(result, self.runtime.n_arms)


def _as_rule(expert: Any) -> list[int]:
    if np.ndim(expert) != 1 or len(expert) % 2 == 0:
        raise ValueError(
            f"an expert must be a function or [feature, arm, ..., arm], not {expert!r}"
        )
    for number in expert:
        check_count("an expert's feature or arm", number, 0)
    return [int(number) for number in expert]


def _as_advice(result: Any, n_arms: int) -> Floats:
    if np.ndim(result) == 0:
        return np.eye(1, n_arms, as_arm(result, n_arms))[0]
    advice = np.asarray(result, dtype=float)
    if advice.shape != (n_arms,) or not (advice.min() >= 0 and abs(advice.sum() - 1) < 1e-4):
        raise ValueError(f"an expert must advise an arm or {n_arms} probabilities, not {result!r}")
    return advice
