"""The dynamics that depend on the actions: repeats, slates, episodes and fatigue.

`step` and the compiled loop both call these kernels. Every random number is a hash of the seed and
of indices that do not depend on the actions, so agents are compared on common random numbers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Bits, Floats, Ints, splitmix64
from gorthaur_gym.envs.source_kernels import draw_reward

# Indices into `SessionState.counters`.
(
    ROUND,  # the count of completed rounds
    PREPARED_ROUNDS,
    ARRIVALS,  # including those that were skipped
    STEP,  # within the episode
    ROW,  # of the prepared round, or -1 if the run is complete
    EXHAUSTED_ROWS,
    WINDOW_ITEMS,  # the count of items that have entered the episode's fatigue window
    IS_TERMINATED,  # whether the last round made the user leave
    HAS_MASKED_ACTION,
) = range(COUNTER_COUNT := 9)
_IN_SLATE = 2  # the mask entry of an arm in an earlier slot, during `play_slate`
_ARRIVAL_STREAM = -1  # instead of a step index


class Phase(NamedTuple):
    """A `World` as read-only arrays."""

    active_rows: Ints
    row_cdf: Floats  # over `active_rows`, without the final 1
    reward_table: Any
    dense_masks: Bits  # one row for all, or one for each; no rows if `mask_starts` is used
    mask_starts: Ints  # a CSR mask table
    mask_arms: NDArray[np.int32]
    row_timestamps: Floats  # empty unless arms are released over time
    arm_timestamps: Floats
    is_exhausted: NDArray[np.bool_]  # by row: too few arms are left for a slate


class SessionState(NamedTuple):
    seed: int
    horizon: int
    allow_repeats: bool
    episode_length: int
    is_cascade: bool
    max_repeats: int
    examination_probabilities: Floats  # by slot
    categories: Bits  # [arm, category]; no columns without fatigue
    user_indices: Ints
    row_sequence: Ints  # empty if rows are sampled with replacement
    counters: Ints
    mask: Bits
    window: Ints  # a ring buffer of the episode's last items
    category_counts: Ints  # over the window
    last_slots: Ints  # by user: the last slot shown, plus 1
    rows: Ints  # by round
    # Without repeats, a linked list of each user's slots, which are numbered across the rounds.
    shown_arms: NDArray[np.int32]
    previous_slots: Ints  # the same user's previous slot, plus 1
    # The last step of a Gymnasium environment.
    slate: NDArray[np.int32]
    slot_rewards: Floats
    examined: NDArray[np.bool_]
    phase: Phase


@kernel
def prepare_round(session: SessionState) -> int:
    """Write the next round's mask, and return its row, or -1. A repeated call changes nothing."""
    counters = session.counters
    if counters[PREPARED_ROUNDS] <= counters[ROUND]:
        counters[PREPARED_ROUNDS] = counters[ROUND] + 1
        is_staying = 0 < counters[STEP] < session.episode_length and not counters[IS_TERMINATED]
        if counters[ROUND] >= session.horizon:
            counters[ROW] = -1
        elif not (is_staying and _write_mask(session, counters[ROW])):
            start_episode(session)
    return counters[ROW]


@kernel
def start_episode(session: SessionState) -> None:
    """Prepare the round of the next user who has enough arms left."""
    counters, phase = session.counters, session.phase
    counters[STEP] = counters[WINDOW_ITEMS] = 0
    for category in range(len(session.category_counts)):
        session.category_counts[category] = 0
    row = _sample_row(session)
    while row >= 0:
        if not phase.is_exhausted[row]:
            if _write_mask(session, row):
                break
            phase.is_exhausted[row] = True
            counters[EXHAUSTED_ROWS] += 1
        row = _sample_row(session)
    counters[ROW] = row


