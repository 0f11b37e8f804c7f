"""Creating, copying and resizing the state of a compiled agent."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gorthaur_agents.core.arm_catalog import append_arms, grow_capacity, make_new_arms, pad_arms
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
)
from gorthaur_gym.compiled.agent_runtime import AgentRuntime
from gorthaur_gym.compiled.program import BoundKernels, Rules
from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.locking import Lockable, synchronized
from gorthaur_gym.core.ownership import release_agent
from gorthaur_gym.core.training import LOADED_FLAG
from gorthaur_gym.core.validation import as_arm_indices, check_count, check_size
from gorthaur_gym.core.warm_start import WarmStartData

# Every agent allocates about this much; one with a larger model also checks that model's size.
_BYTES_PER_ARM, _BYTES_PER_FEATURE = 48, 16


class StatefulAgent(Configured, Lockable, ABC):
    """Owns the runtime of an agent. Every copy of it is built from its logical state."""

    rules: ClassVar[Rules]
    # Whether the kernels read `values`, or else ignore the context.
    supports_real_contexts: ClassVar[bool] = False
    # Whether the state may have more arms than the problem: see `update_arms`.
    supports_spare_arms: ClassVar[bool] = False
    problem: Problem = None  # type: ignore[assignment]  # until the first reset

    @abstractmethod
    def new_state(self, problem: Problem, rng: Generator) -> Any:
        """Return the untrained state: a NamedTuple of arrays, numbers and generators."""

    @cached_property
    def runtime(self) -> AgentRuntime:
        raise RuntimeError(f"call reset(problem) on {self.name} before using it")

    @cached_property
    def _padded_problem(self) -> Problem:
        """`problem` with the spare arms. It is assigned with the runtime, and never pickled."""
        return self.problem

    @property
    def state(self) -> Any:
        return self.runtime.kernels.state

    @synchronized
    def reset(self, problem: Problem, seed: int | None = None) -> None:
        """Allocate the state for `problem`, and discard all training."""
        if self.problem is None:
            self.__post_init__()  # a setting may have been assigned since construction
        if problem.context_type == "real" and not self.supports_real_contexts:
            raise ValueError(
                f"{self.name} needs binary contexts, but the problem's are real-valued"
            )
        self._check_problem_size(problem.n_features, problem.n_arms)
        state = self.new_state(problem, np.random.default_rng(seed))
        release_agent(self)
        self._reset_members(problem, seed)
        # The agent keeps its problem, also in saved files, which must not contain users' data.
        stored_problem = replace(problem, warm_start_data=None)
        self._install_state(stored_problem, stored_problem, state)
        vars(self).pop(LOADED_FLAG, None)
        if problem.warm_start_data is not None:
            self.learn_warm_start(problem.warm_start_data)

    @abstractmethod
    def learn_warm_start(self, data: WarmStartData) -> None:
        """Learn from the warm-start users, at the end of `reset`."""

    @synchronized
    def reseed(self, seed: int | None) -> None:
        """Reseed the random generators, and keep all training."""
        for leaf in iterate_leaves(self.state):
            if isinstance(leaf, Generator):
                leaf.bit_generator.state = np.random.default_rng(seed).bit_generator.state

    @synchronized
    def get_state(self) -> Parameters:
        """Return a copy of the learned parameters, pending decisions and generator states."""
        return self.get_local_state()

    @synchronized
    def set_state(self, state: Parameters) -> None:
        """Restore a `get_state` result into an agent with equal settings and an equal problem."""
        self._check_state_shape(state)
        release_agent(self)
        self.set_local_state(self.problem, state)

    def get_local_state(self) -> Parameters:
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
    def set_local_state(self, problem: Problem, stored: Parameters, capacity: int = 0) -> None:
        """Restore a `get_local_state` result for `problem`. Any members must be restored first.

        The state is allocated for `capacity` arms, by default as many as the stored one.
        """
        stored = migrate_state(stored, self, problem)
        padded_problem = pad_arms(problem, capacity or stored["capacity"])
        state = self.new_state(padded_problem, np.random.default_rng())
        try:
            import_parameters(state, stored["parameters"])
        except KeyError as error:
            raise ValueError(f"the state of {self.name} lacks the parameter {error}") from None
        if stored["capacity"] == padded_problem.n_arms:  # otherwise constants follow the new count
            state = restore_constants(state, stored["parameters"])
        self._install_state(problem, padded_problem, state, stored)

    @synchronized
    def add_arms(
        self,
        count: int = 1,
        names: Sequence[str] | None = None,
        *,
        arm_features: ArrayLike | None = None,
        arm_categories: ArrayLike | None = None,
    ) -> None:
        """Append `count` untrained arms, and keep all training.

        Args:
            count: The number of new arms, whose indices follow the existing ones.
            names: A name for each.
            arm_features, arm_categories: A row for each; zeros by default.
        """
        check_count("count", count)
        runtime, capacity = self.runtime, self.runtime.capacity
        arm_count = runtime.n_arms + int(count)
        self._check_problem_size(runtime.n_features, arm_count)
        matrices = {"arm_features": arm_features, "arm_categories": arm_categories}
        new_arms = make_new_arms(self.problem, int(count), names, matrices)
        if arm_count > capacity:
            capacity = (
                grow_capacity(capacity, arm_count) if self._allows_spare_arms() else arm_count
            )
        self._unshare_state()
        self.extend_arms(new_arms, capacity)

    def extend_arms(self, new_arms: Problem, capacity: int) -> None:
        """Append the arms of `new_arms`, in a state with room for `capacity` arms."""
        first_index = self.problem.n_arms
        if capacity == self.runtime.capacity:
            self.problem = append_arms(self.problem, new_arms, self._padded_problem)
            self.runtime.set_arms(self.problem.n_arms)
        else:
            problem = append_arms(self.problem, new_arms, pad_arms(self.problem, capacity))
            self.set_local_state(problem, self.get_local_state(), capacity)
        self.update_arms(np.arange(first_index, self.problem.n_arms), np.zeros(0, np.int64))

    @synchronized
    def retire_arms(self, indices: ArrayLike) -> None:
        """Never choose these arms again, and leave them out of every diversity computation.

        All indices stay valid, and late rewards for these arms are still accepted.
        """
        arms = as_arm_indices(indices, self.runtime.n_arms)
        self._unshare_state()
        self.deactivate_arms(arms[self.runtime.buffers.active_mask[arms] == 1])

    def deactivate_arms(self, arms: Ints) -> None:
        """Retire `arms`, which are valid, distinct and active."""
        self.runtime.set_arms(self.runtime.n_arms, arms)
        self.update_arms(np.zeros(0, np.int64), arms)

    @property
    def retired_arms(self) -> list[int]:
        """The indices that were passed to `retire_arms`."""
        return self.runtime.retired_arms.tolist()

    def update_arms(self, added_arms: Ints, retired_arms: Ints) -> None:
        """Adjust the state in place, after `problem` and the runtime's `active_mask` have changed.

        With `supports_spare_arms`, `new_state` can receive a problem with further arms, whose
        features are zeros. They are not `active` in a `Round` until they arrive in `added_arms`.
        """

    def make_alias(self) -> Self:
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
        state = self.problem and self.get_local_state()
        return {"version": FORMAT_VERSION, "attributes": attributes, "state": state}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if is_outdated(pickled):
            settings_migrations.apply(type(self), pickled["attributes"])
        vars(self).update(pickled["attributes"])
        if pickled["state"] is not None:
            self.set_local_state(self.problem, pickled["state"])

    def _install_state(
        self, problem: Problem, padded_problem: Problem, state: Any, stored: Any = None
    ) -> None:
        runtime = AgentRuntime(self._bind_kernels(state), padded_problem)
        if stored is not None:
            runtime.set_arms(problem.n_arms, stored["retired_arms"])
            import_parameters(runtime.buffers.pending, stored["pending_decisions"])
            import_parameters(runtime.tickets, stored["tickets"])
        vars(self).update({name: _freeze(value) for name, value in self.get_field_values().items()})
        self.runtime, self.problem, self._padded_problem = runtime, problem, padded_problem

    def _unshare_state(self) -> None:
        """Replace the state with a copy if a portfolio uses it, before a change in place."""
        if release_agent(self):
            self._rebuild_state()

    def _check_state_shape(self, state: Parameters) -> None:
        expected = [self.runtime.n_features, self.runtime.n_arms]
        if state.get("shape") != expected:
            raise ValueError(
                f"the state has (features, arms) = {state.get('shape')}, expected {expected}"
            )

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
        self.set_local_state(self.problem, self.get_local_state())

    def _count_agents(self) -> int:
        return 1

    def _reset_members(self, problem: Problem, seed: int | None) -> None:
        return

    def _bind_kernels(self, state: Any) -> BoundKernels:
        return BoundKernels(self.rules, state)


def _freeze(setting: Any) -> Any:
    """Return lists as tuples, so that a setting cannot be mutated in place."""
    return tuple(map(_freeze, setting)) if type(setting) in (list, tuple) else setting
