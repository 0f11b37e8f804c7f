"""A time series of any length, downsampled to bounded memory."""

from typing import NamedTuple

import numpy as np

from gorthaur_agents.core.state import Bounded, Parameters
from gorthaur_gym.compiled import kernel
from gorthaur_gym.compiled.round import Floats, Ints

_BIN_COUNT = 256


class History(NamedTuple):
    """Sums over bins of 2**`log_width` values. When all are full, they merge in pairs."""

    sums: Floats
    length: Ints
    log_width: Ints

    @classmethod
    def create(cls) -> History:
        return cls(np.zeros(_BIN_COUNT), np.zeros(1, np.int64), np.zeros(1, np.int64))

    def compute_means(self) -> tuple[Ints, Floats]:
        """Return the end index and the mean of each bin."""
        starts = np.arange(0, self.length[0], 1 << self.log_width[0])
        ends = np.minimum(starts + (1 << self.log_width[0]), self.length[0])
        return ends, self.sums[: len(ends)] / (ends - starts)

    def get_parameters(self) -> Parameters:
        length = Bounded(self.length, 0, _BIN_COUNT << self.log_width[0])
        return {"sums": self.sums, "log_width": Bounded(self.log_width, 0, 45), "length": length}


@kernel
def append_value(history: History, value: float) -> None:
    sums = history.sums
    if history.length[0] >> history.log_width[0] == len(sums):
        history.log_width[0] += 1
        for pair in range(len(sums)):
            sums[pair] = sums[2 * pair] + sums[2 * pair + 1] if 2 * pair < len(sums) else 0.0
    sums[history.length[0] >> history.log_width[0]] += value
    history.length[0] += 1
