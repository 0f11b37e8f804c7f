"""Kernel decorators, and compilation with a disk cache that is keyed by all the code involved."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from gorthaur_gym.compiled._numba.cache_key import CacheKey
from gorthaur_gym.compiled._numba.caching import compile_with_cache
from gorthaur_gym.compiled._numba.inner import register_inner_function

# Kernels allocate nothing, so they need no reference counts, which would double their cost.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_REGISTERED_KERNELS: set[Any] = set()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from compiled code.

    The values of its globals and closure variables are compiled in as constants.

    Args:
        function: A function that does not raise, and does not create or return arrays.

    Returns:
        `function` itself, which Python can still call.
    """
    return _register_kernel(function, kernel)


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, and allow reassociation, so that loops can use vector instructions.

    Args:
        function: A function whose floating-point operations may be reordered.

    Returns:
        `function` itself, which Python can still call.
    """
    return _register_kernel(
        function, vector_kernel, fastmath={"reassoc", "contract", "nsz", "arcp"}
    )


def _register_kernel[Function: Callable[..., Any]](
    function: Function, decorator: Any, **options: Any
) -> Function:
    if function not in _REGISTERED_KERNELS:
        vars(function)["kernel_decorator"] = decorator
        _REGISTERED_KERNELS.add(function)
        register_inner_function(function, **_OPTIONS, **options)
    return function


def make_readonly_array_type(item_type: Any, ndim: int = 1) -> Any:
    return numba.types.Array(item_type, ndim, "C", readonly=True)


def hash_kernels(*kernels: Any) -> str:
    """Return a digest that changes with `kernels` and with every value that they reference."""
    return CacheKey(*kernels).digest


@cache
def compile_for_python(function: Any, signature: Any, **bindings: Any) -> Any:
    """Return a Numba dispatcher of `function`, with `bindings` overriding its global names."""
    decorator = partial(numba.njit, signature, no_cfunc_wrapper=True, **_OPTIONS)
    return _compile_function(decorator, function, signature, bindings)


def compile_for_c(function: Any, signature: Any, **bindings: Any) -> Any:
    """Return `function` as a C function, with `bindings` overriding its global names."""
    decorator = partial(numba.cfunc, signature, **_OPTIONS)
    return _compile_function(decorator, function, signature, bindings)


def _compile_function(
    decorator: Any, template: Any, signature: Any, bindings: dict[str, Any]
) -> Any:
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "built-in agents need Numba's compiler, which NUMBA_DISABLE_JIT turns off; unset it"
        )
    namespace = template.__globals__ | bindings
    function = FunctionType(
        template.__code__, namespace, None, template.__defaults__, template.__closure__
    )
    build = _hash_compiler_sources(), np.__version__, numba.config.BOUNDSCHECK
    key = CacheKey(build, decorator.func, signature, function)
    # Numba's cache is keyed by the function's name, so the name includes the digest.
    function.__qualname__ = f"{template.__name__}_{key.digest}"
    return compile_with_cache(decorator, function, key.invalidators)


@cache
def _hash_compiler_sources() -> str:
    """Hash the modules that generate code. `cache_key.py` generates none."""
    paths = [Path(__file__), *sorted(Path(__file__).with_name("_numba").glob("*.py"))]
    sources = [path.read_bytes() for path in paths if path.name != "cache_key.py"]
    return hashlib.sha256(b"".join(sources)).hexdigest()
