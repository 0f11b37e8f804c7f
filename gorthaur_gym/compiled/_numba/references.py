"""A Numba type for a pointer to a constant NamedTuple, whose fields are read as attributes.

Numba passes a tuple as all its words, which are hundreds for an agent's state. With a pointer, the
code of each call is small, and compiles in half the time.
"""

import hashlib
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

_BYTE_POINTER = ir.IntType(8).as_pointer()


class StructReference(types.Type):
    def __init__(self, tuple_type: Any) -> None:
        self.tuple_type = tuple_type
        digest = hashlib.sha256(str(tuple_type).encode()).hexdigest()[:12]
        super().__init__(f"{tuple_type.instance_class.__name__}_{digest}")

    @property
    def key(self) -> Any:
        return self.tuple_type


register_model(StructReference)(models.OpaqueModel)


def get_loaded_type(value_type: Any) -> Any:
    """Return a reference for this project's NamedTuples. Users' kernels may unpack their own."""
    is_named = isinstance(value_type, types.BaseNamedTuple)
    is_reference = is_named and is_built_in(value_type.instance_class)
    return StructReference(value_type) if is_reference else value_type


def is_built_in(definition: Any) -> bool:
    """Return whether a class or a function belongs to this project."""
    return str(definition.__module__).partition(".")[0] in ("gorthaur_gym", "gorthaur_agents")


def load_value(context: Any, builder: Any, value_type: Any, pointer: Any) -> Any:
    """Return the value of type `get_loaded_type(value_type)` at `pointer`."""
    if get_loaded_type(value_type) is not value_type:
        return builder.bitcast(pointer, _BYTE_POINTER)
    llvm_type = context.get_value_type(value_type)
    function_type = ir.FunctionType(llvm_type, [llvm_type.as_pointer()])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"load {llvm_type}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        body = ir.IRBuilder(function.append_basic_block())
        body.ret(_load_constant(body, llvm_type, function.args[0]))
    return builder.call(function, [pointer])


def _load_constant(builder: Any, llvm_type: Any, pointer: Any) -> Any:
    """Load word by word, because LLVM drops the metadata when it splits the load of a struct."""
    if not isinstance(llvm_type, ir.Aggregate):
        value = builder.load(pointer, align=1)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value
    value = llvm_type(ir.Undefined)
    for index, field_type in enumerate(llvm_type.elements):
        field_pointer = cgutils.gep_inbounds(builder, pointer, 0, index)
        value = builder.insert_value(
            value, _load_constant(builder, field_type, field_pointer), index
        )
    return value


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = StructReference

    def generic_resolve(self, reference: Any, name: str) -> Any:
        fields = reference.tuple_type.fields
        if name in fields:
            return get_loaded_type(reference.tuple_type[fields.index(name)])
        return None


@lower_getattr_generic(StructReference)
def _lower_field(context: Any, builder: Any, reference: Any, value: Any, name: str) -> Any:
    tuple_type = reference.tuple_type
    index = tuple_type.fields.index(name)
    pointer = builder.bitcast(value, context.get_value_type(tuple_type).as_pointer())
    return load_value(
        context, builder, tuple_type[index], cgutils.gep_inbounds(builder, pointer, 0, index)
    )
