"""The base class of the adapters, which passes validated rounds to a `Learner`."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from gorthaur_agents.adapters.learner import Context, Floats, Learner, State
from gorthaur_agents.adapters.payloads import PayloadRuntime
from gorthaur_agents.core.arm_catalog import append_arms, pad_arms
from gorthaur_agents.core.base import BaseAgent
from gorthaur_agents.core.migration import FORMAT_VERSION, migrate_state
from gorthaur_agents.core.row_scaling import add_sample
from gorthaur_agents.core.scaling import FeatureScaler
from gorthaur_agents.core.settings import format_agent_name
from gorthaur_agents.core.state import export_parameters, restore_parameters
from gorthaur_agents.core.state_origin import convert_state_errors
from gorthaur_gym.compiled.round import PROBABILITY
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.decisions import NO_DECISION_ID
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.ownership import release_agent
from gorthaur_gym.core.user_ids import hash_user_id
from gorthaur_gym.core.validation import as_arm, as_reward, check_size
from gorthaur_gym.core.warm_start import WarmStartData, observe_warm_start

# The approximate memory of any library per arm and per feature: Python objects or network weights.
_BYTES_PER_INDEX = 1024
# The attribute behind each key of a pickle. The keys are a stored format.
_PICKLED_ATTRIBUTES = {
    "settings": "_settings",
    "initial_model": "_initial_model",
    "name": "name",
    "problem": "problem",
    "learns_from_others": "learns_from_others",
    "is_pretrained": "is_pretrained",
}
_BASE_ATTRIBUTES = {*_PICKLED_ATTRIBUTES.values(), "learner", "runtime", "state_lock"}


class Adapter(BaseAgent):
    """An agent whose model belongs to another library. It validates and ignores user ids.

    The result of `get_state` has these keys, and those that each adapter documents:

    - "rng": the `bit_generator.state` of the PCG64 generator that samples actions.
    - "pending_decisions": a dict of "last_id", the id of the last decision, and "entries", a list
      of (decision id, context key, action, payload), oldest first. The key is a binary context's
      packed bits, or a real context's digest.
    - "tickets": the offsets of the decisions' tickets, and the external tickets.
    - "retired_arms": a list of indices.
    - "scaler": only if real contexts are scaled, the statistics of the features.
    - "version" and "origin": the format version, and what `set_state` compares.

    Args:
        settings: The constructor's arguments, in the order in which `name` shows them.
        defaults: The values that `name` omits.
        initial_model: The user's model, which each `reset` starts from, or None.
    """

    max_warm_start_pairs = 20_000  # each pair is one update of the library's model
    is_pretrained = False
    """Whether `reset` restores a trained model, which then skips any warm start."""
    runtime: PayloadRuntime

    # Why the library cannot add arms, or None if it can.
    _fixed_arms_reason: ClassVar[str | None] = None

    def __init__(
        self, settings: dict[str, Any], defaults: Mapping[str, Any], initial_model: object = None
    ) -> None:
        self._settings = {**defaults, **settings}
        self._initial_model: Any = initial_model
        self.name = format_agent_name(self.kind, settings, defaults)

    @abstractmethod
    def _create_learner(self, problem: Problem, rng: Generator) -> Learner:
        """Return a learner in its initial state."""

    @abstractmethod
    def _restore_learner(self, problem: Problem, rng: Generator, state: State) -> Learner:
        """Return a learner with the entries of `Learner.get_state`, without drawing from `rng`."""

    @cached_property
    def learner(self) -> Any:
        """The library's model, which `reset` assigns. @private"""
        return self.runtime  # raises, since the two are assigned together

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, with this adapter's defaults."""
        return deepcopy(self._settings)

    def _get_capability_overrides(self) -> dict[str, Any]:
        can_add_arms = self._fixed_arms_reason is None
        return {"can_add_arms": can_add_arms or type(self).add_arms is not BaseAgent.add_arms}

    def _validate_context(self, context: Any, user_id: Any) -> Context:
        hash_user_id(user_id)
        return self.runtime.as_context(context)

    def _choose(self, context: Any, mask: Any, user_id: Any) -> int:
        arms = self.runtime.as_mask(mask).nonzero()[0]
        context = self._validate_context(context, user_id)
        action, probability, payload = self.learner.select_arm(context, arms)
        self.runtime.open_decision(context, action, payload)
        probability = min(probability, 1.0) if self._has_closed_form() else math.nan
        self.runtime.buffers.decision_info[PROBABILITY] = probability
        return int(action)

    def _open_decision(self, context: Any, action: int, user_id: Any) -> None:
        self.runtime.open_decision(self._validate_context(context, user_id), action, None)

    def _learn(
        self, context: Any, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        context, learner = self._validate_context(context, user_id), self.learner
        action, reward = as_arm(action, self.runtime.n_arms), as_reward(reward)
        decision = self.runtime.close_decision(context, action, decision_id)
        if learner.scaler is not None:
            add_sample(learner.scaler, context)
        learner.update(context, action, reward, decision)
        return NO_DECISION_ID if decision is None else decision.id

    def _cancel(self) -> bool:
        if is_cancelled := self.runtime.cancel_last_decision():
            self.learner.cancel_last_decision()
        return is_cancelled

    def _score(self, context: Any, user_id: Any) -> Floats:
        return self.learner.compute_scores(self._validate_context(context, user_id))

    def _has_closed_form(self) -> bool:
        return True

    def _compute_probabilities(self, context: Any, mask: Any, user_id: Any) -> Floats:
        arms = self.runtime.as_mask(mask).nonzero()[0]
        context = self._validate_context(context, user_id)
        probabilities = np.zeros(self.runtime.n_arms)
        probabilities[arms] = self.learner.compute_probabilities(context, arms)
        return probabilities

    def _end_episode(self, terminated: bool) -> None:
        self.learner.end_episode(terminated)

    def _check_logged_feedback(self) -> None:
        if self.learner.is_on_policy:
            message = f"fit does not train {self.name}, which learns only from its own decisions"
            warnings.warn(message, stacklevel=4)

    def _check_problem_size(self, feature_count: int, arm_count: int) -> None:
        check_size(
            f"{self.name} with {arm_count:,} arms and {feature_count:,} features",
            _BYTES_PER_INDEX * (arm_count + feature_count),
        )

    def _reset(self, problem: Problem, seed: int | None) -> None:
        self._check_problem_size(problem.n_features, problem.n_arms)
        problem = replace(problem, warm_start_data=None)
        learner = self._create_learner(problem, np.random.default_rng(seed))
        # A user's model expects the unscaled contexts that it was trained on.
        if problem.context_type == "real" and not self.is_pretrained:
            learner.scaler = FeatureScaler.create(problem.n_features)
        self._install_learner(learner)

    def _install_learner(self, learner: Learner) -> None:
        release_agent(self)
        self.learner, self.runtime, self.problem = learner, learner.runtime, learner.problem

    def _learn_warm_start(self, data: WarmStartData) -> None:
        if not self.is_pretrained:
            observe_warm_start(self, data, self.learner.limit_warm_start(self.max_warm_start_pairs))

    def _reseed(self, seed: int | None) -> None:
        self.learner.reseed(seed)

    def _list_generators(self) -> list[Generator]:
        return [self.learner.rng]

    def _add_arms(self, new_arms: Problem) -> None:
        if self._fixed_arms_reason is not None:
            raise NotImplementedError(f"{self.name} cannot add arms: {self._fixed_arms_reason}")
        arms = range(self.problem.n_arms, self.problem.n_arms + new_arms.n_arms)
        problem = append_arms(self.problem, new_arms, pad_arms(self.problem, arms.stop))
        # A copy of the model grows, so that an error here or in another member loses nothing.
        state = self._export_state(copy=False)
        learner = self._import_learner(problem, state | deepcopy(self.learner.get_state()))
        learner.add_arms(arms)
        self._install_learner(learner)

    def _export_state(self, copy: bool) -> State:
        state = {
            "version": FORMAT_VERSION,
            "rng": self.learner.rng.bit_generator.state,
            "pending_decisions": self.runtime.export_decisions(),
            "tickets": self.runtime.tickets.get_parameters(),
            "retired_arms": self.retired_arms,
            **self.learner.get_state(),
        }
        if self.learner.scaler is not None:
            state["scaler"] = export_parameters(self.learner.scaler)
        return deepcopy(state) if copy else state

    def _import_state(self, state: State, copy: bool) -> None:
        self._install_learner(
            self._import_learner(self.problem, deepcopy(state) if copy else state)
        )

    @convert_state_errors()
    def _import_learner(self, problem: Problem, state: State) -> Learner:
        state, rng = migrate_state(state, self, problem), np.random.default_rng(0)
        rng.bit_generator.state = state["rng"]
        learner = self._restore_learner(problem, rng, state)
        learner.runtime.import_decisions(state["pending_decisions"])
        learner.runtime.restore_arms_and_tickets(problem.n_arms, state)
        if "scaler" in state:
            learner.scaler = FeatureScaler.create(problem.n_features)
            restore_parameters(learner.scaler, state["scaler"])
        return learner

    @synchronized
    def __getstate__(self) -> dict[str, Any]:
        # The state is a copy, because it is serialized after the lock is released.
        return {key: getattr(self, name) for key, name in _PICKLED_ATTRIBUTES.items()} | {
            "attributes": {k: v for k, v in vars(self).items() if k not in _BASE_ATTRIBUTES},
            "state": None if self.problem is None else self._export_state(copy=True),
        }

    def __setstate__(self, record: dict[str, Any]) -> None:
        vars(self).update({name: record[key] for key, name in _PICKLED_ATTRIBUTES.items()})
        vars(self).update(record["attributes"])
        if record["state"] is not None:
            with self.state_lock:  # the first use creates the lock, before any concurrent use
                self._import_state(record["state"], copy=False)

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's subclass of a concrete adapter may use any name for its attributes.
        is_checked = Adapter in type(self).__bases__ and "_settings" in vars(self)
        if is_checked and name not in _BASE_ATTRIBUTES and name in self._get_setting_names():
            raise AttributeError(
                f"the setting {name} is read-only: pass it to a new {type(self).__name__}"
            )
        super().__setattr__(name, value)

    def _get_setting_names(self) -> Collection[str]:
        return self._settings

    def _get_library_arguments(self, class_key: str) -> dict[str, Any]:
        """Return the settings without `class_key`, which names the library's class."""
        return {key: value for key, value in self._settings.items() if key != class_key}

    def _validate_settings(self, arm_features: Floats | None = None) -> None:
        """Build a learner for a minimal problem, so that invalid settings fail before any run."""
        try:
            self._create_learner(Problem(2, 2, arm_features=arm_features), np.random.default_rng(0))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"cannot build {self.name}: {error}") from error
