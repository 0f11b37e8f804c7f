"""The cache key of compiled code: a digest of every value that Numba compiles into it.

Numba's own key has one function's bytecode and file, so it misses callees, globals and constants.
"""

import hashlib
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
from numba import types
from numba.core import imputils
from numba.core.dispatcher import Dispatcher
from numba.core.typing import templates
from numba.np.ufunc.dufunc import DUFunc

from gorthaur_gym.compiled._numba.references import is_built_in
from gorthaur_gym.core.bytecode import describe_code, iterate_references, list_code_objects

_LIBRARIES = {"llvmlite", "numba", "numpy", "scipy", *sys.stdlib_module_names}
_LITERAL_TYPES = NoneType, EllipsisType, int, float, complex, str, bytes, slice, range, np.dtype
# This project's functions do not change in a process, and each `reset` needs their digests.
_BUILT_IN_DIGESTS: dict[FunctionType, str] = {}


class CacheKey:
    """A digest of `values` and of all that they reference, which is equal in every process.

    Attributes:
        digest: The hash, as hexadecimal digits.
        invalidators: For each Numba helper, callees first, a function that discards the code that
            Numba has compiled for it, possibly with earlier values of its globals.

    Raises:
        TypeError: If a referenced value cannot be hashed.
    """

    def __init__(self, *values: Any) -> None:
        self.invalidators: list[Callable[[], None]] = []
        self._digests: dict[Any, str] = {}
        self._function_name = "a kernel"
        self.digest = _hash_parts(self._describe_value(values))

    def _describe_value(self, value: Any) -> Any:
        """Return nested lists of literals that determine how Numba compiles `value`."""
        parts: Any
        match value:
            case FunctionType() if "kernel_decorator" in vars(value) or not _is_library(value):
                return _BUILT_IN_DIGESTS.get(value) or self._hash_function(value)
            case Enum():
                parts = type(value), value.name
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                content = hashlib.sha256(value.tobytes()).hexdigest()
                parts = value.dtype, value.shape, value.strides, content
            case _ if isinstance(value, _LITERAL_TYPES):
                return repr(value)
            case tuple() | list():
                parts = [type(value), *value]
            case dict():
                parts = value.items()
            case set() | frozenset():
                parts = sorted(value, key=repr)
            case CodeType():
                parts = describe_code(value)
            case types.BaseTuple():
                parts = [getattr(value, "instance_class", None), *value]
            case types.Type():
                return str(value)
            case templates.Signature():
                parts = value.return_type, value.args
            case type() if issubclass(value, tuple) and hasattr(value, "_fields"):
                defaults = vars(value).get("_field_defaults")
                parts = value.__name__, value._fields, defaults, is_built_in(value)
            case type() if issubclass(value, Enum):
                parts = issubclass(value, int), {k: v.value for k, v in value.__members__.items()}
            case type() if issubclass(value, BaseException):
                return value.__qualname__
            case Dispatcher():
                signatures = None if value._can_compile else value.signatures
                parts = value.py_func, value.targetoptions, value.locals, signatures
                return self._describe_helper(parts, value.recompile)
            case DUFunc():
                dispatcher = value._dispatcher
                parts = dispatcher.py_func, dispatcher.targetoptions, value._frozen and value.types
                return self._describe_helper(parts, partial(_recompile_ufunc, value))
            case ModuleType() if _is_library_module(value.__name__):
                return value.__name__
            case _ if _is_library(type(value)) and hasattr(value, "__wrapped__"):
                parts = type(value), value.__wrapped__  # such as an intrinsic
            case _ if callable(value) and hasattr(value, "__name__") and _is_library(value):
                parts = [_get_module_name(value), value.__name__]
                parts += self._list_extensions(lambda target: target is value)
            case _:
                raise TypeError(
                    f"cannot compile {self._function_name}: the cache key cannot cover "
                    f"{value!r:.80}; compiled code may reference numbers, strings, arrays, tuples, "
                    "enums, Python functions, Numba functions and the attributes of modules"
                )
        return [self._describe_value(part) for part in parts]

    def _describe_helper(self, parts: Any, invalidate: Callable[[], None]) -> Any:
        description = self._describe_value(parts)
        if invalidate not in self.invalidators:
            self.invalidators.append(invalidate)
        return description

    def _hash_function(self, function: FunctionType) -> str:
        if function in self._digests:
            return self._digests[function]
        self._digests[function] = f"recursive call {len(self._digests)}"
        caller_name, self._function_name = self._function_name, function.__qualname__
        # A kernel that was pickled by value is a copy that Numba does not know yet.
        if (decorator := vars(function).get("kernel_decorator")) is not None:
            decorator(function)
        parts = [function.__code__, function.__defaults__, function.__kwdefaults__]
        parts += [values[-1] for values in iterate_references(function, _is_library_module)]
        parts.append(decorator and decorator.__name__)
        if not is_built_in(function):
            parts += self._list_extensions(partial(_is_extension_target, function))
        digest = self._digests[function] = _hash_parts(self._describe_value(parts))
        if is_built_in(function) and not function.__closure__:
            _BUILT_IN_DIGESTS[function] = digest
        self._function_name = caller_name
        return digest

    def _list_extensions(self, is_target: Callable[[Any], bool]) -> list[Any]:
        """Describe the users' `overload` and `lower_builtin` implementations of the targets."""
        typing, lowering = templates.builtin_registry, imputils.builtin_registry
        counts = len(typing.functions), len(typing.attributes), len(lowering.functions)
        return [
            self._describe_helper(parts, implementation_cache.clear)
            for target, parts, implementation_cache in _find_user_extensions(counts)
            if is_target(target)
        ]


