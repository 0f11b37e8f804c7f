"""Pickling objects together with the user's code."""

import io
import pickle
import sys
import threading
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Set
from contextlib import ExitStack
from functools import lru_cache
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from gorthaur_gym.harness.provenance.versions import is_library

_pickling_lock = threading.RLock()  # cloudpickle's registry and the annotations are global state


def pickle_with_code(instance: Any, modules: Set[str] = frozenset()) -> bytes:
    """Pickle `instance`, with the code from `__main__` and from `modules` included by value."""
    with _pickling_lock, ExitStack() as stack:
        for name in modules - cloudpickle.list_registry_pickle_by_value():
            if module := sys.modules.get(name):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file := io.BytesIO()).dump(instance)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and _is_unresolved(value, "__annotations__"):
            return self._reduce_with_string_annotations(value)
        if isinstance(value, ForwardRef):  # a dataclass field's type; references module globals
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, TypeVar) and _is_unresolved(value, "__bound__", "__constraints__"):
            return TypeVar, (value.__name__,)
        if hasattr(type(value), "cache_info") and not is_library(value.__module__):
            # cloudpickle would pickle a cached function by reference.
            return _add_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, np.ufunc) and not hasattr(value, "__module__"):
            # pickle would look a SciPy ufunc up in the user's script, which workers lack.
            module = pickle.whichmodule(value, value.__name__)  # type: ignore[attr-defined]
            return resolve_name, (f"{module}:{value.__name__}",)
        return super().reducer_override(value)

    def _reduce_with_string_annotations(self, function: FunctionType) -> Any:
        """cloudpickle evaluates annotations, which fails for imports under `TYPE_CHECKING`."""
        annotate = function.__annotate__
        function.__annotations__ = get_annotations(function, format=Format.STRING)
        try:
            return super().reducer_override(function)
        finally:
            function.__annotate__ = annotate


def _is_unresolved(value: Any, *lazy_attributes: str) -> bool:
    try:
        for name in lazy_attributes:
            getattr(value, name)
    except Exception:  # an annotation is an arbitrary expression
        return True
    return False


def _add_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
