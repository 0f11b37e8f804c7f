"""Co-occurrence with a user's items, computed from the log, so that no item matrix is stored.

The limits below bound the time of a query, whatever the size of the log.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.context_index import allocate_table
from gorthaur_agents.history.event_log import (
    MAX_HISTORY_LENGTH,
    EventLog,
    History,
    find_last_event,
    get_entry,
)
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats, Ints

MAX_LIST_LENGTH = 256  # the most recent events that are read for an item, and for a neighbour


class Neighbors(NamedTuple):
    """Scratch: the other users who share the most items with one user."""

    overlaps: Floats  # by user slot; all zeros between queries
    candidates: Ints
    similarities: Floats  # a min-heap; 0 for an empty node
    last_events: Ints  # of the user in each node
    cursors: Ints  # the current and the following event of each list that is being read
    decays: Floats  # of each node: a time, and the decay factor of its events

    @classmethod
    def create(cls, log: EventLog, count: int) -> Neighbors:
        return cls(
            allocate_table(log.entries.shape, float),
            allocate_table((len(log.entries) + 1,), np.int64),
            np.zeros(count),
            np.zeros(count, np.int64),
            np.zeros((2, max(count, MAX_HISTORY_LENGTH)), np.int64),
            np.zeros((2, count)),
        )


@kernel
def find_neighbors(
    log: EventLog,
    neighbors: Neighbors,
    history: History,
    length: int,
    slot: int,
    stop: int,
    exponent: float,
) -> None:
    """Keep the users with the highest Σ weight·reward / (their item count)^exponent.

    The sum is over the first `length` items of `history`.
    """
    overlaps, candidate_count = neighbors.overlaps, 0
    numbers, following = neighbors.cursors[0, :length], neighbors.cursors[1, :length]
    for index in range(length):
        numbers[index] = log.last_of_arm[history.arms[index]]
    is_late = True
    while is_late:
        is_late = False
        for index in range(length):
            if numbers[index] >= max(stop, log.bounds[0]):
                numbers[index], is_late = get_entry(log, numbers[index]).previous_of_arm, True
    for _ in range(MAX_LIST_LENGTH):
        if not _read_links(log, numbers, following, True):
            break
        for index in range(length):
            number, numbers[index] = numbers[index], following[index]
            if number >= log.bounds[0]:
                entry = get_entry(log, number)
                is_counted = (entry.replaced_by >= stop) & (entry.user != slot)
                overlap = history.weights[index] * entry.reward * is_counted
                neighbors.candidates[candidate_count] = entry.user
                candidate_count += (overlap > 0) & (overlaps[entry.user] == 0)
                overlaps[entry.user] += overlap
    for node in range(len(neighbors.similarities)):
        neighbors.similarities[node], neighbors.last_events[node] = 0.0, -1
    for user in neighbors.candidates[:candidate_count]:
        if overlaps[user] > neighbors.similarities[0]:
            last_event = find_last_event(log, user, stop)
            similarity = overlaps[user] / get_entry(log, last_event).item_count ** exponent
            if similarity > neighbors.similarities[0]:
                _replace_root(neighbors, similarity, last_event)
        overlaps[user] = 0


@kernel
def _read_links(log: EventLog, numbers: Ints, following: Ints, is_by_arm: bool) -> bool:
    """Write the next event of each list, and return whether any list has a current one.

    All lists advance together in this short loop, so that their cache misses overlap.
    """
    is_open = False
    for index in range(len(numbers)):
        following[index] = -1
        if numbers[index] >= log.bounds[0]:
            entry, is_open = get_entry(log, numbers[index]), True
            following[index] = entry.previous_of_arm if is_by_arm else entry.previous_of_user
    return is_open


@kernel
def _replace_root(neighbors: Neighbors, similarity: float, last_event: int) -> None:
    values, node = neighbors.similarities, 0
    while 2 * node + 1 < len(values):
        child = 2 * node + 1
        child += child + 1 < len(values) and values[child + 1] < values[child]
        if values[child] >= similarity:
            break
        values[node], neighbors.last_events[node] = values[child], neighbors.last_events[child]
        node = child
    values[node], neighbors.last_events[node] = similarity, last_event


@kernel
def sum_neighbor_rewards(
    log: EventLog, neighbors: Neighbors, stop: int, decay_rate: float, sums: Any
) -> None:
    """Write each arm's Σ similarity·reward to `sums[0]`, and the decayed sum to `sums[1]`."""
    now, totals, decayed_totals = get_entry(log, stop - 1).time, sums[0], sums[1]
    for arm in range(len(totals)):
        totals[arm] = decayed_totals[arm] = 0
    count, times, decays = len(neighbors.similarities), neighbors.decays[0], neighbors.decays[1]
    numbers, following = neighbors.cursors[0, :count], neighbors.cursors[1, :count]
    for node in range(count):
        numbers[node], times[node], decays[node] = neighbors.last_events[node], now, 1.0
    for _ in range(MAX_LIST_LENGTH):
        if not _read_links(log, numbers, following, False):
            break
        for node in range(count):
            number, numbers[node] = numbers[node], following[node]
            if number >= log.bounds[0]:
                entry = get_entry(log, number)
                if decay_rate * (times[node] - entry.time) > 1e-3:  # one decay for a whole visit
                    times[node], decays[node] = (
                        entry.time,
                        math.exp(decay_rate * (entry.time - now)),
                    )
                weight = neighbors.similarities[node] * entry.reward * (entry.replaced_by >= stop)
                totals[entry.arm] += weight
                decayed_totals[entry.arm] += weight * decays[node]
