"""The Python interface of a compiled agent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_agents.core.lifecycle import StatefulAgent
from gorthaur_gym.compiled.pending_decisions import MISMATCH
from gorthaur_gym.compiled.program import CHOOSE, PROBABILITIES, SCORE, BoundKernels, do_nothing
from gorthaur_gym.compiled.round import Floats
from gorthaur_gym.compiled.runtime import INVALID, MATCH_OLDEST
from gorthaur_gym.core.decisions import MISMATCH_MESSAGE, Decision
from gorthaur_gym.core.default_methods import has_default_methods, mark_default_method
from gorthaur_gym.core.user_ids import NO_USER, UserId, hash_user_id
from gorthaur_gym.core.validation import as_arm, as_reward
from gorthaur_gym.core.warm_start import WarmStartData, observe_warm_start

_ARRAY = np.ndarray


@dataclass(eq=False)
class CompiledAgent(StatefulAgent):
    """The base class of agents that are defined by `rules` and `new_state`."""

    plays_best_score = False
    """Whether `act` always returns an available arm with the highest of `scores`."""

    # A Python call costs as much as a round of a simple agent, so `act` and `observe` handle the
    # commonest arguments inline, and have no keyword-only parameter.

    @mark_default_method
    def act(
        self, context: ArrayLike, mask: ArrayLike | None = None, user_id: UserId | None = None
    ) -> int:
        with self.state_lock:
            if (
                mask is None
                and user_id is None
                and type(context) is _ARRAY
                and context.dtype is self._inline_dtype
                and context.ndim == 1
            ):
                runtime = self.runtime
                action = runtime.entry_points.query(runtime.address, CHOOSE, context, NO_USER)
                if action >= 0:
                    return action
            return self._choose(context, mask, user_id)

    @mark_default_method
    def observe(
        self,
        context: ArrayLike,
        action: int,
        reward: float,
        decision: Decision | None = None,
        user_id: UserId | None = None,
    ) -> None:
        with self.state_lock:
            runtime = self.runtime
            if decision is not None:
                self._learn_from_decision(context, action, reward, decision, user_id)
            elif not (
                user_id is None
                and type(context) is _ARRAY
                and context.dtype is self._inline_dtype
                and context.ndim == 1
                and type(action) is int
                and type(reward) is float
                and 0 <= action < runtime.n_arms
                and 0.0 <= reward <= 1.0
                and runtime.entry_points.learn(
                    runtime.address, context, NO_USER, action, reward, MATCH_OLDEST
                )
                != INVALID
            ):
                self._learn(context, action, reward, MATCH_OLDEST, user_id)

    @contextmanager
    def _override_constants(self, **constants: Any) -> Iterator[None]:
        """Run the kernels with other scalar fields of the state, and the same arrays. @private"""
        kernels = self.runtime.kernels
        self.runtime.replace_kernels(BoundKernels(self.rules, self.state._replace(**constants)))
        try:
            yield
        finally:
            self.runtime.replace_kernels(kernels)

    def _share_model(self, shared_models: dict[Any, Any]) -> None:
        """Use an equal model from `shared_models`, whose agents all receive the same feedback."""

    @cached_property
    def _inline_dtype(self) -> Any:
        """The dtype of contexts that may bypass `_query` and `_learn`, or None."""
        return None if self._calls_python() else self.runtime.context_dtype

    def _install_state(self, *arguments: Any, **keywords: Any) -> None:
        super()._install_state(*arguments, **keywords)
        vars(self).pop("_inline_dtype", None)

    def _calls_python(self) -> bool:
        """Return whether a round needs Python callbacks or members."""
        return False

    def _get_capability_overrides(self) -> dict[str, Any]:
        has_default_rounds = has_default_methods(self, "act", "observe")
        return {
            "uses_user_id": has_default_rounds or bool(getattr(self, "uses_user_id", False)),
            "is_compiled": has_default_rounds
            and has_default_methods(self, "end_episode")
            and not self._calls_python(),
        }

    def _choose(self, context: Any, mask: Any, user_id: Any) -> int:
        action = self._query(CHOOSE, context, mask, user_id)
        return action if action >= 0 else self._act_in_python(context, mask, user_id)

    def _cancel(self) -> bool:
        return self.runtime.entry_points.cancel_decision(self.runtime.address)

    def _score(self, context: Any, user_id: Any) -> Floats:
        self._query(SCORE, context, None, user_id)
        return self.runtime.buffers.scores[: self.runtime.n_arms].copy()

    def _compute_probabilities(self, context: Any, mask: Any, user_id: Any) -> Floats:
        self._query(PROBABILITIES, context, mask, user_id)
        return self.runtime.buffers.scores[: self.runtime.n_arms].copy()

    def _end_episode(self, terminated: bool) -> None:
        self.runtime.entry_points.end_episode(self.runtime.address, terminated)

    def _learn_warm_start(self, data: WarmStartData) -> None:
        runtime = self.runtime
        if not self.capabilities.is_compiled:
            return observe_warm_start(self, data, self.max_warm_start_pairs)
        for context, user_id, arms, rewards in data.iterate_rows(self.max_warm_start_pairs):
            context, user_hash = runtime.as_context(context), hash_user_id(user_id)
            runtime.entry_points.learn_row(runtime.address, context, user_hash, arms, rewards)

    def _has_closed_form(self) -> bool:
        return self.rules.probabilities is not do_nothing

    def _act_in_python(self, context: ArrayLike, mask: ArrayLike | None, user_id: Any) -> int:
        raise RuntimeError(f"the choose kernel of {self.name} returned no arm")

    def _open_decision(self, context: ArrayLike, action: int, user_id: Any) -> None:
        runtime = self.runtime
        context, user_hash = runtime.as_context(context), hash_user_id(user_id)
        runtime.entry_points.open_decision(runtime.address, context, user_hash, action)

    def _query(self, operation: int, context: Any, mask: Any, user_id: Any) -> int:
        runtime = self.runtime
        user_hash = NO_USER if user_id is None else hash_user_id(user_id)
        context = runtime.as_kernel_context(context)
        if mask is None:
            result = runtime.entry_points.query(runtime.address, operation, context, user_hash)
        else:
            query, mask = runtime.entry_points.query_with_mask, runtime.as_kernel_mask(mask)
            result = query(runtime.address, operation, context, user_hash, mask)
        if result == INVALID:  # one of these raises the specific error
            runtime.as_context(context)
            runtime.as_mask(mask)
        return result

    def _learn(
        self, context: Any, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        runtime = self.runtime
        user_hash = NO_USER if user_id is None else hash_user_id(user_id)
        context = runtime.as_kernel_context(context)
        if type(action) is not int or not 0 <= action < runtime.n_arms:
            action = as_arm(action, runtime.n_arms)
        if type(reward) is not float or not 0.0 <= reward <= 1.0:
            reward = as_reward(reward)
        learn = runtime.entry_points.learn
        result = learn(runtime.address, context, user_hash, action, reward, decision_id)
        if result == MISMATCH:
            raise ValueError(MISMATCH_MESSAGE)
        if result == INVALID:
            runtime.as_context(context)
        return result
