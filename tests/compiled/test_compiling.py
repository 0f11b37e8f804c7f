"""The cache of compiled code, and interrupting a compiled run."""

import os
import signal
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.compiled import PinnedStruct, compile_for_python, load_struct
from support import run_cli

INNER_MODULE = """
from gorthaur_gym.compiled.jit import kernel

@kernel
def get_constant():
    return {}
"""
OUTER_MODULE = """
from numba import types
from gorthaur_gym.compiled.jit import compile_for_python
from inner import get_constant

def add_constant(offset):
    return get_constant() + offset

print(compile_for_python(add_constant, (types.int64,))(0))
"""
LONG_RUN_SCRIPT = """
import gorthaur_gym.harness.simulation.compiled_loop as loop, gorthaur_gym.cli as cli

compile_loop = loop._compile_loop

def compile_and_log(*arguments):
    run_block = compile_loop(*arguments)
    print("started", flush=True)
    return run_block

loop._compile_loop = compile_and_log
cli.main()
"""


def test_cache_is_invalidated_by_kernel_edit_or_corruption(tmp_path):
    (tmp_path / "outer.py").write_text(OUTER_MODULE)

    def run_script(value):
        (tmp_path / "inner.py").write_text(INNER_MODULE.format(value))
        command = [sys.executable, "-B", "outer.py"]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return int(process.stdout), "Compiling" in process.stderr

    assert [run_script(1), run_script(1), run_script(2)] == [(1, True), (1, False), (2, True)]
    for path in tmp_path.rglob("*.nb?"):
        os.truncate(path, 100)
    assert [run_script(2), run_script(2)] == [(2, True), (2, False)]


def test_disabled_jit_raises_clear_error():
    process = run_cli("run", "Control-v0", "ucb1", env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert process.returncode == 1
    assert "NUMBA_DISABLE_JIT turns off; unset it" in process.stderr


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_sigint_stops_compiled_run_without_traceback():
    assert gg.run("Control-v0", "linucb", horizon=10).engine == "compiled"
    arguments = ["run", "sim/MovieLens-v0", "linucb", "--horizon", "100000000"]
    with subprocess.Popen(
        [sys.executable, "-c", LONG_RUN_SCRIPT, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        try:
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in stderr


class Inner(NamedTuple):
    flag: bool
    weight: np.float32


class MixedState(NamedTuple):
    is_enabled: bool
    inner: Inner
    nothing: None
    matrix: np.ndarray
    pair: tuple[int, int]
    rng: np.random.Generator


def make_mixed_state():
    matrix = np.arange(12.0).reshape(3, 4)[::2, 1:]
    return MixedState(
        True, Inner(False, np.float32(0.5)), None, matrix, (7, -8), np.random.default_rng(0)
    )


MIXED_TYPE = numba.typeof(make_mixed_state())


def read_mixed_state(address):
    is_enabled, inner, _, matrix, pair, rng = load_struct(address, MIXED_TYPE)
    return is_enabled, inner.flag, inner.weight, matrix[1, 2], matrix.size, pair[1], rng.random()


def test_packed_struct_matches_numba_layout():
    pinned = PinnedStruct(make_mixed_state())
    values = compile_for_python(read_mixed_state, (numba.int64,))(pinned.address)
    assert values == (True, False, 0.5, 11.0, 6, -8, np.random.default_rng(0).random())
