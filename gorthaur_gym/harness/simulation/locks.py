"""Serialization of runs that share an environment or an agent between threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Keyed by id, so that the locked objects need no attribute and stay picklable.
_owner_by_object_id: dict[int, int] = {}
_released = threading.Condition()


@contextmanager
def lock_objects(*objects: object) -> Iterator[None]:
    """Wait until no other thread holds any of `objects`, then hold them all. Reentrant."""
    thread_id, object_ids = threading.get_ident(), set(map(id, objects))
    acquired: set[int] = set()
    try:
        with _released:
            _released.wait_for(
                lambda: all(
                    _owner_by_object_id.get(key, thread_id) == thread_id for key in object_ids
                )
            )
            acquired = object_ids - _owner_by_object_id.keys()
            _owner_by_object_id.update(dict.fromkeys(acquired, thread_id))
        yield
    finally:
        with _released:
            for key in acquired:
                _owner_by_object_id.pop(key, None)
            _released.notify_all()
