"""Selection of features and arms by name or index."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.validation import check_choice, check_count
from gorthaur_gym.datasets.dataset import Dataset

Selection = str | int | Sequence[str | int]


def normalize_selection(name: str, value: Any) -> tuple[str | int, ...]:
    """Return one or more names or indices as a tuple, which is hashable and has a full repr."""
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not items or any(type(i) is bool or not isinstance(i, str | Integral) for i in items):
        raise ValueError(f"{name} must be one or more names or indices, not {value!r}")
    return tuple(str(item) if isinstance(item, str) else int(item) for item in items)


def build_arm_mask(selection: Any, dataset: Dataset) -> NDArray[np.bool_]:
    """Return a mask over the arms. A string that is no arm's name may be one of `arm_ids`."""
    names = dataset.arm_names
    name_by_key = dict(zip(dataset.arm_ids, names, strict=False)) | {name: name for name in names}
    return build_selection_mask("arm", [name_by_key.get(item, item) for item in selection], names)


def build_selection_mask(label: str, selection: Any, names: Sequence[str]) -> NDArray[np.bool_]:
    """Return a mask over `names`. A variable such as `age` selects all `age=...` names.

    `label` is the noun for error messages: "arm" or "feature".
    """
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        for key in {name, name.partition("=")[0]}:
            indices_by_name.setdefault(key, []).append(index)
    numeric_names = {int(name): name for name in names if name.isdecimal()}
    mask = np.zeros(len(names), bool)
    for item in selection:
        if isinstance(item, str):
            if item not in indices_by_name:
                check_choice(label, item, indices_by_name)
            mask[indices_by_name[item]] = True
        elif item in numeric_names and indices_by_name[numeric_names[item]] != [item]:
            raise ValueError(
                f"{label} {item} is ambiguous: it can be an index or a name; quote the name: "
                f'"{numeric_names[item]}"'
            )
        else:
            check_count(f"{label} index", item, 0, len(names) - 1)
            mask[item] = True
    return mask
