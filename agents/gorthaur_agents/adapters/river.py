"""river's bandit policies as agents.

river has no public API to reseed a policy, to count its updates, or to read its estimates, so this
module uses `_rng`, `_n`, `_rewards`, `_bayes_lin_regs`, and Exp3's `_weights` and `_probabilities`.
"""

import hashlib
import pickle
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.adapters.learner import Arms, Choice, Context, Floats, Learner, State
from gorthaur_agents.adapters.libraries import check_keywords, get_parameters, import_optional
from gorthaur_agents.adapters.payloads import PendingDecision
from gorthaur_agents.adapters.sampling import sample_bernoulli, sample_seed
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import check_choice, check_number

if TYPE_CHECKING:
    from river.bandit.base import Policy

# Each policy, with defaults for the arguments that river requires.
POLICIES: dict[str, dict[str, Any]] = {
    "LinUCBDisjoint": {},
    "BayesUCB": {},
    "EpsilonGreedy": {"epsilon": 0.1},
    "Exp3": {"gamma": 0.1},
    "RandomPolicy": {},
    "ThompsonSampling": {},
    "UCB": {"delta": 1.0},
}
_SEARCH_SPACES: dict[str, SearchSpace] = {
    "LinUCBDisjoint": {"alpha": Range(0.1, 100.0, log=True), "beta": Range(0.1, 100.0, log=True)},
    "EpsilonGreedy": {"epsilon": Range(0.002, 0.5, log=True)},
    "Exp3": {"gamma": Range(0.003, 1.0, log=True)},
    "UCB": {"delta": Range(0.01, 4.0, log=True)},
}
_MAX_WEIGHT = 1e100


class RiverAgent(Adapter):
    """A policy from `river.bandit`.

    Its arm ids are 0, 1, 2... A contextual policy receives `{index: value}` for each non-zero
    feature, and an "intercept". `scores` are the predicted rewards without exploration, and 0 for
    an arm without feedback.

    Args:
        policy: The name of a class in `river.bandit`, or a policy object, which is copied.
        **settings: Arguments of the named class.

    State keys:
        "policy": The `river.bandit.base.Policy`.
        "pending_decisions": Exp3's payload is the propensity of the action.

    >>> RiverAgent("UCB", delta=0.5).name
    'river:policy=UCB,delta=0.5'
    """

    kind = "river"

    def __init__(self, policy: str | Policy = "LinUCBDisjoint", **settings: object) -> None:
        bandit = import_optional("river.bandit", "peers")
        if isinstance(policy, bandit.base.Policy):
            if settings:
                raise ValueError("settings require policy to be a class name, not a policy object")
            super().__init__(deepcopy(_get_policy_settings(policy)), {}, deepcopy(policy))
            self.is_pretrained = "model" in self._settings
        else:
            check_choice("river policy", policy, POLICIES)
            check_keywords(getattr(bandit, str(policy)), settings)
            _check_values(settings)
            super().__init__({"policy": policy} | deepcopy(settings), POLICIES[str(policy)])
        self.learns_from_others = not isinstance(self._create_policy(), bandit.Exp3)

    @property
    def search_space(self) -> SearchSpace:
        """The settings of a named policy that tuning varies."""
        is_named = self._initial_model is None
        return _SEARCH_SPACES.get(self._settings["policy"], {}) if is_named else {}

    def _create_learner(self, problem: Problem, rng: Generator) -> Learner:
        learner = self._restore_learner(problem, rng, {"policy": self._create_policy()})
        learner.reseed(sample_seed(rng))
        return learner

    def _restore_learner(self, problem: Problem, rng: Generator, state: State) -> Learner:
        from river.bandit import Exp3

        learner_class = Exp3Learner if isinstance(state["policy"], Exp3) else RiverLearner
        return learner_class(problem, rng, state["policy"])

    def _has_closed_form(self) -> bool:
        return self._settings["policy"] == "Exp3"

    def _create_policy(self) -> Any:
        if self._initial_model is not None:
            return deepcopy(self._initial_model)
        policy_class = getattr(import_optional("river.bandit", "peers"), self._settings["policy"])
        return policy_class(**deepcopy(self._get_library_arguments("policy")))

    def _get_setting_names(self) -> Collection[str]:
        return {*self._settings, *get_parameters(type(self._create_policy()))}