@kernel
def play_slate(
    session: SessionState, arms: NDArray[np.int32], rewards: Floats, examined: NDArray[np.bool_]
) -> float:
    """Complete the round: write `rewards` and `examined` for `arms`, and return the click count."""
    counters, table = session.counters, session.phase.reward_table
    round_index, row, step = counters[ROUND], counters[ROW], counters[STEP]
    click_count, user = 0.0, session.user_indices[row]
    counters[IS_TERMINATED] = counters[HAS_MASKED_ACTION] = 0
    for position in range(len(arms)):
        arm, probability = arms[position], session.examination_probabilities[position]
        is_examined = _sample_uniform(session, step, -1 - position) < probability
        examined[position] = is_examined and not (session.is_cascade and click_count > 0)
        rewards[position] = 0.0
        if session.mask[arm] != 1:  # masked or a duplicate, so the user is not shown it
            counters[HAS_MASKED_ACTION] = 1
            continue
        session.mask[arm] = _IN_SLATE
        if not session.allow_repeats:
            slot = round_index * len(arms) + position
            session.shown_arms[slot], session.previous_slots[slot] = arm, session.last_slots[user]
            session.last_slots[user] = slot + 1
        if examined[position]:
            rewards[position] = draw_reward(table, row, arm, _sample_uniform(session, step, arm))
            click_count += rewards[position]
            _update_fatigue(session, arm)
    for position in range(len(arms)):
        if session.mask[arms[position]] == _IN_SLATE:
            session.mask[arms[position]] = session.allow_repeats
    session.rows[round_index] = row
    counters[ROUND] += 1
    counters[STEP] += 1
    return click_count


@kernel
def play_stored_slate(session: SessionState) -> float:
    return play_slate(session, session.slate, session.slot_rewards, session.examined)


@kernel
def _sample_uniform(session: SessionState, step: int, index: int) -> float:
    bits = splitmix64(np.uint64(session.seed) + splitmix64(session.counters[ARRIVALS]))
    bits = splitmix64(splitmix64(bits + np.uint64(step)) + np.uint64(index))
    return (bits >> np.uint64(11)) / 2.0**53


@kernel
def _sample_row(session: SessionState) -> int:
    """Return the row of the next arrival, or -1 if nobody is left."""
    counters, phase = session.counters, session.phase
    counters[ARRIVALS] += 1
    if len(session.row_sequence):
        is_left = counters[ARRIVALS] <= len(session.row_sequence)
        return session.row_sequence[counters[ARRIVALS] - 1] if is_left else -1
    if counters[EXHAUSTED_ROWS] == len(phase.active_rows):
        return -1
    uniform, low, high = _sample_uniform(session, _ARRIVAL_STREAM, 0), 0, len(phase.row_cdf)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if phase.row_cdf[middle] <= uniform else (low, middle)
    return phase.active_rows[low]


@kernel
def _write_mask(session: SessionState, row: int) -> bool:
    """Write the arms that are available to `row`. Return whether they fill a slate."""
    phase, mask = session.phase, session.mask
    if len(phase.dense_masks):
        table_mask = phase.dense_masks[min(row, len(phase.dense_masks) - 1)]
        for arm in range(len(mask)):
            mask[arm] = table_mask[arm]
    else:
        for arm in range(len(mask)):
            mask[arm] = 0
        for entry in range(phase.mask_starts[row], phase.mask_starts[row + 1]):
            mask[phase.mask_arms[entry]] = 1
    for arm in range(len(phase.arm_timestamps)):
        mask[arm] &= phase.arm_timestamps[arm] <= phase.row_timestamps[row]
    slot = session.last_slots[session.user_indices[row]]
    while slot > 0:
        mask[session.shown_arms[slot - 1]] = 0
        slot = session.previous_slots[slot - 1]
    available_count = np.int32(0)  # a narrow sum fills the SIMD registers
    for arm in range(len(mask)):
        available_count = np.int32(available_count + mask[arm])
    return int(available_count) >= len(session.examination_probabilities)


@kernel
def _update_fatigue(session: SessionState, arm: int) -> None:
    counts, counters = session.category_counts, session.counters
    index = counters[WINDOW_ITEMS] % len(session.window)
    is_full = counters[WINDOW_ITEMS] >= len(session.window)
    for category in range(len(counts)):
        if session.categories[arm, category] and counts[category] > session.max_repeats:
            counters[IS_TERMINATED] = 1
        counts[category] += session.categories[arm, category]
        if is_full:
            counts[category] -= session.categories[session.window[index], category]
    session.window[index] = arm
    counters[WINDOW_ITEMS] += 1
