"""What the kernels of all sources of rounds share, and the kernels of a `Stream`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Bits, Floats, Ints
from gorthaur_gym.envs.reward_table import get_reward_probability

kernel(get_reward_probability)


class Arrival(NamedTuple):
    """The inputs of one round."""

    row: int  # of the dataset, or -1 if the run is complete
    action_mask: Bits  # empty if every arm is available
    extra_features: Ints  # follow the row's context in the observation
    starts_episode: bool
    was_terminated: bool  # whether the previous round made its user leave


class StreamState(NamedTuple):
    """A `Block` as read-only arrays."""

    start: int
    rows: Ints
    reward_uniforms: Floats
    masks: Bits  # a row for each round; no columns if every arm is available
    reward_table: Any


@kernel
def draw_reward(table: Any, row: int, arm: int, uniform: float) -> bool:
    values, row_starts, arms, noise = table.values, table.row_starts, table.arms, table.noise
    return uniform < get_reward_probability(values, row_starts, arms, noise, row, arm)


@kernel
def prepare_stream_round(stream: StreamState, round_index: int) -> Arrival:
    index = round_index - stream.start
    return Arrival(stream.rows[index], stream.masks[index], stream.rows[:0], False, False)


@kernel
def play_stream_slate(
    stream: StreamState,
    round_index: int,
    arms: NDArray[np.int32],
    rewards: Floats,
    examined: NDArray[np.bool_],
) -> None:
    index = round_index - stream.start
    uniform = stream.reward_uniforms[index]
    rewards[0] = draw_reward(stream.reward_table, stream.rows[index], arms[0], uniform)
    examined[0] = True
