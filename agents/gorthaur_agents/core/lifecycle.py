"""Creating, copying and resizing the state of a compiled agent."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from gorthaur_agents.core.arm_catalog import append_arms, grow_capacity, pad_arms
from gorthaur_agents.core.base import BaseAgent
from gorthaur_agents.core.migration import (
    FORMAT_VERSION,
    is_outdated,
    migrate_state,
    settings_migrations,
)
from gorthaur_agents.core.settings import Configured
from gorthaur_agents.core.state import (
    Parameters,
    export_parameters,
    import_parameters,
    iterate_leaves,
    restore_constants,
    restore_parameters,
)
from gorthaur_agents.core.state_origin import convert_state_errors
from gorthaur_gym.compiled.agent_runtime import AgentRuntime
from gorthaur_gym.compiled.program import BoundKernels, Rules
from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.ownership import release_agent
from gorthaur_gym.core.validation import check_count, check_size

# Every agent allocates about this much; one with a larger model also checks that model's size.
_BYTES_PER_ARM, _BYTES_PER_FEATURE = 48, 16


class StatefulAgent(Configured, BaseAgent):
    """Owns the runtime of an agent. Every copy of it is built from its logical state."""

    rules: ClassVar[Rules]
    """The agent's kernels."""
    supports_real_contexts: ClassVar[bool] = False
    """Whether the kernels read `Round.values`, or else ignore the context."""
    supports_spare_arms: ClassVar[bool] = False
    """Whether the state may have more arms than the problem: see `update_arms`."""
    runtime: AgentRuntime
    """@private"""

    @abstractmethod
    def new_state(self, problem: Problem, rng: Generator) -> Any:
        """Allocate the untrained state, which the kernels receive.

        Args:
            problem: The problem to allocate it for.
            rng: The generator for all random draws.

        Returns:
            A NamedTuple of arrays, numbers, generators and other such tuples.
        """

    @cached_property
    def _padded_problem(self) -> Problem:
        """`problem` with the spare arms. It is assigned with the runtime, and never pickled."""
        return self.problem

    @property
    def state(self) -> Any:
        """The result of `new_state`, which the kernels change in place. @private"""
        return self.runtime.kernels.state

    def _reset(self, problem: Problem, seed: int | None) -> None:
        if self.problem is None:
            self.__post_init__()  # a setting may have been assigned since construction
        self._check_problem_size(problem.n_features, problem.n_arms)
        state = self._allocate_state(problem, seed)
        release_agent(self)
        self._reset_members(problem, seed)
        stored_problem = replace(problem, warm_start_data=None)
        self._install_state(stored_problem, stored_problem, state)

    def _allocate_state(self, problem: Problem, seed: int | None) -> Any:
        if problem.context_type == "real" and not self.supports_real_contexts:
            raise ValueError(
                f"{self.name} needs binary contexts, but the problem's are real-valued"
            )
        return self.new_state(problem, np.random.default_rng(seed))

    def _reseed(self, seed: int | None) -> None:
        for leaf in iterate_leaves(self.state):
            if isinstance(leaf, Generator):
                leaf.bit_generator.state = np.random.default_rng(seed).bit_generator.state

    def _list_generators(self) -> list[Generator]:
        states = (kernels.state for kernels in self.runtime.kernels.iterate_tree())
        return [leaf for leaf in iterate_leaves(tuple(states)) if isinstance(leaf, Generator)]

    def _export_state(self, copy: bool) -> Parameters:
        return self._get_local_state()

    def _import_state(self, state: Parameters, copy: bool) -> None:
        release_agent(self)
        self._set_local_state(self.problem, state)

    def _get_local_state(self) -> Parameters:
        """Return `get_state` without the states of any members."""
        runtime = self.runtime
        state = {
            "version": FORMAT_VERSION,
            "parameters": self.state,
            "pending_decisions": runtime.buffers.pending,
            "tickets": runtime.tickets,
            "retired_arms": runtime.retired_arms,
            "capacity": runtime.capacity,
        }
        return {"shape": [runtime.n_features, runtime.n_arms], **export_parameters(state)}

    @synchronized
    def _set_local_state(self, problem: Problem, stored: Parameters, capacity: int = 0) -> None:
        """Restore a `_get_local_state` result for `problem`. Any members must be restored first.

        The state is allocated for `capacity` arms, by default as many as the stored one.
        """
        with convert_state_errors():
            stored = migrate_state(stored, self, problem)
            if is_restoring := not capacity:
                capacity, spare_factor = stored["capacity"], 1 + self.supports_spare_arms
                check_count("capacity", capacity, problem.n_arms, spare_factor * problem.n_arms)
                self._check_problem_size(problem.n_features, problem.n_arms)
            padded_problem = pad_arms(problem, capacity)
            state = self._allocate_state(padded_problem, None)
            if is_restoring:
                restore_parameters(state, stored["parameters"])
                state = restore_constants(state, stored["parameters"])
            else:  # the state is this agent's own, and its constants follow the new arm count
                import_parameters(state, stored["parameters"])
            self._install_state(problem, padded_problem, state, stored)

    def _add_arms(self, new_arms: Problem) -> None:
        capacity, arm_count = self.runtime.capacity, self.runtime.n_arms + new_arms.n_arms
        if arm_count > capacity:
            capacity = (
                grow_capacity(capacity, arm_count) if self._allows_spare_arms() else arm_count
            )
        self._unshare_state()
        self._extend_arms(new_arms, capacity)

    def _extend_arms(self, new_arms: Problem, capacity: int) -> None:
        """Append the arms of `new_arms`, in a state with room for `capacity` arms."""
        first_index = self.problem.n_arms
        if capacity == self.runtime.capacity:
            self.problem = append_arms(self.problem, new_arms, self._padded_problem)
            self.runtime.set_arms(self.problem.n_arms)
        else:
            problem = append_arms(self.problem, new_arms, pad_arms(self.problem, capacity))
            self._set_local_state(problem, self._get_local_state(), capacity)
        self.update_arms(np.arange(first_index, self.problem.n_arms), np.zeros(0, np.int64))

    def _deactivate_arms(self, arms: Ints) -> None:
        super()._deactivate_arms(arms)
        self.update_arms(np.zeros(0, np.int64), arms)

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        """Adjust the state in place, after `problem` and the runtime's `active_mask` have changed.

        With `supports_spare_arms`, `new_state` can receive a problem with further arms, whose
        features are zeros. They are not `active` in a `Round` until they arrive in `added_arms`.

        Args:
            added_arms: The indices of the new arms.
            retired_arms: The indices of the arms that were just retired.
        """

    def _make_alias(self) -> Self:
        """Return an agent that shares this one's runtime until either replaces it."""
        alias = object.__new__(type(self))
        vars(alias).update(vars(self))
        return alias

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__ and self.problem is not None:
            raise AttributeError(
                f"cannot set {name} after reset, because the state depends on it; "
                f"dataclasses.replace(agent, {name}=...) returns a new, untrained agent"
            )
        super().__setattr__(name, value)

    @synchronized
    def __getstate__(self) -> dict[str, Any]:
        attributes = {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
        state = self.problem and self._get_local_state()
        return {"version": FORMAT_VERSION, "attributes": attributes, "state": state}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if is_outdated(pickled):
            settings_migrations.apply(type(self), pickled["attributes"])
        vars(self).update(pickled["attributes"])
        if pickled["state"] is not None:
            self._set_local_state(self.problem, pickled["state"])

    def _install_state(
        self, problem: Problem, padded_problem: Problem, state: Any, stored: Any = None
    ) -> None:
        runtime = AgentRuntime(self._bind_kernels(state), padded_problem)
        if stored is not None:
            runtime.restore_arms_and_tickets(problem.n_arms, stored)
            runtime.buffers.pending.set_parameters(stored["pending_decisions"])
        vars(self).update(
            {name: _freeze(value) for name, value in self._get_field_values().items()}
        )
        self.runtime, self.problem, self._padded_problem = runtime, problem, padded_problem

    def _unshare_state(self) -> None:
        if release_agent(self):
            self._rebuild_state()

    def _check_state_origin(self, state: Parameters, problem: Problem) -> None:
        expected = [problem.n_features, problem.n_arms]
        if state.get("shape", expected) != expected:
            raise ValueError(
                f"the state has (features, arms) = {state['shape']}, expected {expected}"
            )
        super()._check_state_origin(state, problem)

    def _check_problem_size(self, feature_count: int, arm_count: int) -> None:
        byte_count = _BYTES_PER_ARM * int(arm_count) + _BYTES_PER_FEATURE * int(feature_count)
        check_size(
            f"{self.name} with {feature_count:,} features and {arm_count:,} arms",
            byte_count * self._count_agents(),
        )

    # An `Ensemble` overrides these.

    def _allows_spare_arms(self) -> bool:
        return self.supports_spare_arms

    def _rebuild_state(self) -> None:
        self._set_local_state(self.problem, self._get_local_state())

    def _count_agents(self) -> int:
        return 1

    def _reset_members(self, problem: Problem, seed: int | None) -> None:
        return

    def _bind_kernels(self, state: Any) -> BoundKernels:
        return BoundKernels(self.rules, state)


def _freeze(setting: Any) -> Any:
    """Return lists as tuples, so that a setting cannot be mutated in place."""
    return tuple(map(_freeze, setting)) if type(setting) in (list, tuple) else setting