def _is_extension_target(function: FunctionType, target: Any) -> bool:
    """Return whether `target` is `function`, or a library's name or operator that it may use."""
    if not isinstance(target, str) and not _is_library(target):
        return target is function
    codes = list_code_objects(function.__code__)
    is_named = any(getattr(target, "__name__", target) in code.co_names for code in codes)
    return is_named or _get_module_name(target) == "_operator"


@lru_cache(maxsize=1)
def _find_user_extensions(registry_sizes: tuple[int, ...]) -> list[tuple[Any, Any, dict[Any, Any]]]:
    """Return each target with its implementation and cache. `registry_sizes` is the cache key."""
    typing = templates.builtin_registry
    extensions: list[Any] = [
        (
            vars(t).get("_attr", t.key),
            (t._overload_func, vars(t).get("_jit_options")),
            t._impl_cache,
        )
        for t in [*typing.functions, *typing.attributes]
        if hasattr(t, "_overload_func")
    ]
    extensions += [(key, (lower,), {}) for lower, key, _ in imputils.builtin_registry.functions]
    return [entry for entry in extensions if _is_user_extension(entry[0], entry[1][0])]


def _is_user_extension(target: Any, implementation: Any) -> bool:
    if isinstance(target, FunctionType) and not _is_library(target):
        return "kernel_decorator" not in vars(target)
    # Installed packages extend NumPy's functions and the operators for their own types.
    is_installed = "site-packages" in str(getattr(implementation, "__code__", ""))
    return not is_installed and not _is_library(implementation)


def _recompile_ufunc(ufunc: Any) -> None:
    dispatcher = ufunc._dispatcher
    signatures = list(dispatcher.overloads)
    dispatcher.overloads.clear()
    dispatcher.cache.flush()
    # Callers link these libraries. Without that, their cache entries have undefined symbols.
    ufunc._lower_me.libs[:] = [dispatcher.compile(signature).library for signature in signatures]


def _get_module_name(value: Any) -> str:
    return getattr(value, "__module__", None) or type(value).__module__


def _is_library(value: Any) -> bool:
    return _is_library_module(_get_module_name(value))


def _is_library_module(name: str) -> bool:
    """Return whether versions, or the sources that `jit` hashes, determine the module's code."""
    return name.partition(".")[0] in _LIBRARIES or name.startswith(__spec__.parent or "")


def _hash_parts(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
