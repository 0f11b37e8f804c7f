"""The Gymnasium environment that implements every id."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.default_methods import has_default_methods, mark_default_method
from gorthaur_gym.core.user_ids import UserId
from gorthaur_gym.core.validation import as_arm, check_choice
from gorthaur_gym.core.warm_start import WarmStartData
from gorthaur_gym.core.wrappers import is_passive, iterate_wrappers
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.drifts.registry import DriftSpec, make_drifts
from gorthaur_gym.envs.protocol import Fatigue, Protocol
from gorthaur_gym.envs.rendering import RENDER_MODES, render_snapshot
from gorthaur_gym.envs.scenario import MAX_HORIZON, Scenario
from gorthaur_gym.envs.snapshot import Snapshot, make_single_slate
from gorthaur_gym.envs.source import RoundSource
from gorthaur_gym.envs.stream import Block, Stream, normalize_seed, sample_stream_seed

if TYPE_CHECKING:
    from gorthaur_gym.envs.session_stepper import SessionStepper

Context = NDArray[Any]
RESET_NEEDED_MESSAGE = "no episode is in progress; call reset()"
_DEFAULT_HORIZON = 50_000
_RESET_OPTIONS = ("horizon", "excluded_rows", "evaluation_rows")
_EPISODE_ATTRIBUTES = ("_stream", "_contexts", "_masks", "_mask_table", "_user_ids")


class TableEnv(gym.Env[Context, Any]):
    """A contextual bandit: each step samples a dataset row, and the reward is 0 or 1.

    An episode is one run, or with `episode_length` one user's stay. The rows and the counterfactual
    rewards depend only on the seed, so agents are compared on common random numbers.

    Args:
        dataset: The contexts and the reward probabilities.
        horizon: The number of rounds of a run, at most 500 million. Default: 50,000, or all visits.
        reward_noise: The probability that a reward is flipped.
        drifts: The changes over the run: `Drift` objects, or their names with settings.
        render_mode: "ansi", "rgb_array", "human" or None.
        arrival_order: "sample" draws rows with replacement. "shuffle" and "time" present each row
            at most once, in a random order or by timestamp. "visits" replays `dataset.events`.
        expose_user_id: Whether `info["user_id"]` has the id of each row's user. Default: only
            with visits.
        **protocol_options: The settings of `gorthaur_gym.envs.protocol.Protocol`, such as
            `slate_size`.

    Raises:
        ValueError: If an option is invalid or does not fit the dataset.
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": 4}  # noqa: RUF012

    # Replaces `scenario` during `gg.run`. Unlike reset options, a wrapper cannot drop it.
    scenario_override: Scenario | None = None

    # The current block, unpacked to minimize the cost of `step`.
    _block_offset: int
    _contexts: Context
    _masks: NDArray[np.int8] | None
    _reward_uniforms: list[float]
    _rows: list[int]
    _user_ids: list[UserId] | None  # by dataset row
    _has_round_info: bool
    _get_probability: Callable[[int, int], float]
    # The caller may modify the returned rows of `_masks`, so `step` checks this table instead.
    _mask_table: Any
    _mask_rows: Sequence[int]

    def __init__(
        self,
        dataset: Dataset | None = None,
        horizon: int | None = None,
        reward_noise: float = 0.0,
        drifts: DriftSpec | Iterable[DriftSpec] = (),
        render_mode: str | None = None,
        *,
        arrival_order: str = "sample",
        expose_user_id: bool | None = None,
        **protocol_options: object,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ValueError('Table-v0 requires a Dataset: gym.make("Table-v0", dataset=...)')
        if render_mode is not None:
            check_choice("render mode", render_mode, self.metadata["render_modes"])
        has_visits = arrival_order == "visits"
        self.scenario = Scenario(
            dataset,
            (MAX_HORIZON if has_visits else _DEFAULT_HORIZON) if horizon is None else horizon,
            make_drifts(drifts),
            reward_noise,
            expose_user_id=has_visits if expose_user_id is None else expose_user_id,
            arrival_order=arrival_order,
            protocol=Protocol(**protocol_options),  # type: ignore[arg-type]
        )
        self.scenario.validate_drifts()
        self.dataset = dataset
        self.horizon = self.scenario.horizon
        self.arm_features = dataset.arm_features
        self.arm_categories = dataset.arm_categories
        self.ontology = dataset.ontology
        self.render_mode = render_mode
        protocol = self.scenario.protocol
        self.slate_size, self.episode_length = protocol.slate_size, protocol.episode_length
        self.observation_space = _make_observation_space(dataset, protocol.fatigue)
        self.action_space = (
            gym.spaces.MultiDiscrete([dataset.n_arms] * self.slate_size)
            if self.slate_size > 1
            else gym.spaces.Discrete(dataset.n_arms)
        )
        self._arm_count = dataset.n_arms
        # `step` validates actions below this bound inline; 0 sends all to the slow path.
        self._action_bound = 0 if self.scenario.is_interactive else dataset.n_arms
        self._stepper: SessionStepper | None = None
        self._block: Block | None = None
        self._is_running = False

    @property
    def primary_metric(self) -> str:
        """The metric that tuning and rankings use by default."""
        return self.scenario.protocol.primary_metric

    @cached_property
    def warm_start_data(self) -> WarmStartData | None:
        """The rewards that agents receive in advance, or None without a warm start."""
        return self.scenario.build_warm_start_data()

    @property
    def source(self) -> RoundSource | None:
        """The source of the current run's rounds, or None before the first `reset`. @private"""
        return self._stepper.session if self._stepper else vars(self).get("_stream")

    @property
    def is_run_complete(self) -> bool:
        """Whether the last `step` ended the run."""
        return self._stepper.is_run_complete if self._stepper else not self._is_running

    @mark_default_method
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Context, dict[str, Any]]:
        """Start a run, or with `episode_length` and no `seed`, the next user's episode.

        Args:
            seed: Determines the arrivals and the draws behind the rewards.
            options: May override the run's `horizon`.

        Returns:
            The first context, and an `info` with any `action_mask`, `user_id` and `events`.
        """
        changes = {key: value for key, value in (options or {}).items() if key in _RESET_OPTIONS}
        scenario = self.scenario_override or self.scenario
        if changes:
            scenario = replace(scenario, **changes)
        super().reset(seed=normalize_seed(seed))
        if scenario.is_interactive:
            return self._reset_session(scenario, is_new_run=seed is not None or bool(changes))
        self._stream = Stream(scenario, sample_stream_seed(self.np_random))
        self._user_ids = scenario.dataset.user_ids if scenario.expose_user_id else None
        self._load_block(next(self._stream))
        self._is_running = True
        self._last_action: int | None = None
        self._last_reward = 0.0
        info: dict[str, Any] = {} if self._masks is None else {"action_mask": self.action_masks()}
        if self._user_ids is not None:
            info["user_id"] = self._user_ids[self._rows[0]]
        if self.render_mode == "human":
            self.render()
        return self._contexts[0], info

    @mark_default_method
    def step(self, action: ArrayLike) -> tuple[Context, float, bool, bool, dict[str, Any]]:
        """Show an arm or a slate to the current user. A masked arm has reward 0.

        Args:
            action: An arm index, or `slate_size` of them.

        Returns:
            The next context, the click count, `terminated`, `truncated` and `info`.

        Raises:
            ValueError: If `action` is not in the action space.
            gymnasium.error.ResetNeeded: If no episode is in progress.
        """
        if type(action) is not int or not 0 <= action < self._action_bound:
            if not self._action_bound:
                return self._step_session(action)
            action = as_arm(action, self._arm_count)
        if not self._is_running:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)
        index = self._block_offset
        probability = self._get_probability(self._rows[index], action)
        reward = 1.0 if self._reward_uniforms[index] < probability else 0.0
        info: dict[str, Any] = {}
        if self._masks is not None:
            is_masked = not self._mask_table.item(self._mask_rows[index], action)
            info["masked_action"] = is_masked
            if is_masked:
                reward = 0.0
        self._last_action = action
        self._last_reward = reward

        self._block_offset = index = index + 1
        if index == self._block_size:
            self._is_running = False  # remains False if building the next phase raises
            block = next(self._stream, None)
            self._is_running = block is not None
            self._load_block(block or self._stream.sample_block(1))
            index = 0
        if self._has_round_info:
            if self._masks is not None:
                info["action_mask"] = self._masks[index]
            if self._user_ids is not None:
                info["user_id"] = self._user_ids[self._rows[index]]
        if self.render_mode is not None and self.render_mode == "human":  # `is` is faster
            self.render()
        return self._contexts[index], reward, False, not self._is_running, info

    def action_masks(self) -> NDArray[np.int8]:
        """Return the current round's action mask, in the form that sb3-contrib requires.

        Returns:
            1 for each available arm. With slates, these entries repeat for each slot.

        Raises:
            gymnasium.error.ResetNeeded: Before the first `reset`.
        """
        if not self._action_bound:
            return np.tile(self._get_stepper().mask, self.slate_size)
        self._get_block()
        if self._masks is None:
            return np.ones(self._arm_count, np.int8)
        return self._mask_table[self._mask_rows[self._block_offset]].copy()

    def render(self) -> Any:
        """Render the current round and the last step.

        Returns:
            Text for "ansi" and an image for "rgb_array". "human" prints the text.
        """
        if self.render_mode is None:
            return None
        return render_snapshot(self.get_snapshot(), self.render_mode)

    def get_snapshot(self) -> Snapshot:
        """Return the current round and the last step. @private"""
        if self._stepper is not None:
            return self._stepper.get_snapshot()
        block, index = self._get_block(), self._block_offset
        return Snapshot(
            block.world,
            block.start + index,
            self._stream.scenario.round_count,
            self._rows[index],
            make_single_slate(self._last_action, self._last_reward),
        )

    def discard_episode(self) -> None:
        """Drop the current episode, which references rows of the dataset. @private"""
        for name in _EPISODE_ATTRIBUTES:
            vars(self).pop(name, None)
        self._stepper, self._block, self._is_running = None, None, False

    def _reset_session(
        self, scenario: Scenario, is_new_run: bool
    ) -> tuple[Context, dict[str, Any]]:
        from gorthaur_gym.envs.session_stepper import SessionStepper  # loads Numba

        result = None if is_new_run or self._stepper is None else self._stepper.start_next_episode()
        if result is None:
            self._stepper = SessionStepper(scenario, sample_stream_seed(self.np_random))
            result = self._stepper.observe()
        if self.render_mode == "human":
            self.render()
        return result

    def _step_session(self, action: Any) -> tuple[Context, float, bool, bool, dict[str, Any]]:
        if self._stepper is None or not self._stepper.is_running:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)
        result = self._stepper.step(action)
        if self.render_mode == "human":
            self.render()
        return result

    def _get_stepper(self) -> SessionStepper:
        if self._stepper is None:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)
        return self._stepper

    def _get_block(self) -> Block:
        if self._block is None:
            raise gym.error.ResetNeeded(RESET_NEEDED_MESSAGE)
        return self._block

    def _load_block(self, block: Block) -> None:
        self._block, self._block_size, self._block_offset = block, len(block.rows), 0
        self._contexts, self._masks = block.get_contexts(), block.get_masks()
        self._reward_uniforms, self._rows = block.reward_uniforms.tolist(), block.rows.tolist()
        self._get_probability = block.world.reward_table.make_lookup()
        self._has_round_info = self._masks is not None or self._user_ids is not None
        if self._masks is not None and not isinstance(block.world.offered, np.ndarray):
            self._mask_table, self._mask_rows = self._masks.copy(), range(self._block_size)
        else:
            self._mask_table, self._mask_rows = block.world.offered, self._rows

    def __getstate__(self) -> dict[str, Any]:
        # Memoryviews cannot be pickled, and the override belongs to a run on this object.
        state = vars(self) | {"_get_probability": None}
        state.pop("scenario_override", None)
        state.pop("warm_start_data", None)  # a cache
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._block is not None:
            self._get_probability = self._block.world.reward_table.make_lookup()


def _make_observation_space(dataset: Dataset, fatigue: Fatigue | None) -> gym.Space[Context]:
    if dataset.context_type == "binary" and not fatigue:
        return gym.spaces.MultiBinary(dataset.n_features)
    # A drift may leave the range of the data, and Gymnasium's checker warns of infinite bounds.
    limit = np.finfo(np.float32).max
    size = dataset.n_features + (dataset.arm_categories.shape[1] if fatigue else 0)
    return gym.spaces.Box(-limit, limit, (size,), np.float32)


def is_unmodified_table(env: gym.Env[Any, Any]) -> bool:
    """Return whether `env` is a TableEnv with default `reset` and `step` and passive wrappers."""
    table = env.unwrapped
    return (
        isinstance(table, TableEnv)
        and has_default_methods(table, "reset", "step")
        and all(map(is_passive, iterate_wrappers(env)))
    )
