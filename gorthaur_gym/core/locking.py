"""The lock that lets threads share an agent."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, wraps
from threading import RLock
from typing import Any, cast


class Lockable:
    """Has a reentrant `state_lock`, which is not part of a pickle or a saved agent.

    The lock is created on first use, which must precede any concurrent use: in `reset`, and in
    whatever restores a state. Its name avoids a `lock` that a user's subclass may define.
    """

    @cached_property
    def state_lock(self) -> Any:
        """The lock that each method holds. Hold it to make several calls atomic."""
        return RLock()


def synchronized[Method: Callable[..., Any]](method: Method) -> Method:
    """Hold the instance's `state_lock` during each call of `method`."""

    @wraps(method)
    def call_with_lock(self: Lockable, *arguments: Any, **keywords: Any) -> Any:
        with self.state_lock:
            return method(self, *arguments, **keywords)

    return cast(Method, call_with_lock)


def lock_agent(agent: Any) -> AbstractContextManager[Any]:
    """Return the `state_lock` of any agent, or a null context if it has none."""
    return agent.state_lock if isinstance(agent, Lockable) else nullcontext()
