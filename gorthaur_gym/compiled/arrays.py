"""Array operations for kernels, which cannot use array expressions."""

from typing import Any

from numpy.typing import NDArray

from gorthaur_gym.compiled.jit import kernel


@kernel
def copy_array(source: NDArray[Any], destination: NDArray[Any]) -> None:
    for index in range(len(source)):
        destination[index] = source[index]
