"""Compiled code is the code as written, whatever this or another process has cached."""

import ctypes
import enum
import math
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.extending import intrinsic, overload, overload_method, register_jitable

import gorthaur_gym as gg
from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_gym.compiled import Rules, kernel, vector_kernel
from gorthaur_gym.compiled.jit import compile_for_c, hash_kernels
from gorthaur_gym.harness.provenance.fingerprint import Fingerprint

# The recursion prevents inlining, so that each cache entry defines the helper's symbol.
SYMBOL_SCRIPT = """
import sys, numba
from gorthaur_gym.compiled import compile_for_python

def make_helper(value):
    @numba.njit
    def helper(depth):
        if depth < 2:
            return value
        return helper(depth - 1) * helper(depth - 2)
    return helper

def call_helper(depth):
    return helper(depth)

for value in map(int, sys.argv[1:]):
    print(compile_for_python(call_helper, (numba.int64,), helper=make_helper(value))(3))
"""


class CountState(NamedTuple):
    pulls: np.ndarray


@kernel
def learn(state, round_input, action, reward):
    state.pulls[action] += 1


@kernel
def score(state, round_input):
    pass


def make_agent(choose):
    @dataclass(eq=False)
    class FixedArm(CompiledAgent):
        kind = "fixed-arm"
        rules = Rules(choose, learn, score)

        def new_state(self, problem, rng):
            return CountState(np.zeros(problem.n_arms))

    return FixedArm()


def make_choose(arm):
    return kernel(lambda state, round_input: arm)


def get_first_action(agent):
    agent.reset(gg.Problem(n_arms=4, n_features=4, horizon=10), seed=0)
    return agent.act([1, 0, 0, 0])


def define_function(source, **namespace):
    exec(source, namespace := {"__name__": "user_code", **namespace})
    return namespace["function"]


def make_module(**attributes):
    vars(module := ModuleType("user_settings")).update(attributes)
    return module


def make_overload(value):
    def stub():
        raise NotImplementedError

    overload(stub)(lambda: lambda: value)
    return stub


def make_intrinsic(value):
    def emit(context, builder, signature, arguments):
        return context.get_constant(numba.int64, value)

    return intrinsic(lambda typing_context: (numba.int64(), emit))


def test_agents_of_one_factory_play_their_own_arms():
    assert [get_first_action(make_agent(make_choose(arm))) for arm in (0, 1, 3)] == [0, 1, 3]


def test_reset_compiles_a_reassigned_variable():
    agent = make_agent(kernel(lambda state, round_input: arm))
    for arm in 2, 1:
        assert get_first_action(agent) == arm


def test_stored_runs_are_not_reused_for_another_closure_value(tmp_path):
    def get_accuracy(arm, **options):
        agents = {"fixed": make_agent(make_choose(arm))}
        table = gg.benchmark("Control-v0", agents, seeds=1, horizon=200, jobs=1, **options)
        return table["accuracy"].item()

    expected = [get_accuracy(0), get_accuracy(1)]
    assert expected[0] != expected[1]
    assert [get_accuracy(0, out=tmp_path), get_accuracy(1, out=tmp_path)] == expected


VALUE_FACTORIES = {
    "closure": make_choose,
    "default": lambda i: numba.njit(lambda x=i: x),
    "njit": lambda i: numba.njit(lambda: i),
    "njit option": lambda i: numba.njit(fastmath=bool(i))(lambda: 0),
    "njit locals": lambda i: numba.njit(locals={"x": (numba.int8, numba.int64)[i]})(lambda: 0),
    "vectorize": lambda i: numba.vectorize(lambda x: x + i),
    "overload": make_overload,
    "register_jitable": lambda i: register_jitable(lambda: i),
    "intrinsic": make_intrinsic,
    "decorator": lambda i: (kernel, vector_kernel)[i](lambda: 0),
    "library function": lambda i: (math.sin, math.cos)[i],
    "ufunc": lambda i: (np.sin, np.cos)[i],
    "scalar class": lambda i: (np.int8, np.int64)[i],
    "scalar dtype": lambda i: (np.int8, np.int64)[i](1),
    "array dtype": lambda i: np.zeros(2, ("int64", "uint64")[i]),
    "array shape": lambda i: np.zeros((0, 2 + i)),
    "large array": lambda i: np.eye(100) * np.where(np.arange(100) == 50, i, 1),
    "dtype": lambda i: np.dtype(("int8", "int64")[i]),
    "complex": lambda i: i * 1j,
    "bytes": lambda i: b"%d" % i,
    "signed zero": lambda i: (0.0, -0.0)[i],
    "bool": lambda i: (1, True)[i],
    "none": lambda i: (None, ())[i],
    "nesting": lambda i: (((1,), 2), ((1, 2),))[i],
    "slice": lambda i: slice(i),
    "enum": lambda i: enum.IntEnum("Arm", {"BEST": i}),
    "enum member": lambda i: enum.Enum("Arm", {"BEST": i}).BEST,
    "field order": lambda i: namedtuple("Pair", ("a b", "b a")[i])(1, 2),
}


@pytest.mark.parametrize("make_value", VALUE_FACTORIES.values(), ids=VALUE_FACTORIES)
@pytest.mark.parametrize("expression", ["value", "package.module.value"])
def test_digests_depend_on_every_referenced_value(make_value, expression):
    def make_kernel(variant):
        package = make_module(module=make_module(value=(value := make_value(variant))))
        source = f"def function(): return {expression}"
        return kernel(define_function(source, value=value, package=package))

    kernels = [make_kernel(variant) for variant in (0, 0, 1)]
    for first, equal, changed in map(hash_kernels, kernels), map(get_fingerprint, kernels):
        assert first == equal != changed


def get_fingerprint(value):
    return Fingerprint(value).digest


def test_digest_depends_on_overloaded_method():
    function = kernel(lambda array: array.get_test_arm())
    digest = hash_kernels(function)
    overload_method(numba.types.Array, "get_test_arm")(lambda array: lambda array: 1)
    assert hash_kernels(function) != digest


def test_fingerprint_covers_module_that_is_passed_on():
    source = "def function(name): return getattr(settings, name)"
    functions = [define_function(source, settings=make_module(arm=arm)) for arm in (0, 1)]
    assert get_fingerprint(functions[0]) != get_fingerprint(functions[1])


@pytest.mark.parametrize(
    "value", [SimpleNamespace(arm=1), make_module(arm=1), ctypes.CFUNCTYPE(ctypes.c_int)(int)]
)
def test_value_without_digest_raises(value):
    with pytest.raises(TypeError, match=r"cannot compile .*lambda.*cache key cannot cover"):
        get_first_action(make_agent(make_choose(value)))


@pytest.mark.parametrize("decorator", [kernel, numba.njit, numba.vectorize, register_jitable])
def test_reassigned_variable_is_compiled_again(decorator):
    helper = decorator(lambda number: number + offset)
    outer = kernel(lambda number: helper(number))
    for offset in 1, 2:
        assert compile_for_c(outer, numba.int64(numba.int64)).ctypes(10) == 10 + offset


def test_cache_entries_of_two_processes_keep_their_own_helpers(tmp_path):
    (tmp_path / "script.py").write_text(SYMBOL_SCRIPT)

    def run_script(*values):
        command = [sys.executable, "script.py", *values]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return process.stdout.split(), "Compiling" in process.stderr

    assert [run_script("2"), run_script("3")] == [(["8"], True), (["27"], True)]
    assert run_script("2", "3") == (["8", "27"], False)
