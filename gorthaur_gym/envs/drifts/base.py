"""The base classes of drifts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from gorthaur_gym.core.fields import validate_fields
from gorthaur_gym.envs.world import World


class Drift(ABC):
    """A time-dependent transformation of the environment state, `World`.

    Times are fractions of the horizon, so drifts scale with the length of the run. The state is
    constant between change points, which lets the harness compute regret exactly.
    """

    @abstractmethod
    def changes(self) -> Sequence[float]:
        """List the change points.

        Returns:
            The times at which the result of `apply` changes.
        """

    @abstractmethod
    def apply(self, world: World, time: float) -> World:
        """Apply the drift. The result must be deterministic.

        Args:
            world: The state after the earlier drifts.
            time: The start of a phase, as a fraction of the horizon.

        Returns:
            The state at `time`, usually from `world.but(...)`.
        """

    def marks(self) -> Sequence[float]:
        """List the change points that reports show.

        Returns:
            By default those of `changes`. A gradual drift omits the intermediate ones.
        """
        return self.changes()


class ValidatedDrift(Drift):
    """A base for dataclasses whose annotations hold the constraints of `core.fields`."""

    def __post_init__(self) -> None:
        validate_fields(self)
