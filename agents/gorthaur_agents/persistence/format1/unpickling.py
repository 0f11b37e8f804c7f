"""Format 1 pickles, which name the modules and attributes of release 0.1.0."""

import io
import pickle
from collections import namedtuple
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.migration import settings_migrations
from gorthaur_agents.persistence.format1.adapters import find_adapter_class, migrate_adapter
from gorthaur_agents.persistence.format1.layouts import FIELD_NAMES
from gorthaur_agents.persistence.format1.states import restore_format1_state
from gorthaur_agents.persistence.public_types import find_public_class
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.situations.ontology import Ontology

type Migration = Callable[[Any, dict[str, Any]], None]

_KERNEL_NAMES = {"choose", "learn", "score", "probabilities", "undefined"}
_DERIVED_ATTRIBUTES = {"desk", "_in_python", "_custom", "_functions", "_rules"}


def unpickle_format1(data: bytes) -> Any:
    return _Format1Unpickler(io.BytesIO(data)).load()


class _Format1Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        found = find_public_class(package, name)
        if found is None and package in ("gorthaur_agents", "gorthaur_gym"):
            if module.startswith("gorthaur_agents.adapters"):
                return find_adapter_class(module, name)
            if name in FIELD_NAMES:
                return namedtuple(name, FIELD_NAMES[name])
            if name in _KERNEL_NAMES:
                return None  # the agent's class supplies them
            found = _STAND_INS.get(name)
        found = found or super().find_class(module, name)
        for base, migrate in _MIGRATIONS.items():
            if isinstance(found, type) and issubclass(found, base):
                return _make_migrating_class(found, migrate)
        return found


def _make_migrating_class(cls: type, migrate: Migration) -> type:
    """Return a subclass whose instances become `cls`, then migrate their pickled attributes."""

    def set_state(instance: Any, attributes: dict[str, Any]) -> None:
        object.__setattr__(instance, "__class__", cls)
        migrate(instance, attributes)

    return type(cls.__name__, (cls,), {"__setstate__": set_state})


def _migrate_compiled_agent(agent: Any, attributes: dict[str, Any]) -> None:
    settings_migrations.apply(type(agent), attributes)
    vars(agent).update({k: v for k, v in attributes.items() if k not in _DERIVED_ATTRIBUTES})
    if desk := attributes.get("desk"):
        desk.program.agent = agent
        _restore_program(agent, agent.problem, desk.program, desk.ledger)


def _restore_program(agent: Any, problem: Any, program: Any, ledger: Any) -> None:
    for index, member_program in enumerate(program.parts):
        if member_program and member_program.agent is None:
            # The member object was reset elsewhere, and the portfolio plays with this state.
            members = list(agent.members)
            members[index] = members[index]._make_alias()
            _restore_program(members[index], problem, member_program, ledger)
            vars(agent)["members"] = members
    restore_format1_state(agent, problem, program.state, ledger)


def _migrate_encoder(encoder: Encoder, attributes: dict[str, Any]) -> None:
    variables = [vars(variable) for variable in attributes["variables"]]
    record = {"format": "gorthaur-encoder", "version": 1, "variables": variables}
    vars(encoder).update(vars(Encoder.from_dict(record)))


def _migrate_ontology(ontology: Ontology, attributes: dict[str, Any]) -> None:
    vars(ontology).update(vars(Ontology(**attributes["_arguments"])))


_STAND_INS: dict[str, Any] = {
    "Concept": namedtuple("Concept", "tree name parent depth criticality"),
    "Desk": lambda program, d, k, ledger: SimpleNamespace(program=program, ledger=ledger),
    "Ontology": Ontology,
    "Variable": SimpleNamespace,
    "_revive": lambda rules, state, parts: SimpleNamespace(state=state, parts=parts, agent=None),
}
_MIGRATIONS: dict[type, Migration] = {
    Adapter: migrate_adapter,
    CompiledAgent: _migrate_compiled_agent,
    Encoder: _migrate_encoder,
    Ontology: _migrate_ontology,
}
