"""MABWiser's learning policies as agents."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.adapters.learner import Arms, Choice, Context, Floats, Learner, State
from gorthaur_agents.adapters.libraries import check_keywords, import_optional
from gorthaur_agents.adapters.payloads import PendingDecision
from gorthaur_agents.adapters.sampling import (
    compute_greedy_probabilities,
    sample_bernoulli,
    sample_seed,
    select_best_arm,
)
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import check_choice, check_number, check_size

POLICIES = (
    *("LinUCB", "LinTS", "LinGreedy"),
    *("EpsilonGreedy", "Popularity", "Random", "Softmax", "ThompsonSampling", "UCB1"),
)
_DETERMINISTIC_POLICIES = ("LinUCB", "UCB1")  # only ties are random
_SETTING_RANGES = {
    "alpha": Range(0.01, 4.0, log=True),
    "l2_lambda": Range(0.1, 100.0, log=True),
    "epsilon": Range(0.002, 0.5, log=True),
    "tau": Range(0.003, 1.0, log=True),
}


class MABWiserAgent(Adapter):
    """One of MABWiser's learning policies, updated after every round.

    The features of the linear policies are the context and an intercept. `scores` are the
    predicted rewards, without exploration. `scale=True` centres the intercept too, and so the
    predictions.

    Args:
        policy: The name of a class in `LearningPolicy`, or an instance of one.
        **settings: Arguments of that class.

    State keys:
        "mab": The `mabwiser.mab.MAB`.
        "needs_feedback": For each arm, whether it has priority until its first reward.
        "unscaled_sums": With `scale=True`, each arm's sums of x xᵀ and of reward · x over the
            unscaled features x. Otherwise None.

    >>> MABWiserAgent("LinTS", alpha=0.25).name
    'mabwiser:policy=LinTS,alpha=0.25'
    """

    kind = "mabwiser"

    def __init__(self, policy: str | NamedTuple = "LinUCB", **settings: object) -> None:
        library = import_optional("mabwiser.mab", "peers")
        if isinstance(policy, tuple) and hasattr(policy, "_asdict"):
            settings, policy = policy._asdict() | settings, type(policy).__name__
        check_choice("MABWiser learning policy", policy, POLICIES)
        policy_class = getattr(library.LearningPolicy, str(policy))
        check_keywords(policy_class, settings)
        if "l2_lambda" in settings:
            check_number("l2_lambda", settings["l2_lambda"], above=True)
        super().__init__({"policy": policy} | settings, policy_class()._asdict())
        self._validate_settings()

    @property
    def search_space(self) -> SearchSpace:
        """The settings of the policy that tuning varies."""
        return {name: values for name, values in _SETTING_RANGES.items() if name in self._settings}

    def _create_learner(self, problem: Problem, rng: Generator) -> Learner:
        library = import_optional("mabwiser.mab", "peers")
        name, arm_count, width = self._settings["policy"], problem.n_arms, problem.n_features + 1
        policy = getattr(library.LearningPolicy, name)(**self._get_library_arguments("policy"))
        is_linear, is_scaled = name.startswith("Lin"), self._settings.get("scale", False)
        mab = library.MAB(list(range(arm_count)), policy, seed=sample_seed(rng))
        mab.fit(np.empty(0, int), np.empty(0), np.empty((0, width)) if is_linear else None)
        needs_feedback = np.full(arm_count, self._needs_feedback_for_each_arm())
        shape = arm_count, width
        sums = (np.zeros((*shape, width)), np.zeros(shape)) if is_scaled else None
        state = {"mab": mab, "needs_feedback": needs_feedback, "unscaled_sums": sums}
        return self._restore_learner(problem, rng, state)

    def _check_problem_size(self, feature_count: int, arm_count: int) -> None:
        super()._check_problem_size(feature_count, arm_count)
        if self._settings["policy"].startswith("Lin"):
            byte_count = 8 * (2 + self._settings["scale"]) * arm_count * (feature_count + 1) ** 2
            check_size("MABWiser's matrices", byte_count)

    def _restore_learner(self, problem: Problem, rng: Generator, state: State) -> Learner:
        # Unpickled arrays may be read-only.
        needs_feedback, sums = deepcopy((state["needs_feedback"], state["unscaled_sums"]))
        settings = self._settings
        return MABWiserLearner(
            problem,
            rng,
            state["mab"],
            needs_feedback,
            sums,
            is_bernoulli=settings["policy"] == "ThompsonSampling" and settings["binarizer"] is None,
            tries_new_arms=self._needs_feedback_for_each_arm(),
        )

    def _has_closed_form(self) -> bool:
        return self._settings["policy"] in _DETERMINISTIC_POLICIES

    def _needs_feedback_for_each_arm(self) -> bool:
        """Return whether the policy scores an arm without data wrongly, and may never select it."""
        name = self._settings["policy"]
        if name in ("LinUCB", "LinTS"):
            return self._settings["l2_lambda"] != 1  # the initial covariance is λI, not I / λ
        return name in ("Popularity", "Softmax", "UCB1")  # the initial mean is 0


@dataclass(eq=False)
class MABWiserLearner(Learner):
    """Keeps `mab` equal to a batch fit on all rounds so far, which needs its private `_imp`."""

    mab: Any
    needs_feedback: NDArray[np.bool_]
    unscaled_sums: tuple[Floats, Floats] | None
    is_bernoulli: bool  # whether the policy accepts only rewards of 0 and 1
    tries_new_arms: bool  # the initial value of `needs_feedback`

    def get_state(self) -> State:
        return {
            "mab": self.mab,
            "needs_feedback": self.needs_feedback,
            "unscaled_sums": self.unscaled_sums,
        }

    def limit_warm_start(self, pair_count: int) -> int:
        # `partial_fit` visits every arm, and copies its model if the policy is linear.
        arm_visit_count = 50_000 if self.mab.is_contextual else 1_000_000
        return min(pair_count, arm_visit_count // self.problem.n_arms)

    def reseed(self, seed: int | None) -> None:
        super().reseed(seed)
        self.mab._imp.rng.rng = np.random.default_rng(sample_seed(self.rng))
        self._share_generator(self.mab.arms)

    def add_arms(self, arms: range) -> None:
        for arm in arms:
            self.mab.add_arm(arm)
        self.needs_feedback = np.append(self.needs_feedback, [self.tries_new_arms] * len(arms))
        if self.unscaled_sums is not None:
            gram, moment = self.unscaled_sums
            padding = (0, len(arms)), (0, 0), (0, 0)
            self.unscaled_sums = np.pad(gram, padding), np.pad(moment, padding[:2])

    def compute_scores(self, context: Context) -> Floats:
        # `predict_expectations` returns random draws for most policies.
        implementation, arms = self.mab._imp, self.mab.arms
        if self.mab.is_contextual:
            features, models = self._build_features(context), implementation.arm_to_model
            # The base class of the three models predicts the mean, without a sample or a bound.
            predict = import_optional("mabwiser.linear", "peers")._RidgeRegression.predict
            return np.concatenate([predict(models[arm], features) for arm in arms])
        if hasattr(implementation, "arm_to_success_count"):
            sums, failures = implementation.arm_to_success_count, implementation.arm_to_fail_count
            return np.array([sums[arm] / (sums[arm] + failures[arm]) for arm in arms])
        if not hasattr(implementation, "arm_to_sum"):  # Random keeps no statistics
            return np.zeros(len(arms))
        sums, counts = implementation.arm_to_sum, implementation.arm_to_count
        return np.array([sums[arm] / max(counts[arm], 1) for arm in arms], float)

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        scores = self._sample_scores(context, available_arms)
        action, probability = select_best_arm(self.rng, available_arms, scores)
        return Choice(action, probability)  # given the scores, which may be samples

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        return compute_greedy_probabilities(
            self._sample_scores(context, available_arms)[available_arms]
        )

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        reward = sample_bernoulli(self.rng, reward) if self.is_bernoulli else reward
        implementation, features = self.mab._imp, self._build_features(context)
        if type(implementation).__name__ == "_Popularity":
            # partial_fit would normalize this arm's mean together with normalized values.
            for arm, count in implementation.arm_to_count.items():
                mean = implementation.arm_to_sum[arm] / max(count, 1)
                implementation.arm_to_expectation[arm] = mean
        self.mab.partial_fit(np.array([action]), np.array([reward]), features)
        self._share_generator([action])
        if self.unscaled_sums is not None and features is not None:
            gram, moment = (sums[action] for sums in self.unscaled_sums)
            gram += features.T @ features
            moment += reward * features[0]
            _refit_scaled_model(implementation.arm_to_model[action], gram, moment)
        self.needs_feedback[action] = False

    def _sample_scores(self, context: Context, available_arms: Arms) -> Floats:
        if self.needs_feedback[available_arms].any():
            return self.needs_feedback.astype(float)
        if epsilon := self.mab.is_contextual and self.mab._imp.epsilon:
            # The draws of the library's LinGreedy, which fails with `scale=True` when it explores.
            rng = self.mab._imp.rng
            return (
                rng.rand(len(self.mab.arms))
                if rng.rand() < epsilon
                else self.compute_scores(context)
            )
        # `predict` returns the argmax of these, but accepts no mask.
        expectations = self.mab.predict_expectations(self._build_features(context))
        return np.array([expectations[arm] for arm in self.mab.arms], float)

    def _share_generator(self, arms: list[int]) -> None:
        """Replace the generator copy of each fitted arm, which would repeat other arms' draws."""
        if self.mab.is_contextual:
            for arm in arms:
                self.mab._imp.arm_to_model[arm].rng = self.mab._imp.rng

    def _build_features(self, context: Context) -> Floats | None:
        return np.append(self.scale_context(context), 1.0)[None] if self.mab.is_contextual else None


def _refit_scaled_model(model: Any, gram: Floats, moment: Floats) -> None:
    """Standardize all rounds with the current scaler; partial_fit keeps each round's old scale."""
    identity = np.eye(len(moment))
    # The last feature is the constant 1, so (x - mean) / scale is the linear map x @ transform.
    transform = (identity - np.outer(identity[-1], model.scaler.mean_)) / model.scaler.scale_
    model.A = model.l2_lambda * identity + transform.T @ gram @ transform
    model.A_inv = np.linalg.inv(model.A)
    model.Xty = moment @ transform
    model.beta = model.A_inv @ model.Xty
