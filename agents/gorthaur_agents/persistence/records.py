"""Conversion between built-in agents and JSON records that refer to NumPy arrays by key."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.migration import settings_migrations
from gorthaur_agents.persistence.pretrained import Pretrained
from gorthaur_agents.persistence.public_types import (
    find_public_class,
    get_serializable_class,
    is_serializable,
)
from gorthaur_gym.core.agent import Problem

type Record = dict[str, Any]


class NotBuiltInError(Exception):
    """The agent has a part that only a pickle can store."""


class RecordWriter:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def encode_array(self, array: Any) -> Record:
        if array.dtype.hasobject:
            raise NotBuiltInError
        # Keys are content hashes, so that a model that members share is stored once.
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        key = digest.hexdigest()[:32]
        self.arrays[key] = array
        return {"array": key}

    def encode_agent(self, agent: Any) -> Record:
        agent_class = type(agent)
        is_built_in = _find_agent_class(agent_class.__name__) is agent_class
        if not is_built_in or {"reset", "act", "observe"} & vars(agent).keys():
            raise NotBuiltInError
        if isinstance(agent, Pretrained):
            return {
                "class": agent_class.__name__,
                "name": agent.name,
                "original": self.encode_agent(agent.original),
                "current": self.encode_agent(agent.agent),
            }
        record = {
            "class": agent_class.__name__,
            "name": vars(agent).get("_name"),
            "settings": self._encode_items(agent._get_field_values()),
            **self._encode_items({name: getattr(agent, name) for name in agent._saved_attributes}),
        }
        if agent.problem is not None:
            record["problem"] = self._encode_items(vars(agent.problem))
            state = agent._get_local_state() | {"origin": agent._describe_origin(agent.problem)}
            record["state"] = self._encode_items(state)
        return record

    def _encode_items(self, mapping: Mapping[str, Any]) -> Record:
        return {key: self._encode_value(value) for key, value in mapping.items()}

    def _encode_value(self, value: Any) -> Any:
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return self.encode_array(value)
            case list() | tuple():
                return list(map(self._encode_value, value))
            case dict() if all(isinstance(key, str) for key in value):
                return {"mapping": self._encode_items(value)}
        if is_serializable(value):
            return {"described": type(value).__name__, "as": value.to_dict()}
        return self.encode_agent(value)


class RecordReader:
    def __init__(self, arrays: Mapping[str, Any], is_outdated: bool) -> None:
        self._arrays, self._is_outdated = arrays, is_outdated

    def decode_value(self, stored: Any) -> Any:
        match stored:
            case list():
                return list(map(self.decode_value, stored))
            case {"array": key}:
                return self._arrays[key]
            case {"mapping": items}:
                return self.decode_items(items)
            case {"described": class_name, "as": record}:
                return get_serializable_class(class_name).from_dict(record)
            case dict():
                return self._decode_agent(stored)
        return stored

    def decode_items(self, stored: Record) -> dict[str, Any]:
        return {key: self.decode_value(value) for key, value in stored.items()}

    def restore_state(self, agent: Any, problem: Problem, stored: Record) -> None:
        state = self.decode_items(stored)
        agent._check_state_origin(state, problem)
        agent._set_local_state(problem, state)

    def _decode_agent(self, record: Record) -> Any:
        agent_class = _find_agent_class(record["class"])
        if agent_class is None:
            raise ValueError(f"{record['class']!r} is not a built-in agent")
        if issubclass(agent_class, Pretrained):
            agent = agent_class(self.decode_value(record["original"]))
            agent.agent = self.decode_value(record["current"])
        else:
            settings = self.decode_items(record["settings"])
            if self._is_outdated:
                settings_migrations.apply(agent_class, settings)
            agent = agent_class(**settings)
            vars(agent).update({k: record[k] for k in agent._saved_attributes if k in record})
        if record["name"] is not None:
            agent.name = record["name"]
        if "state" in record:
            arguments = self.decode_items(record["problem"])
            arguments |= {key: tuple(arguments[key]) for key in ("arm_names", "feature_names")}
            self.restore_state(agent, Problem(**arguments), record["state"])
        return agent


def _find_agent_class(name: str) -> Any:
    found = find_public_class("gorthaur_agents", name)
    return found if found and issubclass(found, CompiledAgent | Pretrained) else None
