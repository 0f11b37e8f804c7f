"""An agent's settings, and the name that is derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gorthaur_gym.core.agent import get_label
from gorthaur_gym.core.fields import validate_fields


@dataclass(eq=False)
class Configured:
    """A dataclass whose fields are its settings."""

    # The attributes that a saved agent stores besides the fields.
    _saved_attributes: ClassVar[tuple[str, ...]] = ("learns_from_others",)

    def __post_init__(self) -> None:
        validate_fields(self)

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, including those with default values."""
        return self._get_field_values()

    def _get_field_values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def name(self) -> str:
        """The assigned name, or else the agent's specification on the command line."""
        if "_name" in vars(self):
            return self._name
        defaults = {
            field.name: field.default_factory()
            if callable(field.default_factory)
            else field.default
            for field in fields(self)
        }
        registry_name = vars(type(self)).get("kind", type(self).__name__)
        return format_agent_name(registry_name, self.settings, defaults)

    @name.setter
    def name(self, name: str) -> None:
        self._name = name


def format_agent_name(kind: str, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Return `kind:key=value,...` with the settings that differ from their defaults."""
    changed = [
        f"{key}={format_setting(value)}"
        for key, value in settings.items()
        if key not in defaults or format_setting(value) != format_setting(defaults[key])
    ]
    return f"{kind}:{','.join(changed)}" if changed else kind


def format_setting(value: Any) -> str:
    """Return a setting in the syntax of the command line."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Real):
        return f"{float(value):.12g}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_setting, value))}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}={format_setting(item)}' for key, item in value.items())}}}"
    if isinstance(value, str):
        return value
    return getattr(value, "__name__", None) or get_label(value)
