"""The public methods of compiled agents and adapters."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from gorthaur_agents.core import monte_carlo
from gorthaur_agents.core.arm_catalog import make_new_arms
from gorthaur_agents.core.backend import Backend
from gorthaur_agents.core.logged_rounds import validate_logged_rounds
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.state_origin import convert_state_errors
from gorthaur_gym.compiled.round import MEMBER, PROBABILITY, Floats
from gorthaur_gym.compiled.runtime import ACTION, MATCH_OLDEST
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.capabilities import Capabilities, infer_capabilities
from gorthaur_gym.core.choices import fill_slate, validate_arm
from gorthaur_gym.core.decisions import NO_DECISION_ID, Decision
from gorthaur_gym.core.default_methods import has_default_methods, mark_default_method
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.training import LOADED_FLAG
from gorthaur_gym.core.user_ids import UserId, make_user_keywords
from gorthaur_gym.core.validation import as_arm_indices, check_count
from gorthaur_gym.core.warm_start import WarmStartData


class BaseAgent(Backend):
    """The base class of every built-in agent and adapter.

    Each method is atomic, and invalid input changes no state. All but `reset` raise
    `RuntimeError` before the first `reset`.
    """

    @property
    def capabilities(self) -> Capabilities:
        """The optional parts of the agent protocol that this agent supports."""
        return replace(
            infer_capabilities(self),
            has_decisions=has_default_methods(self, "act", "observe"),
            # The inherited probabilities do not describe an overridden `act`.
            has_probabilities=not has_default_methods(self, "probabilities")
            or (has_default_methods(self, "act") and self._has_closed_form()),
            **self._get_capability_overrides(),
        )

    @synchronized
    def reset(self, problem: Problem, seed: int | None = None) -> None:
        """Allocate the state for a problem, and discard all training since construction.

        Args:
            problem: The features and arms, and any warm-start data to learn from.
            seed: The seed of all random draws. None uses the operating system's entropy.

        Raises:
            ValueError: If the agent does not support the problem, or needs too much memory for it.
        """
        self._reset(problem, seed)
        vars(self).pop(LOADED_FLAG, None)
        if problem.warm_start_data is not None:
            self.learn_warm_start(problem.warm_start_data)

    @synchronized
    def learn_warm_start(self, data: WarmStartData) -> None:
        """Learn from up to about `max_warm_start_pairs` known rewards, at the end of `reset`.

        Args:
            data: The rewards of the warm-start users.
        """
        if self.learns_from_others:
            self._learn_warm_start(data)

    @synchronized
    def reseed(self, seed: int | None) -> None:
        """Reseed the random generators, and keep all training.

        Args:
            seed: The new seed. None uses the operating system's entropy.
        """
        self._reseed(seed)

    @mark_default_method
    def act(
        self, context: ArrayLike, mask: ArrayLike | None = None, user_id: UserId | None = None
    ) -> int:
        """Choose an arm. The decision is pending until its reward arrives.

        Args:
            context: The feature vector.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            user_id: An integer or a string that identifies the user.

        Returns:
            The index of an available arm that is not retired.

        Raises:
            ValueError: If an argument is invalid, or no arm is available.
        """
        with self.state_lock:
            return self._choose(context, mask, user_id)

    @mark_default_method
    def decide(
        self,
        context: ArrayLike,
        mask: ArrayLike | None = None,
        *,
        user_id: UserId | None = None,
        sample_count: int | None = None,
    ) -> Decision:
        """Choose an arm like `act`, and identify the decision for `observe`.

        Args:
            context: The feature vector.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            user_id: An integer or a string that identifies the user.
            sample_count: The Monte Carlo sample size for a probability without a closed form.
                By default such a probability is None.

        Returns:
            The arm, its probability, the member that chose it, and the decision's ticket.

        Raises:
            ValueError: If an argument is invalid, or no arm is available.
        """
        with self.state_lock:
            if sample_count is not None:
                return monte_carlo.decide_with_estimate(self, context, mask, sample_count, user_id)
            runtime, keywords, probabilities = self.runtime, make_user_keywords(user_id), None
            if self._computes_probability_in_python():
                with suppress(NotImplementedError):
                    probabilities = self.probabilities(context, mask, **keywords)
            previous_id = runtime.last_decision_id
            action = self.act(context, mask, **keywords)
            decision_info = runtime.buffers.decision_info.tolist()
            probability, member = decision_info[PROBABILITY], decision_info[MEMBER]
            if not has_default_methods(self, "act"):  # the action may not be that of `_choose`
                probability, action = math.nan, validate_arm(self, action, None, runtime.n_arms)
                is_open = runtime.last_decision_id != previous_id
                if not is_open or runtime.buffers.last_action[0] != action:
                    member = -1
                    self._open_decision(context, action, user_id)
            elif probabilities is not None:
                probability = min(float(probabilities[action]), 1.0)
            (ticket,) = runtime.tickets.issue_tickets(runtime.last_decision_id)
            return _make_decision([probability, member, action], ticket)

    @synchronized
    def recommend(
        self,
        context: ArrayLike,
        n: int,
        mask: ArrayLike | None = None,
        *,
        user_id: UserId | None = None,
    ) -> list[int]:
        """Choose a slate of distinct arms in sequence. Each slot is a separate decision.

        Args:
            context: The feature vector.
            n: The slate size.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            user_id: An integer or a string that identifies the user.

        Returns:
            The arm of each slot.

        Raises:
            ValueError: If an argument is invalid, or fewer than `n` arms are available.
        """
        if self._inline_dtype is None or not has_default_methods(self, "act"):
            return self._fill_slate(self.act, context, n, mask, user_id)
        return [int(row[ACTION]) for row in self.runtime.choose_slate(context, n, mask, user_id)]

    @synchronized
    def decide_slate(
        self,
        context: ArrayLike,
        n: int,
        mask: ArrayLike | None = None,
        *,
        user_id: UserId | None = None,
        sample_count: int | None = None,
    ) -> list[Decision]:
        """Choose a slate like `recommend`, and identify each decision for `observe`.

        Args:
            context: The feature vector.
            n: The slate size.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            user_id: An integer or a string that identifies the user.
            sample_count: As for `decide`.

        Returns:
            The decision of each slot. Its probability is conditional on the earlier slots.

        Raises:
            ValueError: If an argument is invalid, or fewer than `n` arms are available.
        """
        if sample_count is not None:
            decide = partial(self.decide, sample_count=sample_count)
            return self._fill_slate(decide, context, n, mask, user_id)
        is_compiled = self._inline_dtype is not None and has_default_methods(self, "act", "decide")
        if not is_compiled or self._computes_probability_in_python():
            return self._fill_slate(self.decide, context, n, mask, user_id)
        runtime = self.runtime
        rows = runtime.choose_slate(context, n, mask, user_id)
        tickets = runtime.tickets.issue_tickets(runtime.last_decision_id, len(rows))
        return list(map(_make_decision, rows, tickets, strict=True))

    @mark_default_method
    def observe(
        self,
        context: ArrayLike,
        action: int,
        reward: float,
        decision: Decision | None = None,
        user_id: UserId | None = None,
    ) -> None:
        """Learn from a reward, which may be late, out of order, or for another policy's action.

        Args:
            context: The feature vector of the decision.
            action: The arm that was shown.
            reward: A number from 0 to 1.
            decision: The result of `decide`, or the list or dictionary that JSON turns it into.
                Default: a pending decision with this context and action, if there is one.
            user_id: The id that was passed with the decision.

        Raises:
            ValueError: If an argument is invalid, or `decision` was rewarded before or does not
                match the other arguments.
        """
        with self.state_lock:
            if decision is None:
                self._learn(context, action, reward, MATCH_OLDEST, user_id)
            else:
                self._learn_from_decision(context, action, reward, decision, user_id)

    @synchronized
    def fit(
        self,
        contexts: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        user_ids: Sequence[UserId | None] | None = None,
    ) -> Self:
        """Continue training on logged rounds, in order. Pending decisions stay pending.

        Args:
            contexts: A dense or SciPy sparse matrix with a row for each round.
            actions: Each round's arm.
            rewards: Each round's reward, from 0 to 1.
            user_ids: Each round's user id.

        Returns:
            This agent.

        Raises:
            ValueError: If any round is invalid, or the arguments differ in length.
        """
        rounds = validate_logged_rounds(self.runtime, contexts, actions, rewards, user_ids)
        self._check_logged_feedback()
        is_default = has_default_methods(self, "observe")
        for row, arm, value, user_id in rounds:
            if is_default:
                self._learn(row, arm, value, NO_DECISION_ID, user_id)
            else:
                self.observe(row, arm, value, **make_user_keywords(user_id))
        return self

    @synchronized
    def withdraw(self) -> None:
        """Cancel the last decision, if it is pending, because its action was not shown."""
        self._cancel()

    @mark_default_method
    @synchronized
    def end_episode(self, terminated: bool) -> None:
        """Report that the current user's episode has ended.

        Args:
            terminated: Whether the user left before the episode's maximum length.
        """
        self._end_episode(bool(terminated))

    @synchronized
    def scores(self, context: ArrayLike, *, user_id: UserId | None = None) -> Floats:
        """Compute the values that rank the arms, without random draws or side effects.

        Args:
            context: The feature vector.
            user_id: An integer or a string that identifies the user.

        Returns:
            A score for each arm, retired ones included. A higher one is better. A portfolio
            returns those of its most probable member.

        Raises:
            ValueError: If an argument is invalid.
            NotImplementedError: If that member has no scores.
        """
        return self._score(context, user_id)

    @mark_default_method
    @synchronized
    def probabilities(
        self, context: ArrayLike, mask: ArrayLike | None = None, *, user_id: UserId | None = None
    ) -> Floats:
        """Compute the distribution of the next action, without side effects.

        Args:
            context: The feature vector.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            user_id: An integer or a string that identifies the user.

        Returns:
            Each arm's probability.

        Raises:
            ValueError: If an argument is invalid, or no arm is available.
            NotImplementedError: If there is no closed form; see `estimate_probabilities`.
        """
        if not self._has_closed_form():
            raise NotImplementedError(f"{self.name} has no closed form for its probabilities")
        return self._compute_probabilities(context, mask, user_id)

    @synchronized
    def estimate_probabilities(
        self,
        context: ArrayLike,
        mask: ArrayLike | None = None,
        *,
        sample_count: int = 1000,
        user_id: UserId | None = None,
    ) -> monte_carlo.ProbabilityEstimate:
        """Compute `probabilities`, by Monte Carlo if there is no closed form.

        Args:
            context: The feature vector.
            mask: 1 for each available arm and 0 for the others. Default: all are available.
            sample_count: The number of sampled actions.
            user_id: An integer or a string that identifies the user.

        Returns:
            Each arm's probability and its standard error.

        Raises:
            ValueError: If an argument is invalid, or no arm is available.
        """
        return monte_carlo.estimate_probabilities(self, context, mask, sample_count, user_id)

    @synchronized
    def add_arms(
        self,
        count: int = 1,
        names: Sequence[str] | None = None,
        *,
        arm_features: ArrayLike | None = None,
        arm_categories: ArrayLike | None = None,
    ) -> None:
        """Append untrained arms, and keep all training and pending decisions.

        Args:
            count: The number of new arms, whose indices follow the existing ones.
            names: A name for each, which no other arm has.
            arm_features: A row for each, if the problem has arm features. Default: zeros.
            arm_categories: Likewise, if the problem has arm categories.

        Raises:
            ValueError: If an argument is invalid, or the state would need too much memory.
            NotImplementedError: If the library of an adapter has a fixed number of arms.
            TypeError: If a member of a portfolio cannot add arms.
        """
        check_count("count", count)
        self._check_problem_size(self.runtime.n_features, self.runtime.n_arms + int(count))
        matrices = {"arm_features": arm_features, "arm_categories": arm_categories}
        self._add_arms(make_new_arms(self.problem, int(count), names, matrices))

    @synchronized
    def retire_arms(self, indices: ArrayLike) -> None:
        """Never choose some arms again, and leave them out of every diversity computation.

        All indices stay valid, and late rewards for these arms are still accepted.

        Args:
            indices: One arm or several.

        Raises:
            ValueError: If an index is not that of an arm.
        """
        arms = as_arm_indices(indices, self.runtime.n_arms)
        self._unshare_state()
        self._deactivate_arms(arms[self.runtime.buffers.active_mask[arms] == 1])

    @property
    @synchronized
    def retired_arms(self) -> list[int]:
        """The indices that were passed to `retire_arms`, in ascending order."""
        return self.runtime.retired_arms.tolist()

    @synchronized
    def get_state(self, *, copy: bool = True) -> Parameters:
        """Export the learned parameters, the pending decisions and the random state.

        Args:
            copy: If false, the result may share memory with the agent.

        Returns:
            Nested dictionaries of builtins, NumPy arrays and, in an adapter, its library's objects.

        Raises:
            TypeError: If a member of a portfolio has no `get_state` and `set_state`.
        """
        return self._export_state(copy) | {"origin": self._describe_origin(self.problem)}

    @synchronized
    def set_state(self, state: Parameters, *, copy: bool = True) -> None:
        """Restore a state from an agent with the same class, settings and problem.

        Args:
            state: A result of `get_state`.
            copy: If false, the agent may share memory with `state`.

        Raises:
            ValueError: If `state` is invalid, or is from another class, settings or problem.
            TypeError: If a member of a portfolio has no `get_state` and `set_state`.
        """
        self.runtime  # noqa: B018  # raises before `reset`
        with convert_state_errors():
            self._check_state_origin(state, self.problem)
        self._import_state(state, copy)

    def _learn_from_decision(
        self, context: Any, action: int, reward: float, decision: Decision, user_id: Any
    ) -> None:
        tickets = self.runtime.tickets
        decision_id = tickets.get_decision_id(decision, action)
        if self._learn(context, action, reward, decision_id, user_id) == NO_DECISION_ID:
            tickets.record_external_ticket(decision)

    def _fill_slate(self, choose: Any, context: Any, n: int, mask: Any, user_id: Any) -> list[Any]:
        """Return the results of `choose`, which is `act` or `decide`, for `n` slots."""
        runtime, keywords, slots = self.runtime, make_user_keywords(user_id), []

        def choose_arm(slot_index: int, action_mask: Any) -> int:
            runtime.buffers.slot_index[0] = slot_index
            slots.append(slot := choose(context, action_mask, **keywords))
            action = slot.action if isinstance(slot, Decision) else slot
            return validate_arm(self, action, None, runtime.n_arms)

        try:
            fill_slate(choose_arm, n, runtime.as_mask(mask))
        finally:
            runtime.buffers.slot_index[0] = 0
        return slots


def _make_decision(row: list[float], ticket: int) -> Decision:
    """Convert a row of the `choose_slate` kernel."""
    probability, member, action = row
    return Decision(
        int(action),
        None if math.isnan(probability) else probability,
        None if member < 0 else int(member),
        ticket,
    )
