"""Conversion between an agent's in-memory state and its logical parameters.

A state is a tree of NamedTuples. A node declares what is saved with `get_parameters`, which maps
stable names to its arrays, generators and child nodes, and leaves out constants, caches and scratch
buffers. A node that has caches, or whose parameters are not views, also has `set_parameters`. A
node that declares nothing is saved field by field.
"""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.random import Generator

type Parameters = dict[str, Any]


@runtime_checkable
class _HasParameters(Protocol):
    def get_parameters(self) -> Parameters: ...


@runtime_checkable
class _HasParameterSetter(Protocol):
    def set_parameters(self, stored: Parameters) -> None: ...


def export_parameters(node: Any) -> Any:
    """Return a copy of the parameters of `node`, as nested dictionaries of arrays and numbers."""
    match node:
        case np.ndarray():
            return node.copy()
        case Generator():
            return node.bit_generator.state
        case dict():
            return {name: export_parameters(child) for name, child in node.items()}
        case _HasParameters():
            return export_parameters(node.get_parameters())
        case tuple():
            return export_parameters(_get_fields(node))
    return node


def import_parameters(node: Any, stored: Any) -> None:
    """Write exported parameters into a newly created `node`, which may have more arms."""
    match node:
        case np.ndarray():
            shape = np.shape(stored)
            if len(shape) != node.ndim or np.greater(shape, node.shape).any():
                raise ValueError(f"an array has shape {shape}, expected {node.shape}")
            leading_block: Any = (*map(slice, shape), ...)
            np.copyto(node[leading_block], stored, casting="same_kind")
        case Generator():
            node.bit_generator.state = stored
        case dict():
            for name, child in node.items():
                import_parameters(child, stored[name])
        case _HasParameterSetter():
            node.set_parameters(stored)
        case _HasParameters():
            import_parameters(node.get_parameters(), stored)
        case tuple():
            import_parameters(_get_fields(node), stored)


def restore_constants(node: Any, stored: Any) -> Any:
    """Return `node` with the exported numbers of the nodes that declare no parameters."""
    if not isinstance(node, tuple) or isinstance(node, _HasParameters):
        return stored if np.isscalar(node) else node
    children = [restore_constants(child, stored[name]) for name, child in _get_fields(node).items()]
    return tuple.__new__(type(node), children)


def iterate_leaves(node: Any) -> Iterator[Any]:
    if isinstance(node, tuple):
        for child in node:
            yield from iterate_leaves(child)
    else:
        yield node


def _get_fields(node: tuple[Any, ...]) -> Parameters:
    names = getattr(node, "_fields", map(str, range(len(node))))
    return dict(zip(names, node, strict=True))
