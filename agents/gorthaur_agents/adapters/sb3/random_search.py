"""Augmented random search (ARS), with each round as one episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gorthaur_agents.adapters.learner import Arms, Choice, Context, Floats
from gorthaur_agents.adapters.payloads import PendingDecision
from gorthaur_agents.adapters.sampling import (
    compute_greedy_probabilities,
    sample_seed,
    select_best_arm,
)
from gorthaur_agents.adapters.sb3.learners import ModelLearner
from gorthaur_agents.adapters.sb3.models import isolate_global_state


@dataclass(eq=False)
class RandomSearchLearner(ModelLearner):
    """Plays each candidate, a perturbation of the weights, until it has `n_eval_episodes` rewards.

    The library's private `_do_one_update` draws the candidates, evaluates them and updates the
    weights. It runs twice with one seed: first to get the candidates, then with their returns.
    """

    population: Any = None

    state_attributes = (*ModelLearner.state_attributes, "population")
    is_on_policy = True

    @property
    def is_episodic(self) -> bool:
        return False

    @property
    def candidate_index(self) -> int:
        """The first candidate that lacks rewards."""
        return int(np.argmax(self.population["reward_counts"] < self.model.n_eval_episodes))

    def initialize(self) -> None:
        # `load` restores the policy, but with `zero_policy=False` not these weights.
        self.model.weights = self.as_tensor(self.model.policy.parameters_to_vector())
        population = self.population = {
            "seed": sample_seed(self.rng),
            "progress_remaining": self.progress_remaining,
            "reward_sums": np.zeros(self.model.pop_size),
            "reward_counts": np.zeros(self.model.pop_size, int),
        }
        self._run_update(population["reward_sums"])  # equal returns leave the weights unchanged
        self.model._n_updates -= 1

    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        policy = self.model.policy
        return policy.action_net(policy.extract_features(contexts, policy.features_extractor))

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        return compute_greedy_probabilities(self._score_with_candidate(context)[available_arms])

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        payload = None if self.is_greedy else (self.population["seed"], self.candidate_index)
        scores = self._score_with_candidate(context)
        return Choice(*select_best_arm(self.rng, available_arms, scores), payload)

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        if decision is None:
            return
        self.count_feedback()
        seed, index = decision.payload or (None, None)
        if seed != self.population["seed"]:  # a greedy action, or a candidate of an earlier update
            return
        sums, counts = self.population["reward_sums"], self.population["reward_counts"]
        sums[index] += reward
        counts[index] += 1
        if counts.min() >= self.model.n_eval_episodes:
            self._run_update(self.model.n_eval_episodes * sums / counts)
            self.initialize()

    def _score_with_candidate(self, context: Context) -> Floats:
        if self.is_greedy:
            return self.compute_outputs(context)
        self.model.policy.load_from_vector(self.population["weights"][self.candidate_index])
        try:
            return self.compute_outputs(context)
        finally:
            self.model.policy.load_from_vector(self.model.weights)

    def _run_update(self, returns: Floats) -> None:
        def evaluate_candidates(weights: torch.Tensor, *arguments: Any) -> torch.Tensor:
            self.population["weights"] = weights.cpu().numpy()
            return self.as_tensor(returns).float()

        self.model._current_progress_remaining = self.population["progress_remaining"]
        self.model.evaluate_candidates = evaluate_candidates
        try:
            with isolate_global_state(np.random.default_rng(self.population["seed"])):
                self.model._do_one_update(None, None)
        finally:
            del self.model.evaluate_candidates
