"""Functions that only compiled code calls.

Numba optimizes and emits machine code for every function together with its callees, so a kernel
five calls deep is compiled six times. These functions stay LLVM IR until an outer function links
them, which halves the compilation time.
"""

import dis
import inspect
from annotationlib import Format
from functools import cache, wraps
from typing import Any

from numba import types
from numba.core import codegen, compiler, errors
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from gorthaur_gym.compiled._numba.cache_key import CacheKey


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Leaves its callees to the outer function, which links each of them once."""

    def finalize(self) -> None:
        self.callees: list[Any] = self._linking_libraries
        self._linking_libraries: list[Any] = []
        super().finalize()

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_inner_function(function: Any, **options: Any) -> None:
    """Let compiled code call `function`.

    One without a loop is always inlined, so that its callers' loops can be vectorized.
    """

    def compile_for_types(*argument_types: Any) -> Any:
        return compile_version(CacheKey(function).digest, argument_types)

    @cache
    def compile_version(digest: str, argument_types: tuple[Any, ...]) -> Any:
        """`digest` is part of the cache key, since a notebook can redefine a global or a callee."""
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
        flags.forceinline = all(i.opname != "JUMP_BACKWARD" for i in dis.get_instructions(function))
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _LinkOnlyLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, argument_types, None, flags, {}, library
        )

    @wraps(function)
    def infer_signature(*positional: Any, **named: Any) -> Any:
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF)
        arguments = parameters.bind(*positional, **named).args
        if len(arguments) < len(parameters.parameters):
            raise errors.TypingError(
                f"pass every argument of {function.__name__}: a kernel has no defaults"
            )
        return compile_for_types(*map(types.unliteral, arguments)).signature

    type_callable(function)(lambda context: infer_signature)

    @lower_builtin(function, types.VarArg(types.Any))
    def _lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_for_types(*signature.args)
        result.library._ensure_finalized()
        # Only referenced functions are linked, so each library must follow all its callers.
        added = dict.fromkeys([result.library, *result.library.callees])
        libraries = context.active_code_library._linking_libraries
        libraries[:] = [*(library for library in libraries if library not in added), *added]
        return context.call_internal(builder, result.fndesc, signature, arguments)
