"""Importing optional libraries, and checking settings against their signatures."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from gorthaur_gym.core.validation import check_choice

_WITHOUT_PYTHON_315 = {"implicit": "implicit", "vowpalwabbit": "Vowpal Wabbit"}


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error with the command that installs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        hint = f'in the Gorthaur Gym directory, run: pip install ".[{extra}]"'
        if module in _WITHOUT_PYTHON_315 and sys.version_info >= (3, 15):
            library = _WITHOUT_PYTHON_315[module]
            hint = f"{library} has no build for Python 3.15: use Python 3.14 and, {hint}"
        raise ModuleNotFoundError(
            f"{module.partition('.')[0]} cannot be imported ({error}); {hint}"
        ) from error


def get_parameters(factory: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `factory`, even if its annotations name undefined types."""
    return inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters


def check_keywords(factory: Callable[..., Any], settings: Mapping[str, Any]) -> None:
    """Require each key of `settings` to be a parameter of `factory`."""
    check_keyword_names(factory.__name__, [*get_parameters(factory)], settings)


def check_keyword_names(label: str, names: list[str], settings: Mapping[str, Any]) -> None:
    """Require each key of `settings` to be one of `names`, and not one that the adapter sets."""
    if "seed" in settings:
        raise ValueError("seed is not a setting: pass it to run, benchmark or reset")
    names = [name for name in names if name not in ("env", "seed")]
    for key in settings:
        check_choice(f"{label} setting", key, names)
