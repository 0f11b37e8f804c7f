"""Declarative validation of dataclass fields.

A field states its constraint in its annotation, and `validate_fields` applies it:

>>> @dataclass
... class Settings:
...     rate: Annotated[float | str, NumberRange(0, 1, keywords=("auto",))] = "auto"
>>> validate_fields(Settings(rate=2))
Traceback (most recent call last):
ValueError: rate must be a number of at least 0 and at most 1, not 2
"""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache
from typing import Annotated, Any

from gorthaur_gym.core.validation import check_choice, check_count, check_flag, check_number


class Constraint(ABC):
    @abstractmethod
    def check(self, name: str, value: Any) -> None:
        """Raise `ValueError` if `value` is invalid for the field `name`."""


@dataclass(frozen=True)
class NumberRange(Constraint):
    """A finite number from `low` (excluded if `above`) to `high`, or one of `keywords`."""

    low: float = 0
    high: float = math.inf
    _: KW_ONLY
    above: bool = False
    keywords: tuple[str | None, ...] = ()

    def check(self, name: str, value: Any) -> None:
        if isinstance(value, str | None) and value in self.keywords:
            return
        if isinstance(value, str) and (words := ", ".join(map(repr, filter(None, self.keywords)))):
            raise ValueError(f"{name} must be {words} or a number, not {value!r}")
        check_number(name, value, self.low, self.high, above=self.above)


@dataclass(frozen=True)
class IntegerRange(Constraint):
    """An integer from `low` to `high`, or None if `optional`."""

    low: int = 1
    high: float = math.inf
    _: KW_ONLY
    optional: bool = False

    def check(self, name: str, value: Any) -> None:
        if not (self.optional and value is None):
            check_count(name, value, self.low, self.high)


@dataclass(frozen=True)
class OneOf(Constraint):
    choices: tuple[str, ...]

    def check(self, name: str, value: Any) -> None:
        check_choice(f"value of {name}", value, self.choices)


@dataclass(frozen=True)
class Boolean(Constraint):
    def check(self, name: str, value: Any) -> None:
        check_flag(name, value)


Flag = Annotated[bool, Boolean()]
NonNegative = Annotated[float, NumberRange()]
Probability = Annotated[float, NumberRange(0, 1)]
PositiveProbability = Annotated[float, NumberRange(0, 1, above=True)]


def validate_fields(instance: Any) -> None:
    """Check each field of a dataclass against the constraints in its annotation.

    A subclass that redeclares a field, to change its default, keeps the inherited constraints
    unless it declares new ones.
    """
    for name, constraints in _get_constraints(type(instance)).items():  # type: ignore[arg-type]
        for constraint in constraints:
            constraint.check(name, getattr(instance, name))


@cache
def _get_constraints(cls: type) -> dict[str, list[Constraint]]:
    constraints = {}
    for base in reversed(cls.__mro__):
        for field in fields(base) if "__dataclass_fields__" in vars(base) else ():
            metadata = getattr(field.type, "__metadata__", ())
            if declared := [item for item in metadata if isinstance(item, Constraint)]:
                constraints[field.name] = declared
    return constraints
