"""The base class of agents with members, each of which is compiled or implemented in Python."""

import inspect
from abc import abstractmethod
from annotationlib import Format
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import Error as CopyError
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.arm_catalog import get_arm_matrices
from gorthaur_agents.core.backend import end_frozen_episode
from gorthaur_agents.core.base import BaseAgent
from gorthaur_agents.core.events import EventAgent
from gorthaur_agents.core.state import Parameters
from gorthaur_agents.core.state_origin import describe_origin
from gorthaur_gym.compiled.program import BoundKernels
from gorthaur_gym.compiled.round import Ints
from gorthaur_gym.core.agent import Agent, Problem, get_label, spawn_seeds
from gorthaur_gym.core.capabilities import Capabilities, get_capabilities
from gorthaur_gym.core.default_methods import has_default_methods
from gorthaur_gym.core.events import Events, get_event_observer
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.ownership import release_agent, set_owner
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.core.user_ids import make_user_keywords
from gorthaur_gym.core.validation import as_reward, check_count
from gorthaur_gym.core.warm_start import WarmStartData, reset_agent

_MAX_MEMBERS = 1000


class MemberError(RuntimeError):
    """A member raised an exception or violated the protocol."""


@dataclass(eq=False)
class Ensemble(EventAgent):
    """An agent whose kernels call those of its `members`, which are compiled or in Python.

    Args:
        members: Agents or their names.
    """

    members: Sequence[Any]

    supports_real_contexts = supports_spare_arms = True  # if the members do

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.members, list | tuple):
            raise ValueError(f"members must be a list of agents or names, not {self.members!r}")
        check_count("the number of members", len(self.members), 1, _MAX_MEMBERS)
        vars(self)["members"] = type(self.members)(map(make_agent, self.members))
        member_ids = [id(member) for member in self._get_descendants()]
        if len(set(member_ids)) < len(member_ids):
            raise ValueError("one agent object is a member twice; create a separate one for each")

    @abstractmethod
    def _get_member_handles(self, state: Any) -> Ints:
        """Return the array from `allocate_handles` through which the kernels call the members."""

    @abstractmethod
    def _receives_all_feedback(self, state: Any, index: int) -> bool:
        """Return whether the member at `index` learns from every round."""

    @abstractmethod
    def _get_feedback_recipients(self) -> list[int]:
        """Return the indices of the Python members that learn from the last feedback."""

    @property
    def member_names(self) -> tuple[str, ...]:
        """The members' labels, with a number from the second occurrence of a label on."""
        counts: Counter[str] = Counter()
        labels = []
        for label in map(get_label, self.members):
            counts[label] += 1
            labels.append(label if counts[label] == 1 else f"{label} #{counts[label]}")
        return tuple(labels)

    def _get_descendants(self) -> list[Any]:
        """Return the members, their members, and so on."""
        nested = (m._get_descendants() for m in self.members if isinstance(m, Ensemble))
        return [*self.members, *(member for members in nested for member in members)]

    def _reseed(self, seed: int | None) -> None:
        super()._reseed(seed)
        for member, member_seed in self._pair_with_seeds(seed):
            if get_capabilities(member).can_reseed:
                member.reseed(member_seed)

    def _end_episode(self, terminated: bool) -> None:
        super()._end_episode(terminated)
        for member in self._list_episodic_python_members():
            member.end_episode(terminated)

    def _end_frozen_episode(self, terminated: bool) -> None:
        if not has_default_methods(self, "end_episode"):
            return self.end_episode(terminated)
        super()._end_episode(bool(terminated))
        for member in self._list_episodic_python_members():
            end_frozen_episode(member, terminated)

    def _list_episodic_python_members(self) -> list[Any]:
        capabilities, indices = self._member_capabilities, self._python_member_indices
        return [self.members[index] for index in indices if capabilities[index].can_end_episode]

    def _learn_warm_start(self, data: WarmStartData) -> None:
        """Do nothing, because each member has learned from `data` in its own `reset`."""

    def _learn_warm_start_events(self, events: Events) -> None:
        """Do nothing, likewise."""

    def _learn_events(self, events: Events) -> None:
        if any(map(_may_replace_state, self._get_descendants())):
            self._unshare_state()
            with self._modify_members():
                self._forward_events(events)
                self._set_local_state(self.problem, self._get_local_state())
        else:
            self._forward_events(events)

    def _forward_events(self, events: Events) -> None:
        for index, member in enumerate(self.members):
            if observe_events := get_event_observer(member):
                try:
                    observe_events(events)
                except Exception as error:
                    round_index = self.runtime.last_decision_id
                    raise self._make_member_error(index, error, round_index) from error

    def _export_state(self, copy: bool) -> Parameters:
        self._require_capability("has_state", "get_state and set_state")
        return self._get_local_state() | {"members": [m.get_state() for m in self.members]}

    def _import_state(self, state: Parameters, copy: bool) -> None:
        self._require_capability("has_state", "get_state and set_state")
        if len(member_states := state.get("members", ())) != len(self.members):
            raise ValueError(
                f"the state has {len(member_states)} members, expected {len(self.members)}"
            )
        release_agent(self)
        with self._modify_members(), ExitStack() as rollback:
            for member in self._get_descendants():
                if not isinstance(member, BaseAgent):  # `_modify_members` restores the others
                    rollback.callback(member.set_state, deepcopy(member.get_state()))
            for member, member_state in zip(self.members, member_states, strict=True):
                member.set_state(member_state)
            self._set_local_state(self.problem, state)
            rollback.pop_all()

    def _describe_origin(self, problem: Problem) -> dict[str, str]:
        # Each member compares its own settings, and a label may be any assigned name.
        settings = {key: value for key, value in self.settings.items() if key != "agent"}
        class_names = [type(member).__name__ for member in self.members]
        return describe_origin(type(self), settings | {"members": class_names}, problem)

    def _install_state(self, problem: Problem, padded_problem: Problem, *arguments: Any) -> None:
        # The compiled members index their states with this agent's features and arms.
        get_shape = attrgetter("n_features", "n_arms", "context_type")
        for member in filter(_is_compiled, self.members):
            if not member.problem or get_shape(member._padded_problem) != get_shape(padded_problem):
                raise ValueError(f"the state of the member {member.name} is for another problem")
        super()._install_state(problem, padded_problem, *arguments)

    @synchronized
    def __getstate__(self) -> dict[str, Any]:
        pickled = super().__getstate__()
        if self.problem is not None:  # the members are serialized after the lock is released
            pickled["attributes"]["members"] = deepcopy(self.members)
        return pickled

    def _make_alias(self) -> Self:
        alias = super()._make_alias()
        for member in self.members:
            set_owner(member, alias)
        return alias

    def _detach_member(self, member: Any) -> None:
        """Replace `member` with a copy, before it is reset elsewhere."""
        if any(member is other for other in self.members):
            with suppress(TypeError, CopyError):  # a member that holds a lock stays shared
                clone = member._make_alias() if _is_compiled(member) else deepcopy(member)
                vars(self)["members"] = tuple(clone if m is member else m for m in self.members)
                set_owner(clone, self)

    @cached_property
    def _python_member_indices(self) -> list[int]:
        return [index for index, member in enumerate(self.members) if not _is_compiled(member)]

    @cached_property
    def _member_capabilities(self) -> list[Capabilities]:
        return list(map(get_capabilities, self.members))

    def _calls_python(self) -> bool:
        return not all(map(_is_compiled, self.members))

    def _count_agents(self) -> int:
        return 1 + len(self._get_descendants())

    def _pair_with_seeds(self, seed: int | None) -> Iterator[tuple[Any, int]]:
        return zip(self.members, spawn_seeds(seed, len(self.members)), strict=True)

    def _require_capability(self, capability: str, methods: str) -> None:
        for member in self._get_descendants():
            if not getattr(get_capabilities(member), capability):
                raise TypeError(f"the member {get_label(member)} does not support {methods}")

    @contextmanager
    def _modify_members(self) -> Iterator[None]:
        """Let the members replace their states, and restore the built-in ones after an error."""
        for member in self.members:
            release_agent(member, requester=self)
        built_in_members = [m for m in self._get_descendants() if isinstance(m, BaseAgent)]
        snapshots = [vars(member).copy() for member in built_in_members]
        try:
            yield
        except BaseException:
            for member, snapshot in zip(built_in_members, snapshots, strict=True):
                vars(member).update(snapshot)
            raise
        finally:
            for member in self.members:
                set_owner(member, self)

    def _reset_members(self, problem: Problem, seed: int | None) -> None:
        with self._modify_members():
            for member, member_seed in self._pair_with_seeds(seed):
                reset_agent(member, problem, member_seed)

    def _extend_arms(self, new_arms: Problem, capacity: int) -> None:
        self._require_capability("can_add_arms", "add_arms")
        with self._modify_members():
            # Compiled members go first, because only their changes can be reverted.
            for member in sorted(self.members, key=_is_compiled, reverse=True):
                if _is_compiled(member):
                    member._extend_arms(new_arms, capacity)
                else:
                    _add_member_arms(member, new_arms)
            super()._extend_arms(new_arms, capacity)

    def _deactivate_arms(self, arms: Ints) -> None:
        # A member without `retire_arms` receives masks that exclude the arms.
        with self._modify_members():
            for member in self.members:
                if get_capabilities(member).can_retire_arms:
                    member.retire_arms(arms)
        super()._deactivate_arms(arms)

    def _allows_spare_arms(self) -> bool:
        """The compiled members share this agent's `Round`, and so need the same capacity."""
        return (
            self.supports_spare_arms
            and not self._calls_python()
            and all(member._allows_spare_arms() for member in self.members)
        )

    def _rebuild_state(self) -> None:
        with self._modify_members():
            for member in filter(_is_compiled, self.members):
                member._rebuild_state()
            super()._rebuild_state()

    def _bind_kernels(self, state: Any) -> BoundKernels:
        for cached_name in ("_python_member_indices", "_member_capabilities"):
            vars(self).pop(cached_name, None)
        handles, member_kernels = self._get_member_handles(state), []
        shared_models: dict[Any, Any] = {}
        for index, member in enumerate(self.members):
            set_owner(member, self)
            if index not in self._python_member_indices:
                if self._receives_all_feedback(state, index):
                    member._share_model(shared_models)
                member_kernels.append(member.runtime.kernels)
                handles[index] = member.runtime.kernels.handle
        return BoundKernels(self.rules, state, member_kernels)

    def _learn(
        self, context: ArrayLike, action: int, reward: float, decision_id: int, user_id: Any
    ) -> int:
        decision_id = CompiledAgent._learn(self, context, action, reward, decision_id, user_id)
        if self._python_member_indices:
            context, reward = np.asarray(context, self.runtime.context_dtype), as_reward(reward)
            for index in self._get_feedback_recipients():
                keywords = self._make_user_keywords(index, user_id)
                try:
                    self.members[index].observe(context.copy(), int(action), reward, **keywords)
                except Exception as error:
                    round_index = max(self.runtime.last_decision_id - 1, 0)
                    raise self._make_member_error(index, error, round_index) from error
        return decision_id

    def _make_user_keywords(self, index: int, user_id: Any) -> dict[str, Any]:
        return make_user_keywords(user_id, self._member_capabilities[index].uses_user_id)

    def _make_member_error(self, index: int, error: Exception, round_index: int) -> MemberError:
        return MemberError(
            f"member {index} ({get_label(self.members[index])}) failed in round {round_index}: "
            f"{type(error).__name__}: {error}"
        )


def _add_member_arms(member: Any, new_arms: Problem) -> None:
    """Call the member's `add_arms` with those matrices that it has a parameter for."""
    parameters = inspect.signature(member.add_arms, annotation_format=Format.FORWARDREF).parameters
    matrices = get_arm_matrices(new_arms)
    member.add_arms(
        new_arms.n_arms, **{name: matrices[name] for name in matrices.keys() & parameters}
    )


def _may_replace_state(member: Agent) -> bool:
    return isinstance(member, EventAgent) and member._needs_new_state_for_events()


def _is_compiled(member: Agent) -> bool:
    return isinstance(member, CompiledAgent) and member.capabilities.is_compiled
