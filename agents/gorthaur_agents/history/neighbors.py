"""Co-occurrence with a user's items, computed from the log, so that no item matrix is stored.

The limits below bound the time of a query, whatever the size of the log.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gorthaur_agents.core.context_index import allocate_table
from gorthaur_agents.history.event_log import EventLog, History, find_last_event, get_entry
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats, Ints

MAX_LIST_LENGTH = 256  # the most recent events that are read for an item, and for a neighbour


class Neighbors(NamedTuple):
    """Scratch: the other users who share the most items with one user."""

    overlaps: Floats  # by user slot; all zeros between queries
    candidates: Ints
    similarities: Floats  # a min-heap; 0 for an empty node
    last_events: Ints  # of the user in each node

    @classmethod
    def create(cls, log: EventLog, count: int) -> Neighbors:
        overlaps, candidates = (allocate_table(log.entries.shape, t) for t in (float, np.int64))
        return cls(overlaps, candidates, np.zeros(count), np.zeros(count, np.int64))


@kernel
def find_neighbors(
    log: EventLog, neighbors: Neighbors, history: History, slot: int, stop: int, exponent: float
) -> None:
    """Keep the users with the highest Σ weight·reward / (their item count)^exponent."""
    overlaps, candidate_count = neighbors.overlaps, 0
    for index in range(history.length[0]):
        number, read_count = log.last_of_arm[history.arms[index]], 0
        while number >= log.bounds[0] and read_count < MAX_LIST_LENGTH and history.weights[index]:
            entry = get_entry(log, number)
            overlap = history.weights[index] * entry.reward
            if number < stop <= entry.replaced_by and entry.user != slot and overlap > 0:
                if overlaps[entry.user] == 0:
                    neighbors.candidates[candidate_count] = entry.user
                    candidate_count += 1
                overlaps[entry.user] += overlap
            number, read_count = entry.previous_of_arm, read_count + (number < stop)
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
    log: EventLog, neighbors: Neighbors, stop: int, decay_rates: Floats, sums: Any
) -> None:
    """Write Σ similarity·reward·decay for each arm, in a row of `sums` for each decay rate."""
    now = get_entry(log, stop - 1).time
    for row in range(len(decay_rates)):
        for arm in range(sums.shape[1]):
            sums[row, arm] = 0
    for node in range(len(neighbors.similarities)):
        for row in range(len(decay_rates)):
            number, time, weight = neighbors.last_events[node], np.inf, 0.0
            for _ in range(MAX_LIST_LENGTH):
                if number < log.bounds[0]:
                    break
                entry = get_entry(log, number)
                if decay_rates[row] * (time - entry.time) > 1e-3 or time == np.inf:
                    time = entry.time  # the events of one visit share their decay
                    weight = math.exp(decay_rates[row] * (time - now))
                    weight *= neighbors.similarities[node]
                sums[row, entry.arm] += weight * entry.reward * (entry.replaced_by >= stop)
                number = entry.previous_of_user
