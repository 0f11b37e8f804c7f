"""Wall time and peak memory of child processes, on Linux and macOS.

A child inherits its parent's peak memory, so this module imports only the standard library.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

_BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class CommandUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_command(*arguments: object, **environment_variables: str) -> CommandUsage:
    """Run `gorthaur` and return its wall time and the peak memory of its largest process."""
    command = [sys.executable, "-m", "gorthaur_gym", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(
        command, env=os.environ | environment_variables, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return CommandUsage(time.perf_counter() - start, _get_peak_megabytes(usage))


def call_in_subprocess[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Call `function` in a new process, and return its result and the peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        result = executor.submit(function, *arguments).result()
        usage = executor.submit(resource.getrusage, resource.RUSAGE_SELF).result()
    return result, _get_peak_megabytes(usage)


def _get_peak_megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * _BYTES_PER_MAXRSS_UNIT / 1e6
