"""Learners that sample from a policy, and train on each rollout of `n_steps` samples."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gorthaur_agents.adapters.learner import Arms, Choice, Context, Floats
from gorthaur_agents.adapters.payloads import PendingDecision, pack_arms, unpack_mask
from gorthaur_agents.adapters.sampling import (
    compute_greedy_probabilities,
    sample_index,
    select_best_arm,
)
from gorthaur_agents.adapters.sb3.learners import ModelLearner, Step

# The values, the log probabilities, and for each step the keywords of the buffer's `add`.
type Evaluation = tuple[torch.Tensor, torch.Tensor, list[dict[str, Any]]]


@dataclass(eq=False)
class OnPolicyLearner(ModelLearner):
    """PPO, A2C and TRPO, whose training ignores masks."""

    rollout: list[tuple[Any, ...]] = field(default_factory=list)

    state_attributes = (*ModelLearner.state_attributes, "rollout")
    is_on_policy = True

    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        return self.model.policy.get_distribution(contexts).distribution.logits

    def compute_scores(self, context: Context) -> Floats:
        return np.exp(self.compute_outputs(context))

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        logits = self.compute_outputs(context)[available_arms]
        return compute_greedy_probabilities(logits) if self.is_greedy else _softmax(logits)

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        logits = self.compute_outputs(context)
        if self.is_greedy:
            return Choice(*select_best_arm(self.rng, available_arms, logits), False)
        probabilities = _softmax(logits[available_arms])
        index = sample_index(self.rng, probabilities)
        return Choice(
            available_arms[index], probabilities[index], self.make_payload(available_arms)
        )

    def make_payload(self, available_arms: Arms) -> Any:
        """Return the payload of a sampled action, which must be true."""
        return True

    def make_step(self, context: Context, action: int, reward: float, payload: Any) -> Step:
        return self.scale_context(context), action, reward

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        if decision is None:
            return
        self.count_feedback()
        if decision.payload:
            step = self.make_step(context, action, reward, decision.payload)
            if self.is_episodic:
                self.add_episode_step(step, decision.id)
            else:
                self._append_to_rollout(step)

    def add_transition(
        self, step: Step, next_context: Context, is_end: bool, terminated: bool
    ) -> None:
        self._append_to_rollout((*step, next_context, is_end, terminated))

    def evaluate_rollout(
        self, contexts: torch.Tensor, actions: torch.Tensor, is_start: Any
    ) -> Evaluation:
        values, log_probabilities, _ = self.model.policy.evaluate_actions(contexts, actions)
        return values, log_probabilities, [{}] * len(actions)

    def predict_next_value(self, next_context: torch.Tensor) -> torch.Tensor:
        """Return the value of the context that follows the rollout."""
        return self.model.policy.predict_values(next_context)

    def fill_buffer(self) -> None:
        contexts, actions, rewards, *columns = map(np.array, zip(*self.rollout, strict=True))
        is_end = columns[-2] if self.is_episodic else np.zeros(len(rewards), bool)
        is_start = np.append(False, is_end[:-1])
        with torch.no_grad():
            values, log_probabilities, keywords = self.evaluate_rollout(
                self.as_tensor(contexts), self.as_tensor(actions), is_start
            )
            last_value = values.mean()
            if self.is_episodic:
                next_contexts, _, is_terminated = columns[-3:]
                last_value = self.predict_next_value(self.as_tensor(next_contexts[-1:]))
                is_truncated = is_end & ~is_terminated
                rewards = rewards + self.model.gamma * is_truncated * values.cpu().numpy()[:, 0]
        buffer = self.model.rollout_buffer
        buffer.reset()
        for *row, row_keywords in zip(
            contexts, actions, rewards, is_start, values, log_probabilities, keywords, strict=True
        ):
            buffer.add(*row, **row_keywords)
        buffer.compute_returns_and_advantage(last_value, is_end[-1:])

    def _append_to_rollout(self, entry: tuple[Any, ...]) -> None:
        self.rollout.append(entry)
        if len(self.rollout) == self.model.n_steps:
            self.fill_buffer()
            self.rollout.clear()
            self.train_model()
            self.model.policy.action_dist.distribution = None  # its graph cannot be copied


class MaskableLearner(OnPolicyLearner):
    """MaskablePPO, which trains on the distribution over each decision's available arms."""

    def make_payload(self, available_arms: Arms) -> bytes:
        return pack_arms(available_arms, self.problem.n_arms)

    def make_step(self, context: Context, action: int, reward: float, payload: Any) -> Step:
        mask = unpack_mask(payload, self.problem.n_arms)
        return *super().make_step(context, action, reward, payload), mask

    def evaluate_rollout(
        self, contexts: torch.Tensor, actions: torch.Tensor, is_start: Any
    ) -> Evaluation:
        masks = np.array([entry[3] for entry in self.rollout])
        values, log_probabilities, _ = self.model.policy.evaluate_actions(contexts, actions, masks)
        return values, log_probabilities, [{"action_masks": mask} for mask in masks]


@dataclass(eq=False)
class RecurrentLearner(OnPolicyLearner):
    """RecurrentPPO. The LSTM runs over the decisions, and in training over the rewarded ones.

    The model's private `_last_lstm_states` is the state at the start of the rollout.
    """

    # The actor's state before and after the last decision. None is the state of a new episode.
    lstm_states: tuple[Any, Any] = (None, None)
    _next_lstm_state: Any = None

    state_attributes = (*OnPolicyLearner.state_attributes, "lstm_states")

    @property
    def is_episodic(self) -> bool:
        return self.problem.episode_length is not None

    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        state = self.lstm_states[1] or self.model._last_lstm_states.pi
        is_start = self.as_tensor([float(self.lstm_states[1] is None)])
        distribution, self._next_lstm_state = self.model.policy.get_distribution(
            contexts, state, is_start
        )
        return distribution.distribution.logits

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        choice = super().select_arm(context, available_arms)
        self.lstm_states = self.lstm_states[1], self._next_lstm_state
        return choice

    def cancel_last_decision(self) -> None:
        self.lstm_states = self.lstm_states[0], self.lstm_states[0]

    def clear_episode_memory(self) -> None:
        self.lstm_states = None, None

    def evaluate_rollout(
        self, contexts: torch.Tensor, actions: torch.Tensor, is_start: Any
    ) -> Evaluation:
        policy, states = self.model.policy, self.model._last_lstm_states
        starts, keywords = self.as_tensor(is_start).float(), []
        values, log_probabilities, _ = policy.evaluate_actions(contexts, actions, states, starts)
        for context, start in zip(contexts, starts, strict=True):
            keywords.append({"lstm_states": states})
            *_, states = policy(context[None], states, start[None], deterministic=True)
        self.model._last_lstm_states = states
        return values, log_probabilities, keywords

    def predict_next_value(self, next_context: torch.Tensor) -> torch.Tensor:
        state = self.model._last_lstm_states.vf
        return self.model.policy.predict_values(next_context, state, self.as_tensor([0.0]))

    def fill_buffer(self) -> None:
        super().fill_buffer()
        if self.is_episodic and self.rollout[-1][-2]:  # the next rollout starts an episode
            for network_state in self.model._last_lstm_states:
                for tensor in network_state:
                    tensor.zero_()


def _softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()
