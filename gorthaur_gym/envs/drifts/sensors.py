"""Missing context features."""

from dataclasses import dataclass

import numpy as np

from gorthaur_gym.envs.drifts.selection import Selection, build_selection_mask, normalize_selection
from gorthaur_gym.envs.drifts.timing import IntervalDrift
from gorthaur_gym.envs.world import World


@dataclass(frozen=True)
class SensorLoss(IntervalDrift):
    """Set `features` to 0 from `at`, and up to `until` if given. Rewards do not change.

    Args:
        features: The indices or names of the missing features; `age` selects all `age=...`.
            Default: all.
    """

    at: float = 0.2
    features: Selection | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features is not None:
            vars(self)["features"] = normalize_selection("features", self.features)

    def apply(self, world: World, time: float) -> World:
        # Resolved even when inactive, so that an unknown name raises in `gym.make`.
        names = world.dataset.feature_names
        is_missing = self.features is None or build_selection_mask("feature", self.features, names)
        if not self.is_active(time):
            return world
        return world.but(contexts=np.where(is_missing, np.int8(0), world.contexts))
