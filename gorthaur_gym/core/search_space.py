"""The values that tuning tries for each setting of an agent."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gorthaur_gym.core.validation import check_flag, check_number


@dataclass(frozen=True)
class Range:
    """An interval of numbers in a search space.

    Args:
        low: The lowest value.
        high: The highest value.
        log: Whether to sample on a logarithmic scale, which requires a positive `low`.
        integer: Whether to sample only integers.

    Raises:
        ValueError: `low` exceeds `high`, or is not positive with `log`.
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    integer: bool = False

    def __post_init__(self) -> None:
        check_flag("log", self.log)
        check_flag("integer", self.integer)
        check_number("low", self.low, 0 if self.log else -float("inf"), above=self.log)
        check_number("high", self.high, self.low)


# Maps the name of a setting to a range or a list of choices.
type SearchSpace = Mapping[str, Range | Sequence[Any]]
