"""The pickle of a saved agent with a custom or third-party part."""

import io
import pickle
from typing import Any

from gorthaur_agents.persistence.public_types import (
    find_public_class,
    get_serializable_class,
    is_serializable,
)


def pickle_agent(agent: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(agent)
    return buffer.getvalue()


def unpickle_agent(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if is_serializable(value):
            return "instance", type(value).__name__, value.to_dict()
        if isinstance(value, type):
            package = value.__module__.partition(".")[0]
            if find_public_class(package, value.__name__) is value:
                return "class", package, value.__name__
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case "instance", class_name, record:
                return get_serializable_class(class_name).from_dict(record)
            case "class", package, class_name:
                return find_public_class(package, class_name)
        raise pickle.UnpicklingError(f"unknown persistent id {reference!r}")
