"""The most recently rewarded items of each user."""

from typing import Any

import numpy as np

from gorthaur_agents.core.state import export_parameters
from gorthaur_agents.core.user_rows import (
    UserRows,
    UserTable,
    find_row,
    get_or_insert_user,
    get_row,
    insert_entry,
    remove_entry,
)
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.core.warm_start import WarmStartData

# A user's row has one entry for each distinct item, least recently rewarded first.
ENTRY_DTYPE = np.dtype([("arm", np.int32), ("count", np.float32), ("mean_reward", np.float32)])


def tabulate_histories(histories: UserRows) -> WarmStartData:
    """Return a row for each user, with the mean reward of each item in the history."""
    from scipy.sparse import csr_array

    table = export_parameters(UserTable(histories, {}))
    entries, offsets = table["entries"], np.append(0, table["lengths"].cumsum())
    shape = len(offsets) - 1, histories.arm_count
    rewards = csr_array((entries["mean_reward"], entries["arm"], offsets), shape, float)
    return WarmStartData(np.zeros((shape[0], 0)), rewards)


@kernel
def has_history(histories: UserRows, user_key: Any) -> bool:
    start, stop = find_row(histories, user_key)
    return stop > start


@kernel
def find_entry(histories: UserRows, row: tuple[int, int], item: int) -> int:
    """Return the index of the entry for `item` in a row, or -1."""
    for index in range(*row):
        if histories.entries[index].arm == item:
            return index
    return -1


@kernel
def count_repeats(histories: UserRows, user_key: Any) -> float:
    """Return the number of rewards in a user's history that were not the first for their item."""
    repeat_count = 0.0
    for index in range(*find_row(histories, user_key)):
        repeat_count += histories.entries[index].count - 1
    return max(repeat_count, 0.0)


@kernel
def record_reward(histories: UserRows, user_key: Any, item: int, reward: float) -> None:
    """Make `item` the last entry of the user's history. A full history evicts its first entry."""
    slot, _ = get_or_insert_user(histories, user_key)
    start, stop = get_row(histories, slot)
    index, count, mean = find_entry(histories, (start, stop), item), 1.0, 0.0
    if index >= 0:
        count, mean = histories.entries[index].count + 1.0, histories.entries[index].mean_reward
    if index >= 0 or stop - start == histories.max_length:
        remove_entry(histories, slot, max(index, start))
        stop -= 1
    entry = histories.entries[insert_entry(histories, slot, stop, item)]
    entry.count, entry.mean_reward = count, mean + (reward - mean) / count
