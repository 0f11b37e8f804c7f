"""What a function's behaviour depends on, for the compilation cache and for stored runs."""

import builtins
import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CLOSURE_LOADS = ("LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF")


def describe_code(code: CodeType) -> tuple[Any, ...]:
    """Return the fields of `code` except its location. `co_consts` has the nested code objects."""
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    calling_convention = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    return code.co_code, code.co_consts, code.co_exceptiontable, names, calling_convention


def iterate_references(
    function: FunctionType, is_library: Callable[[str], bool]
) -> Iterator[list[Any]]:
    """Yield the values along each global or closure variable that `function` reads.

    `package.module.LIMIT` gives `[package, module, LIMIT]`. The attributes of a module whose name
    satisfies `is_library` are not resolved, and an undefined name gives None.
    """
    namespace, closure = function.__globals__, get_closure_values(function)
    for opname, name, *attributes in _list_dotted_names(function.__code__):
        if opname in _CLOSURE_LOADS:
            values = [closure.get(name)]
        else:
            values = [namespace.get(name, vars(builtins).get(name))]
        for attribute in attributes:
            if not isinstance(values[-1], ModuleType) or is_library(values[-1].__name__):
                break
            values.append(getattr(values[-1], attribute, None))
        yield values


def get_closure_values(function: FunctionType) -> dict[str, Any]:
    """Return the value of each closure variable that has been assigned."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def list_code_objects(code: CodeType) -> list[CodeType]:
    """Return `code` and the code of all functions that are nested in it."""
    nested = (list_code_objects(c) for c in code.co_consts if isinstance(c, CodeType))
    return [code, *chain.from_iterable(nested)]


@lru_cache(maxsize=4096)
def _list_dotted_names(code: CodeType) -> list[tuple[str, ...]]:
    """Return each distinct (opname, variable, *attributes) in `code` and its nested code."""
    paths: list[list[str]] = []
    current_path: list[str] = []
    for instruction in chain.from_iterable(map(dis.get_instructions, list_code_objects(code))):
        if instruction.opname in _GLOBAL_LOADS + _CLOSURE_LOADS:
            paths.append(current_path := [instruction.opname, instruction.argval])
        elif instruction.opname == "LOAD_ATTR":
            current_path.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            current_path = []
    return list(dict.fromkeys(map(tuple, paths)))
