"""The class, settings and problem that a state comes from, and is valid for."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from gorthaur_agents.core.arm_catalog import get_arm_matrices
from gorthaur_agents.core.settings import format_setting
from gorthaur_gym.core.agent import Problem

# A problem without names matches any names.
_NAME_KEYS = "problem.arm_names", "problem.feature_names"


def describe_origin(
    agent_class: type, settings: Mapping[str, Any], problem: Problem
) -> dict[str, str]:
    """Return a short text for each part of the origin. Large parts become checksums."""
    values = {"class": agent_class.__name__, **settings}
    values |= {f"problem.{f.name}": getattr(problem, f.name) for f in fields(problem) if f.compare}
    for name, rows in get_arm_matrices(problem).items():
        values[f"problem.{name}"] = _format_checksum(np.ascontiguousarray(rows))
    for key, names in zip(_NAME_KEYS, (problem.arm_names, problem.feature_names), strict=True):
        if len(names):
            values[key] = _format_checksum(ascii(list(map(str, names))).encode())
    return {key: format_setting(value) for key, value in values.items()}


def check_origin(stored: Mapping[str, str], expected: Mapping[str, str]) -> None:
    """Raise ValueError for the first difference between two results of `describe_origin`."""
    for key in {**expected, **stored}:
        if key in _NAME_KEYS and not (key in stored and key in expected):
            continue
        if stored.get(key) != expected.get(key):
            raise ValueError(
                f"the state is from an agent with {key}={stored.get(key, 'unset')}, but this "
                f"agent has {key}={expected.get(key, 'unset')}"
            )


@contextmanager
def convert_state_errors() -> Iterator[None]:
    """Turn the errors of reading a malformed state into ValueError."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"the state lacks the entry {error}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError) as error:
        raise ValueError(f"the state is not a result of get_state: {error}") from error


def _format_checksum(data: Any) -> str:
    return f"<checksum {zlib.crc32(data):08x}>"
