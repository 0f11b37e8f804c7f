"""The types that a saved agent refers to by name, so that their modules can move."""

from importlib import import_module
from typing import Any

_PACKAGES = ("gorthaur_agents", "gorthaur_gym")
# The modules of the classes that are stored through `to_dict` and `from_dict`.
_SERIALIZABLE_CLASSES = {
    "Encoder": "gorthaur_gym.encoding.encoder",
    "Ontology": "gorthaur_gym.situations.ontology",
}


def find_public_class(package: str, name: str) -> Any:
    """Return the class that `package` exports as `name`, or None."""
    if package not in _PACKAGES or name not in import_module(package).__all__:
        return None
    found = getattr(import_module(package), name)
    return found if isinstance(found, type) else None


def get_serializable_class(name: str) -> Any:
    return getattr(import_module(_SERIALIZABLE_CLASSES[name]), name)


def is_serializable(value: Any) -> bool:
    return _SERIALIZABLE_CLASSES.get(type(value).__name__) == type(value).__module__
