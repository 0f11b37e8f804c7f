"""Parsing of specifications such as `linucb:alpha=0.5,ridge=2`."""

import inspect
import json
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from typing import Any

from gorthaur_gym.core.validation import check_choice

_SPEC_PATTERN = re.compile(r"(?P<name>[^:=]+(:[^:=]+)?)(:(?P<settings>[^:]*=.*))?", re.DOTALL)


def parse_agent_spec(text: str) -> tuple[str, dict[str, Any]]:
    """Split `name[:key=value,...]` into the name and the settings."""
    match = _SPEC_PATTERN.fullmatch(text)
    if match is None:
        raise ValueError(f"cannot parse agent {text!r}: expected name:key=value,key=value")
    return match["name"].strip(), parse_settings(match["settings"] or "")


def check_settings(name: str, factory: Callable[..., Any], settings: dict[str, Any]) -> None:
    """Raise `ValueError` if `settings` has a key that `factory` does not accept."""
    # Evaluating the annotations would fail for names that are imported under TYPE_CHECKING.
    parameters = inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in settings:
            check_choice(f"{name} setting", key, parameters)


def parse_settings(text: str) -> dict[str, Any]:
    """Parse `key=value,...`, where a value is a literal, a string or a list in square brackets.

    >>> parse_settings("theta=0.5,members=[linucb:alpha=1,ridge=2,ucb1]")
    {'theta': 0.5, 'members': ['linucb:alpha=1,ridge=2', 'ucb1']}
    """
    settings = {}
    for item in _split_items(text):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise ValueError(f"cannot parse setting {item!r}: expected key=value")
        if key in settings:
            raise ValueError(f"duplicate setting {key!r}")
        settings[key] = _parse_value(value)
    return settings


def _parse_value(text: str) -> Any:
    if text.startswith("[") and text.endswith("]"):
        items: list[str] = []
        for item in _split_items(text[1:-1]):
            if items and re.match(r"\w+\s*=", item):  # another setting of the previous agent
                items[-1] += f",{item}"
            else:
                items.append(item)
        return [_parse_value(item) for item in items]
    for parse in (int, float, lambda token: json.loads(token.lower().replace("none", "null"))):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def _split_items(text: str) -> Iterator[str]:
    """Split `text` at the commas outside brackets, skipping empty items."""
    depth = start = 0
    for index, character in enumerate(text + ","):
        depth += (character == "[") - (character == "]")
        if character == "," and depth == 0:
            if item := text[start:index].strip():
                yield item
            start = index + 1
    if depth:
        raise ValueError(f"unbalanced brackets in {text!r}")
