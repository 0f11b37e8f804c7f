"""The interface between the harness and a source of rounds."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from gorthaur_gym.core.events import Events
from gorthaur_gym.envs.scenario import Scenario
from gorthaur_gym.envs.world import World


class SourceKernels(NamedTuple):
    """What the compiled loop calls in each round. The first argument is `CompiledBlock.state`.

    Attributes:
        prepare_round: Takes the round index, and returns its `source_kernels.Arrival`.
        play_slate: Takes the round index and the slate, and writes two arrays like the slate: the
            rewards, and whether each slot was examined.
    """

    prepare_round: Callable[..., Any]
    play_slate: Callable[..., Any]


class CompiledBlock(NamedTuple):
    """The rounds from `start` to `stop`, all in one phase, for one call of the compiled loop."""

    world: World
    start: int
    stop: int
    state: Any


class RoundSource(Protocol):
    """The rounds of one run."""

    scenario: Scenario

    def get_kernels(self) -> SourceKernels: ...

    def get_events(self, round_index: int) -> Events | None:
        """Return the events between the previous round and this one, if the source has events."""

    def iterate_compiled_blocks(self) -> Iterator[CompiledBlock]:
        """Yield blocks from the first round on. The caller plays each before it takes the next."""

    def iterate_played_rows(
        self, round_count: int, block_size: int
    ) -> Iterator[tuple[World, int, NDArray[Any]]]:
        """After the run, yield each block's world, first round and dataset rows."""
