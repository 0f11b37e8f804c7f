"""The training loop of Stable-Baselines3's `learn()`, one round at a time.

Without episodes, the next context never depends on the action, so rounds form a valid trajectory in
any order of feedback. A model that was trained with γ > 0 therefore keeps the scale of its values.

With episodes and γ > 0, a transition leads to the context of the next feedback. An agent never sees
the final context of an episode, so a truncated transition bootstraps from its own context.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch

from gorthaur_agents.adapters.learner import Arms, Choice, Context, Floats, Learner, State
from gorthaur_agents.adapters.payloads import PendingDecision
from gorthaur_agents.adapters.sampling import compute_greedy_probabilities, select_best_arm
from gorthaur_agents.adapters.sb3.models import isolate_global_state

type Step = tuple[Any, ...]  # the scaled context, the action, the reward and optionally the mask

_DEFAULT_DECISION_COUNT = 50_000  # for the schedules, if `problem.horizon` is None


@dataclass(eq=False)
class ModelLearner(Learner):
    model: Any
    feedback_count: int = 0
    _: KW_ONLY
    last_step: Step | None = None
    episode_ends: list[tuple[int, bool]] = field(default_factory=list)
    is_in_warm_start: bool = False

    state_attributes: ClassVar[tuple[str, ...]] = ("model", "feedback_count")

    def initialize(self) -> None:
        """Prepare the model for the first round after `reset`."""

    def clear_episode_memory(self) -> None:
        """Discard what the policy keeps of the current episode's contexts."""

    def add_transition(
        self, step: Step, next_context: Context, is_end: bool, terminated: bool
    ) -> None:
        """Learn from one step. A learner needs this only if it can be episodic."""
        raise NotImplementedError

    @abstractmethod
    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        """Return the network's output for each context and arm."""

    @property
    def is_greedy(self) -> bool:
        """Whether exploration is off, as for a trained model before its first feedback."""
        return self.model.num_timesteps > 0 and self.feedback_count == 0

    @property
    def progress_remaining(self) -> float:
        decision_count = self.problem.decision_count or _DEFAULT_DECISION_COUNT
        return 1.0 if self.is_in_warm_start else max(1 - self.feedback_count / decision_count, 0.0)

    @property
    def is_episodic(self) -> bool:
        return self.model.gamma > 0 and self.problem.episode_length is not None

    def get_state(self) -> State:
        state = {name: getattr(self, name) for name in self.state_attributes}
        if self.is_episodic:
            state["episode"] = {"last_step": self.last_step, "ends": self.episode_ends}
        return state

    @contextmanager
    def enter_warm_start(self) -> Iterator[None]:
        """Treat feedback as independent samples that do not advance the schedules."""
        self.is_in_warm_start = True
        try:
            yield
        finally:
            self.is_in_warm_start, self.feedback_count = False, 0

    def end_episode(self, terminated: bool) -> None:
        self.clear_episode_memory()
        if self.is_episodic:
            self.episode_ends.append((self.runtime.last_decision_id, terminated))
            if not self.runtime.is_last_pending:
                self._apply_episode_ends(None)

    def add_episode_step(self, step: Step, decision_id: int | None) -> None:
        """Complete the previous transition. `decision_id` is None for another agent's decision."""
        self._apply_episode_ends(decision_id)
        if self.last_step is not None:
            self.add_transition(self.last_step, step[0], is_end=False, terminated=False)
        self.last_step = step

    def _apply_episode_ends(self, decision_id: int | None) -> None:
        """Apply the episode ends that precede `decision_id`, or all of them for None."""
        while self.episode_ends and (decision_id is None or self.episode_ends[0][0] < decision_id):
            _, terminated = self.episode_ends.pop(0)
            step, self.last_step = self.last_step, None
            if step is not None:
                self.add_transition(step, step[0], is_end=True, terminated=terminated)

    def compute_scores(self, context: Context) -> Floats:
        return self.compute_outputs(context)

    def compute_outputs(self, context: Context) -> Floats:
        contexts = self.as_tensor(self.scale_context(context)[None])
        with torch.no_grad():
            outputs = self.forward(contexts).cpu().numpy()[0].astype(float)
        if not np.isfinite(outputs).all():
            raise RuntimeError("the network has diverged; lower its learning_rate")
        return outputs

    def as_tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, device=self.model.device)

    def count_feedback(self) -> None:
        self.feedback_count += 1
        self.model.num_timesteps += 1

    def train_model(self, *arguments: int) -> None:
        # The schedules read this private attribute, which only `learn()` sets.
        self.model._current_progress_remaining = self.progress_remaining
        with isolate_global_state(self.rng):
            self.model.train(*arguments)
        self.model.policy.set_training_mode(False)


