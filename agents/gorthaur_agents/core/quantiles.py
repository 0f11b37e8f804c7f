"""Order statistics in kernels."""

from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Floats


@kernel
def select_median(values: Floats) -> float:
    """Return the lower median, and reorder `values`."""
    return select_rank(values, (len(values) - 1) // 2)


@kernel
def select_rank(values: Floats, rank: int) -> float:
    """Return `sorted(values)[rank]` by quickselect, which reorders `values`."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low = left if right < rank else low
        high = right if rank < left else high
    return values[rank]
