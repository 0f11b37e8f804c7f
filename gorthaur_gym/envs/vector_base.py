"""The spaces, seeding, validation and rendering that both vector environments share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.seeding import np_random
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.validation import check_count, check_size
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.rendering import render_snapshot
from gorthaur_gym.envs.snapshot import Snapshot
from gorthaur_gym.envs.stream import normalize_seed
from gorthaur_gym.envs.table import TableEnv

MAX_ENVS = 100_000
StepResult = tuple[NDArray[Any], NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], Any]


class BaseVectorEnv(gym.vector.VectorEnv, ABC):
    """The result of `gym.make_vec`. For equal seeds, its output equals that of `SyncVectorEnv`."""

    metadata = TableEnv.metadata | {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **options: Any) -> None:
        check_count("num_envs", num_envs, 1, MAX_ENVS)
        num_envs = int(num_envs)
        self._frame_mode = render_mode and render_mode.removesuffix("_list")
        single_env = TableEnv(render_mode=self._frame_mode, **options)
        self.scenario = single_env.scenario
        self.dataset, self.horizon = single_env.dataset, single_env.horizon
        byte_count = num_envs * (self.dataset.contexts[0].nbytes + self.dataset.n_arms)
        check_size(f"one step of {num_envs:,} sub-environments", byte_count)
        if self.scenario.arrival_rows is not None:
            description = f"arrival_order={self.scenario.arrival_order!r} with {num_envs=:,}"
            check_size(description, 16 * num_envs * self.horizon)
        self._user_ids = (
            _build_user_id_array(self.scenario.arrival_dataset)
            if self.scenario.expose_user_id
            else None
        )
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space = single_env.observation_space
        self.single_action_space = single_env.action_space
        self.observation_space = batch_space(single_env.observation_space, num_envs)
        self.action_space = batch_space(single_env.action_space, num_envs)
        self._arm_count = self.dataset.n_arms
        self._action_shape = self.action_space.shape
        self._all_false, self._all_true = np.zeros(num_envs, bool), np.ones(num_envs, bool)
        self._generators_and_seeds: list[tuple[np.random.Generator, int]] = []
        self._frames: list[list[Any]] = [[] for _ in range(num_envs)]  # in a `_list` mode

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """The generator of each sub-environment, as in `SyncVectorEnv`."""
        return tuple(generator for generator, _ in self._seed_envs(None))

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """The seed of each sub-environment, as in `SyncVectorEnv`."""
        return tuple(seed for _, seed in self._seed_envs(None))

    def render(self) -> Any:
        """Return each sub-environment's frame, or in a `_list` mode all since the last call."""
        if self.render_mode == self._frame_mode:
            return self._render_envs()
        frames, self._frames = self._frames, [[] for _ in self._frames]
        return tuple(frames)

    @abstractmethod
    def _get_snapshots(self) -> Iterable[Snapshot]: ...

    def _record_frames(self, is_reset: NDArray[np.bool_]) -> None:
        if self.render_mode == "human":
            self._render_envs()
        elif self.render_mode != self._frame_mode:
            for index, frame in enumerate(self._render_envs()):
                if is_reset[index]:
                    self._frames[index].clear()
                self._frames[index].append(frame)

    def _render_envs(self) -> Any:
        if self._frame_mode is None:
            return None
        return tuple(render_snapshot(each, self._frame_mode) for each in self._get_snapshots())

    def _seed_envs(self, seed: Any) -> list[tuple[np.random.Generator, int]]:
        """Return each sub-environment's generator and seed. A seed of None keeps the previous."""
        if seed is None:
            seed = [None] * self.num_envs
        elif np.ndim(seed) == 0:
            seed = [normalize_seed(seed) + index for index in range(self.num_envs)]
        elif len(seed) != self.num_envs:
            raise ValueError(f"seed must have num_envs={self.num_envs} entries, not {len(seed)}")
        self._generators_and_seeds = [
            previous if previous and env_seed is None else np_random(normalize_seed(env_seed))
            for env_seed, previous in zip_longest(seed, self._generators_and_seeds)
        ]
        return self._generators_and_seeds

    def _validate_actions(self, actions: ArrayLike) -> NDArray[np.int64]:
        arms = np.asarray(actions)
        if arms.shape == self._action_shape and arms.dtype.kind in "iu":
            arms = arms.astype(np.int64, copy=False)
            unsigned = arms.view(np.uint64)  # a negative action wraps to a large value
            if unsigned.item(unsigned.argmax()) < self._arm_count:
                return arms
        count = "×".join(map(str, self._action_shape or ()))
        raise ValueError(
            f"actions must be {count} integers from 0 to {self._arm_count - 1}, not {actions!r}"
        )


def check_reset_options(options: dict[str, Any] | None) -> None:
    if options:
        raise ValueError(
            f"the native vector environment accepts no reset options ({', '.join(options)}); "
            'pass vectorization_mode="sync" to gym.make_vec'
        )


def _build_user_id_array(dataset: Dataset) -> NDArray[Any]:
    """Return each row's user id in the dtype of `SyncVectorEnv`: `int64`, or else `object`."""
    is_int64 = all(type(user) is int and abs(user) < 2**63 for user in dataset.user_ids)
    return np.array(dataset.user_ids, np.int64 if is_int64 else object)
