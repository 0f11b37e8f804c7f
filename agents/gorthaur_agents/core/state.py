"""Conversion between an agent's in-memory state and its logical parameters.

A state is a tree of NamedTuples. A node declares what is saved with `get_parameters`, which maps
stable names to its arrays, generators and child nodes, and leaves out constants, caches and scratch
buffers. A node that has caches, or whose parameters are not views, also has `set_parameters`. A
node that declares nothing is saved field by field.

Kernels have no bounds checks, so `restore_parameters` validates what comes from outside. In a
built-in state, floats must be finite and signed integers non-negative, unless `get_parameters`
declares other limits with `Bounded`. `set_parameters` checks relations between arrays.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

type Parameters = dict[str, Any]

# Both leave room for sums and squares, so that arithmetic on a valid value does not overflow.
_MAX_INTEGER, _MAX_FLOAT = 2**53, 1e150
_DEFAULT_LIMITS = {"i": (0, _MAX_INTEGER), "f": (-_MAX_FLOAT, _MAX_FLOAT)}


@dataclass(frozen=True)
class Bounded:
    """An array in `get_parameters` whose stored values must be from `low` to `high`, inclusive."""

    array: NDArray[Any]
    low: float = 0
    high: float | NDArray[Any] = _MAX_INTEGER

    def __getitem__(self, key: Any) -> Bounded:
        return Bounded(self.array[key], self.low, self.high)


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
        case Bounded():
            return node.array.copy()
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
        case Bounded():
            import_parameters(node.array, stored)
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


def restore_parameters(node: Any, stored: Any) -> None:
    """Like `import_parameters`, for untrusted parameters of a state with as many arms as `node`.

    Raises:
        ValueError: A parameter is missing or invalid. `node` must then be discarded.
    """
    try:
        with np.errstate(all="ignore"):
            import_parameters(node, stored)
        _check_parameters(node, stored, "parameters", has_default_limits=False)
    except KeyError as error:
        raise ValueError(f"the state lacks the parameter {error}") from None
    except (ArithmeticError, AttributeError, IndexError, MemoryError, TypeError) as error:
        raise ValueError(f"the state has an invalid parameter: {error}") from error


def _check_parameters(node: Any, stored: Any, path: str, has_default_limits: bool) -> None:
    """Compare `stored` with the declarations of `node`, into which it was imported."""
    match node:
        case np.ndarray():
            if np.ndim(stored) != node.ndim or np.less(np.shape(stored), node.shape).any():
                raise ValueError(f"{path} has shape {np.shape(stored)}, expected {node.shape}")
            if has_default_limits and node.dtype.kind in _DEFAULT_LIMITS:
                check_range(path, stored, *_DEFAULT_LIMITS[node.dtype.kind])
        case Bounded():
            _check_parameters(node.array, stored, path, has_default_limits=False)
            check_range(path, stored, node.low, node.high)
        case Generator() if isinstance(node.bit_generator, np.random.PCG64):
            if stored["state"]["inc"] % 2 == 0:  # it could repeat one value, and stall a sampler
                raise ValueError(f"{path} has an even increment, which PCG64 does not allow")
        case dict():
            for name, child in node.items():
                _check_parameters(child, stored[name], f"{path}.{name}", has_default_limits)
        case _HasParameters() | tuple():
            fields = (
                node.get_parameters() if isinstance(node, _HasParameters) else _get_fields(node)
            )
            is_built_in = type(node).__module__.startswith(("gorthaur_agents.", "gorthaur_gym."))
            _check_parameters(fields, stored, path, is_built_in)


def check_range(name: str, values: Any, low: Any, high: Any) -> None:
    """Raise ValueError for NaN or a value outside [`low`, `high`]. The limits may be arrays."""
    values, low, high = np.broadcast_arrays(values, low, high)
    is_valid = (low <= values) & (values <= high)
    if not is_valid.all():
        value, low, high = (array.flat[is_valid.argmin()] for array in (values, low, high))
        raise ValueError(f"{name} contains {value}, expected a value from {low} to {high}")


def get_record_fields(records: Any, **limits: tuple[float, float]) -> Parameters:
    """Return the parameters of a structured array: a view of each field, with any `limits`."""
    fields = {name: records[name] for name in records.dtype.names}
    return fields | {name: Bounded(fields[name], *limits[name]) for name in limits}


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
