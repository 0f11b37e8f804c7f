"""The internals of joblib's loky executor that `joblib_shutdown` depends on."""

import threading
import time
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool

import pytest
from joblib.externals import loky

from gorthaur_gym.harness.executors.joblib_shutdown import FEEDER_THREAD_NAME, ensure_clean_shutdown

TIMEOUT_SECONDS = 120


def kill_workers_with_queued_call():
    """Shut down a pool before its manager thread dispatches a call. Return the thread."""
    executor, manager = loky.ProcessPoolExecutor(1), Future()

    def submit_and_shut_down(_):  # runs in the manager thread, which makes the race deterministic
        executor.submit(int)
        executor.shutdown(wait=False, kill_workers=True)
        manager.set_result(threading.current_thread())

    executor.submit(time.sleep, 0.5).add_done_callback(submit_and_shut_down)
    thread = manager.result(TIMEOUT_SECONDS)
    thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()
    return thread


@pytest.fixture
def thread_errors(monkeypatch):
    errors = []
    monkeypatch.setattr(threading, "excepthook", lambda event: errors.append(event.exc_type))
    return errors


def test_loky_manager_raises_key_error_on_kill(thread_errors):
    manager = kill_workers_with_queued_call()
    assert thread_errors == [KeyError], "loky changed: remove or update the excepthook workaround"
    assert hasattr(manager, "join_executor_internals"), "loky renamed join_executor_internals"
    manager.join_executor_internals()


def test_loky_feeder_thread_has_expected_name():
    previous_threads = set(threading.enumerate())
    with loky.ProcessPoolExecutor(1) as executor:
        executor.submit(int).result(TIMEOUT_SECONDS)
        names = {thread.name for thread in set(threading.enumerate()) - previous_threads}
    assert FEEDER_THREAD_NAME in names, "loky renamed its feeder thread: update FEEDER_THREAD_NAME"


def test_loky_crash_error_derives_from_standard_library():
    assert issubclass(loky.BrokenProcessPool, BrokenProcessPool), "update executors/local.py"


def test_ensure_clean_shutdown_handles_only_manager_error(thread_errors):
    previous_hook = threading.excepthook
    with ensure_clean_shutdown(item for item in ()):
        kill_workers_with_queued_call()
        assert thread_errors == []
        (thread := threading.Thread(target={}.pop, args=["absent"])).start()
        thread.join()
    assert thread_errors == [KeyError]
    assert threading.excepthook is previous_hook