@dataclass(eq=False)
class RiverLearner(Learner):
    policy: Any

    def __post_init__(self) -> None:
        from river import bandit, proba

        self.is_contextual = isinstance(self.policy, bandit.base.ContextualPolicy)
        # A Beta distribution would count any reward above 0 as a success.
        is_beta = isinstance(_unwrap_rolling(self.policy.reward_obj), proba.Beta)
        self.is_bernoulli = is_beta or isinstance(self.policy, bandit.BayesUCB)

    def get_state(self) -> State:
        return {"policy": self.policy}

    def reseed(self, seed: int | None) -> None:
        super().reseed(seed)
        # Thompson sampling draws from each arm's distribution, which has a separate generator.
        for owner in (self.policy, *map(_unwrap_rolling, self.policy._rewards.values())):
            if hasattr(owner, "_rng"):
                owner._rng.seed(sample_seed(self.rng))

    def compute_scores(self, context: Context) -> Floats:
        # The policy's dictionaries create a missing arm on access, which may draw a random number.
        scores = np.zeros(self.problem.n_arms)
        regressions = getattr(self.policy, "_bayes_lin_regs", None)
        arguments = self._build_context_arguments(context)
        for arm in range(len(scores)):
            if self.policy._counts[arm] and regressions is not None:
                scores[arm] = regressions[arm].predict_one(*arguments)
            elif self.policy._counts[arm]:
                scores[arm] = _get_mean(_unwrap_rolling(self.policy._rewards[arm]))
        return scores

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        arguments = self._build_context_arguments(context)
        return Choice(self.policy.pull(available_arms.tolist(), *arguments))

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        reward = sample_bernoulli(self.rng, reward) if self.is_bernoulli else reward
        self.policy.update(action, *self._build_context_arguments(context), reward)

    def _build_context_arguments(self, context: Context) -> list[dict[Any, float]]:
        if not self.is_contextual:
            return []
        values = enumerate(self.scale_context(context).astype(float).tolist())
        return [{index: value for index, value in values if value} | {"intercept": 1.0}]


class Exp3Learner(RiverLearner):
    """river's Exp3 stores the probabilities of its last pull only, and its weights overflow."""

    is_on_policy = True

    def add_arms(self, arms: range) -> None:
        # The library's initial weight of 1 would be negligible beside trained weights.
        weights = self.policy._weights
        weights |= dict.fromkeys(arms, fmean(weights.values())) if weights else {}

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        self.policy._probabilities = {}  # stays empty during the burn-in, which is deterministic
        action = super().select_arm(context, available_arms).action
        propensity = self.policy._probabilities.get(action, 1.0)
        return Choice(action, propensity, propensity)

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        rng_state, weights = self.policy._rng.getstate(), self.policy._weights.copy()
        action = self.select_arm(context, available_arms).action
        # A pull adds the arms to `_weights`, whose length scales each update.
        self.policy._weights = weights
        self.policy._rng.setstate(rng_state)
        probabilities = self.policy._probabilities or {action: 1.0}
        return np.array([probabilities.get(arm, 0.0) for arm in available_arms.tolist()])

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        if decision is not None and decision.payload:
            self.policy._probabilities[action], weights = decision.payload, self.policy._weights
            super().update(context, action, reward, decision)
            if weights[action] > _MAX_WEIGHT:
                for arm in range(self.problem.n_arms):
                    weights[arm] = max(weights[arm] / _MAX_WEIGHT, 1 / _MAX_WEIGHT)


def _unwrap_rolling(reward_statistic: Any) -> Any:
    return getattr(reward_statistic, "obj", reward_statistic)


def _get_mean(statistic: Any) -> float:
    """Return the mean of a Beta or Gaussian distribution, or the value of another statistic."""
    if hasattr(statistic, "alpha") and hasattr(statistic, "beta"):
        return statistic.alpha / (statistic.alpha + statistic.beta)
    return (statistic.mode if hasattr(statistic, "mode") else statistic.get()) or 0.0


def _get_policy_settings(policy: Any) -> dict[str, Any]:
    """Return the class name and non-default arguments, and a digest if `policy` is trained."""
    settings: dict[str, Any] = {"policy": type(policy).__name__}
    for key, parameter in get_parameters(type(policy)).items():
        value = getattr(policy, key, parameter.default)
        is_implied = key == "reward_obj" and type(value).__name__ in ("Mean", "Beta")
        if key != "seed" and value != parameter.default and not is_implied:
            settings[key] = value
    if policy._n:
        settings["model"] = hashlib.sha256(pickle.dumps(policy)).hexdigest()[:8]
    return settings


def _check_values(settings: dict[str, Any]) -> None:
    """Validate the numeric settings, which river does not."""
    for key, value in settings.items():
        if key in ("epsilon", "gamma") or (key == "smoothing" and value is not None):
            check_number(key, value, 0, 1)
        elif key in ("alpha", "beta", "burn_in", "decay", "delta"):
            check_number(key, value, above=key in ("alpha", "beta"))
