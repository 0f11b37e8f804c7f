"""Workarounds for aborting a joblib pool. This module has the only uses of joblib's internals."""

import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

FEEDER_THREAD_NAME = "QueueFeederThread"


@contextmanager
def ensure_clean_shutdown(results: Generator[Any]) -> Iterator[None]:
    """If the block raises, close the generator of a `joblib.Parallel` without output on stderr."""
    previous_hook = threading.excepthook

    def handle_thread_exception(event: Any) -> None:
        # When loky kills its workers, it discards the pending calls but not their queued ids. Its
        # manager thread then raises KeyError, just before it would have released the queues.
        if event.exc_type is KeyError and hasattr(event.thread, "join_executor_internals"):
            event.thread.join_executor_internals()
        else:
            previous_hook(event)

    threading.excepthook = handle_thread_exception
    try:
        yield
    except BaseException:
        with warnings.catch_warnings(action="ignore"):  # joblib warns about cancelled tasks
            results.close()
        # If Python exits while this daemon thread frees a semaphore, joblib reports a leak.
        for thread in threading.enumerate():
            if thread.name == FEEDER_THREAD_NAME:
                thread.join(timeout=1)
        raise
    finally:
        threading.excepthook = previous_hook
