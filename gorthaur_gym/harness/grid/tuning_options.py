"""The options of a benchmark that start with `tuning_`, and the seeds that tuning uses."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Annotated

from gorthaur_gym.core.fields import IntegerRange, validate_fields

FINALIST_COUNT = 3
_FIRST_SEED = 10**9  # all tuning seeds fit in 31 bits, which every library accepts
_MAX_RUNS_PER_TRIAL = 1000
# A larger `tuning_runs` replaces each of these.
_SELECTION_RUN_COUNT, _TEST_RUN_COUNTS = 3, (4, 10)


@dataclass(frozen=True)
class TuningOptions:
    """See `benchmark`. In each stage, trials share their seeds as common random numbers."""

    tuning_trials: Annotated[int, IntegerRange(0, 10_000)] = 0
    tuning_metric: str | None = None
    tuning_runs: Annotated[int, IntegerRange(1, _MAX_RUNS_PER_TRIAL)] = 1
    tuning_seed: Annotated[int, IntegerRange(0, 10**6)] = 0

    def __post_init__(self) -> None:
        validate_fields(self)

    @property
    def run_seeds(self) -> range:
        """The seeds of each trial of the search."""
        return self._list_seeds(_FIRST_SEED + self.tuning_seed * _MAX_RUNS_PER_TRIAL, 1)

    @property
    def selection_seeds(self) -> range:
        """The seeds on which one of the finalists is selected."""
        return self._list_seeds(self.run_seeds.stop, _SELECTION_RUN_COUNT)

    @property
    def test_seeds(self) -> list[range]:
        """The seeds of the early and of the final test of that finalist against the defaults."""
        return [self._list_seeds(self.selection_seeds.stop, count) for count in _TEST_RUN_COUNTS]

    @property
    def max_run_count(self) -> int:
        """The highest number of runs that tune one agent in one environment."""
        extra_count = FINALIST_COUNT * len(self.selection_seeds) + 2 * len(self.test_seeds[-1])
        return self.tuning_trials and self.tuning_trials * self.tuning_runs + extra_count

    def check_seeds(self, seeds: Collection[int]) -> None:
        """Raise `ValueError` if tuning uses one of the evaluation's `seeds`."""
        tuning_seeds = range(self.run_seeds.start, self.test_seeds[-1].stop)
        if shared_seeds := set(seeds).intersection(tuning_seeds):
            raise ValueError(
                f"tuning uses the seed {min(shared_seeds)}, so the evaluation cannot; "
                "change seeds or tuning_seed"
            )

    def _list_seeds(self, first_seed: int, min_count: int) -> range:
        return range(first_seed, first_seed + max(min_count, self.tuning_runs))


TUNING_OPTIONS = tuple(field.name for field in fields(TuningOptions))
