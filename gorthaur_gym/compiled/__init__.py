"""The tools for writing kernels, and the runtime that executes agents as machine code.

An agent's state is a NamedTuple of arrays and numbers, and its `Rules` are `@kernel` functions.
`BoundKernels` pins the state in memory and compiles the kernels behind one C function, so that the
loop and the portfolios are compiled once and can call any agent.
"""

# `__all__` has the names for authors of agents. The others are for this project's own kernels.
from gorthaur_gym.compiled._numba import simd as simd
from gorthaur_gym.compiled._numba.memory import get_item as get_item
from gorthaur_gym.compiled._numba.memory import has_float_items as has_float_items
from gorthaur_gym.compiled._numba.memory import is_c_contiguous as is_c_contiguous
from gorthaur_gym.compiled._numba.memory import load_struct as load_struct
from gorthaur_gym.compiled._numba.simd import VECTOR_WIDTH as VECTOR_WIDTH
from gorthaur_gym.compiled._numba.simd import allocate_padded as allocate_padded
from gorthaur_gym.compiled._numba.simd import fast_max as fast_max
from gorthaur_gym.compiled.jit import compile_for_python as compile_for_python
from gorthaur_gym.compiled.jit import kernel, vector_kernel
from gorthaur_gym.compiled.jit import make_readonly_array_type as make_readonly_array_type
from gorthaur_gym.compiled.picking import Picker, pick_best
from gorthaur_gym.compiled.pinning import PinnedStruct as PinnedStruct
from gorthaur_gym.compiled.program import Rules
from gorthaur_gym.compiled.round import Round

__all__ = ["Picker", "Round", "Rules", "kernel", "pick_best", "vector_kernel"]
