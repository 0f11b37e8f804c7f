"""A digest of an object's state and code that is equal in every process.

Installed libraries are hashed by name and version. User code is hashed by its bytecode and the
globals that it references, so a notebook's class needs no source file, and comments have no effect.
External state that code reads during a run is not covered: see `grid.reuse`.
"""

import copyreg
import hashlib
import random
from annotationlib import ForwardRef
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from gorthaur_gym.core.bytecode import describe_code, get_closure_values, iterate_references
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.provenance.versions import (
    get_package_version,
    is_library,
    is_self_contained,
)

_IGNORED_CLASS_ATTRIBUTES = {
    *("__annotate_func__", "__annotations__", "__annotations_cache__", "__dataclass_fields__"),
    *("__dataclass_params__", "__dict__", "__doc__", "__firstlineno__", "__module__"),
    *("__orig_bases__", "__parameters__", "__slotnames__", "__weakref__", "_abc_impl"),
    *("__annotate__", "__type_params__"),
}
_RNG_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


class Fingerprint:
    """A depth-first hash of the object graph of `values`.

    Attributes:
        digest: The hash, as 32 hexadecimal digits.
        user_modules: The referenced modules that belong to no installed library.
        has_rng: Whether the graph has a random generator. Its state is hashed if `include_rng`.
        has_third_party_code: Whether any referenced code may read external state.

    >>> Fingerprint({"a", "b"}, 0.5).digest == Fingerprint({"b", "a"}, 0.5).digest
    True
    """

    def __init__(self, *values: Any, include_rng: bool = True) -> None:
        self.user_modules: set[str] = set()
        self.has_rng = self.has_third_party_code = False
        self._include_rng = include_rng
        self._hash = hashlib.sha256()
        self._visited: dict[int, tuple[int, Any]] = {}  # the references prevent reuse of ids
        stack = [values]
        while stack:
            stack += reversed(self._hash_node(stack.pop()))
        self.digest = self._hash.hexdigest()[:32]

    def _hash_node(self, value: Any) -> list[Any]:
        """Hash the content of a leaf, or the type of any other node, and return its children."""
        cls = type(value)
        if value is None or value is ... or cls in (bool, int, float, complex, str):
            self._hash.update(f"{value!r};".encode())
            return []
        if cls in (bytes, bytearray) or (cls is np.ndarray and not value.dtype.hasobject):
            is_array = cls is np.ndarray
            self._hash.update(repr((value.dtype, value.shape) if is_array else len(value)).encode())
            self._hash.update(value.tobytes() if is_array else value)
            return []
        if cls not in (tuple, frozenset, CodeType):  # their identity depends on interning
            if id(value) in self._visited:
                return [f"reference to node {self._visited[id(value)][0]}"]
            self._visited[id(value)] = len(self._visited), value
        children = list(self._iterate_children(value))
        self._hash.update(f"{cls.__name__}({len(children)})".encode())
        return children

    def _iterate_children(self, value: Any) -> Iterator[Any]:
        cls = type(value)
        if isinstance(value, _RNG_TYPES):
            self.has_rng = True
            if not self._include_rng:
                return
        if cls in (list, tuple):
            yield from value
        elif cls in (dict, MappingProxyType):
            yield from value.items()
        elif cls in (set, frozenset):
            yield from sorted(value, key=repr)
        elif cls is CodeType:
            yield from describe_code(value)
        elif isinstance(value, ModuleType):
            yield self._register_module(value.__name__)
        elif isinstance(value, type):
            yield from self._iterate_class_children(value)
        elif cls is FunctionType:
            yield from self._iterate_function_children(value)
        elif cls in (staticmethod, classmethod):
            yield value.__func__
        elif cls is property:
            yield from (value.fget, value.fset)
        elif cls is cached_property:
            yield value.func
        elif cls is ForwardRef:
            yield value.__forward_arg__
        elif isinstance(value, PurePath):
            yield str(value)
        elif cls is np.random.Generator:  # excludes the seed sequence
            yield value.bit_generator.state
        elif cls is Dataset:
            yield from (value.checksum, value.simulated, value.feature_names, value.arm_names)
            yield from (value.tie_breakers, value.reward_timestamps)  # not in the checksum
            # Trained agents encode the source columns again, and match the arms by id.
            yield from (value.encoder and value.encoder.to_dict(), value.arm_ids)
            yield value.event_log and value.event_log.checksum
            if split := value.fixed_split:
                yield from (split.warm_start.checksum, split.row_splits)
            yield value.source_columns and value.source_columns.checksum
        elif cls is TableEnv:  # excludes the state of the last run
            yield from (getattr(value.scenario, field.name) for field in fields(value.scenario))
            yield from (value.horizon, value.arm_features, value.arm_categories, value.ontology)
            # The checksum covers which rows share a user, but not the ids.
            yield value.dataset.user_hashes if value.scenario.expose_user_id else None
            yield {name: patch for name, patch in vars(value).items() if name in ("reset", "step")}
        else:
            yield from _iterate_instance_children(value)

    def _iterate_class_children(self, cls: type) -> Iterator[Any]:
        yield from (self._register_module(cls.__module__), cls.__qualname__)
        if not is_library(cls.__module__):
            yield cls.__bases__
            names = sorted(vars(cls).keys() - _IGNORED_CLASS_ATTRIBUTES)
            yield from ((name, vars(cls)[name]) for name in names)

    def _iterate_function_children(self, function: FunctionType) -> Iterator[Any]:
        module = function.__globals__.get("__name__", "")
        yield from (self._register_module(module), function.__qualname__)
        if not is_library(module):
            yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
            yield vars(function)
            for values in iterate_references(function, is_library):
                yield from values
                if isinstance(last := values[-1], ModuleType) and not is_library(last.__name__):
                    # The module is passed on as a whole, so any attribute may be read.
                    yield {k: v for k, v in vars(last).items() if not k.startswith("__")}
            if "kernel_decorator" in vars(function):
                yield _hash_compiled_code(function)
        elif "<locals>" in function.__code__.co_qualname:  # may wrap a user's function
            yield from (v for v in get_closure_values(function).values() if not isinstance(v, set))

    def _register_module(self, module: str | None) -> str:
        """Record a dependency on `module`, and return its name, with the version of a library."""
        module = module or "builtins"
        self.has_third_party_code |= not is_self_contained(module)
        if is_library(module):
            return f"{module} {get_package_version(module)}"
        self.user_modules.add(module)
        return module


def _iterate_instance_children(value: Any) -> Iterator[Any]:
    """Yield the state of an instance as the pickle protocol defines it."""
    cls, attributes = type(value), getattr(value, "__dict__", {})
    if cls.__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
        yield from (value.__wrapped__, _hash_compiled_code(value))
    elif hasattr(cls, "cache_info"):
        yield value.__wrapped__
    elif cls.__module__.startswith("torch") and hasattr(cls, "detach"):
        yield value.detach().cpu().numpy()  # the pickle of a tensor contains a memory address
    else:
        reducer = copyreg.dispatch_table.get(cls)
        try:
            reduction = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # not picklable, such as a lock, an open file or a descriptor
            reduction = (cls, attributes)
        for item in [reduction] if isinstance(reduction, str) else reduction:
            yield list(item) if isinstance(item, Iterator) else item


def _hash_compiled_code(function: Any) -> str | None:
    """Cover what only the compiler references, such as options and `overload` implementations."""
    from gorthaur_gym.compiled.jit import hash_kernels  # loads Numba

    with suppress(TypeError):  # the run raises this error if it compiles `function`
        return hash_kernels(function)
    return None
