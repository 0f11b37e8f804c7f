"""Numba's disk cache, with recovery from corrupt entries."""

import gc
import itertools
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import event
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaError


def compile_with_cache(
    decorator: Any, function: Any, miss_callbacks: Sequence[Callable[[], None]]
) -> Any:
    """Apply `decorator(cache=True)` to `function`. A cache miss first calls `miss_callbacks`."""
    listener = _CacheMissListener([_log_compilation, _randomize_symbol_ids, *miss_callbacks])
    with event.install_listener("numba:run_pass", listener), _pause_garbage_collection():
        try:
            return decorator(cache=True)(function)
        except NumbaError:
            raise
        except Exception:  # unpickling a corrupt cache file can raise any type
            return decorator(cache=_clear_cache(function))(function)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """The compiler allocates millions of objects, most of which live until it finishes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _clear_cache(function: Any) -> bool:
    """Invalidate the cache entries of `function`. Return False if the cache is not writable."""
    try:
        FunctionCache(function).flush()
    except RuntimeError, OSError:
        return False
    return True


class _CacheMissListener(event.Listener):
    def __init__(self, callbacks: list[Callable[[], None]]) -> None:
        self._callbacks = callbacks

    def on_start(self, event: Any) -> None:
        callbacks, self._callbacks = self._callbacks, []  # a callback may run compiler passes
        for callback in callbacks:
            callback()

    def on_end(self, event: Any) -> None:
        pass


def _randomize_symbol_ids() -> None:
    """Make the symbols of this compilation differ from those that other processes have cached.

    A symbol is a function's name and a counter. If two cache entries define the same symbol with
    different code, the linker silently binds both to the entry that it loads first.
    """
    FunctionIdentity._unique_ids = itertools.count(secrets.randbits(62))


@cache
def _log_compilation() -> None:
    logging.getLogger(__name__).warning("Compiling for this machine; later runs skip this step...")