@dataclass(eq=False)
class OffPolicyLearner(ModelLearner):
    """DQN: ε-greedy on the Q-values, trained on a replay buffer."""

    previous_context: Context | None = None
    # Since the last training step, if `trains_by_episode`.
    collected_counts: dict[str, int] = field(default_factory=lambda: {"steps": 0, "episodes": 0})

    state_attributes = (*ModelLearner.state_attributes, "previous_context")

    @property
    def exploration_rate(self) -> float:
        return 0.0 if self.is_greedy else self.model.exploration_rate

    @property
    def trains_by_episode(self) -> bool:
        """Without episodes, and in a warm start, each round counts as one."""
        has_episodes = self.problem.episode_length is not None and not self.is_in_warm_start
        return has_episodes and self.model.train_freq.unit.value == "episode"

    def initialize(self) -> None:
        self.model.exploration_rate = self.model.exploration_schedule(1.0)

    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        return self.model.q_net(contexts)

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        return self._add_exploration(self.compute_outputs(context)[available_arms])

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        values = self.compute_outputs(context)
        if not self.is_greedy and self.rng.random() < self.exploration_rate:
            action = available_arms[self.rng.integers(len(available_arms))]
        else:
            action, _ = select_best_arm(self.rng, available_arms, values)
        probabilities = self._add_exploration(values[available_arms])
        return Choice(action, probabilities[available_arms.searchsorted(action)])

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        step = self.scale_context(context), action, reward
        if self.is_episodic and not self.is_in_warm_start:
            self.add_episode_step(step, None if decision is None else decision.id)
        else:  # any sample from the context distribution is a valid next observation
            next_context = step[0] if self.previous_context is None else self.previous_context
            self.previous_context = step[0]
            self.add_transition(step, next_context, is_end=False, terminated=False)

    def add_transition(
        self, step: Step, next_context: Context, is_end: bool, terminated: bool
    ) -> None:
        model, (context, action, reward) = self.model, step
        dones, infos = np.array([is_end]), [{"TimeLimit.truncated": is_end and not terminated}]
        model.replay_buffer.add(context, next_context, np.array(action), reward, dones, infos)
        self.count_feedback()
        count, period = self.feedback_count, model.train_freq.frequency
        model._n_calls, model._current_progress_remaining = count - 1, self.progress_remaining
        model._on_step()  # counts the call, and updates the target network and ε
        if self.trains_by_episode:
            self.collected_counts["steps"] += 1
        elif count % period == 0:
            self._train_on_buffer(period)

    def end_episode(self, terminated: bool) -> None:
        super().end_episode(terminated)
        counts = self.collected_counts
        if self.trains_by_episode and counts["steps"]:
            counts["episodes"] += 1
            if counts["episodes"] == self.model.train_freq.frequency:
                self.collected_counts = {"steps": 0, "episodes": 0}
                self._train_on_buffer(counts["steps"])

    def get_state(self) -> State:
        counts = {"collected_counts": self.collected_counts} if self.trains_by_episode else {}
        return super().get_state() | counts

    def _train_on_buffer(self, collected_step_count: int) -> None:
        model = self.model
        step_count = collected_step_count if model.gradient_steps < 0 else model.gradient_steps
        if step_count and self.feedback_count > model.learning_starts:
            self.train_model(step_count, model.batch_size)

    def _add_exploration(self, values: Floats) -> Floats:
        """Return the ε-greedy distribution over arms with these Q-values."""
        epsilon = self.exploration_rate
        return epsilon / len(values) + (1 - epsilon) * compute_greedy_probabilities(values)


class QuantileLearner(OffPolicyLearner):
    """QRDQN: an arm's Q-value is the mean of its quantiles."""

    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        return self.model.quantile_net(contexts).mean(dim=1)
