"""Situations: a user's location, time and social context, as concepts of an ontology."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gorthaur_gym.situations.builtin import builtin_ontology
from gorthaur_gym.situations.ontology import Ontology

if TYPE_CHECKING:
    from gorthaur_gym.situations.locator import Locator

__all__ = ["Locator", "Ontology", "builtin_ontology"]


def __getattr__(name: str) -> Any:
    if name == "Locator":  # imported lazily, since it requires pandas
        return import_module(f"{__name__}.locator").Locator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
