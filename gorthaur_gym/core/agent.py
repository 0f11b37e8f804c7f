"""The agent protocol, and the `Problem` that an agent is reset with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.validation import (
    CONTEXT_DTYPES,
    as_binary,
    as_real,
    check_choice,
    check_count,
)
from gorthaur_gym.core.warm_start import WarmStartData
from gorthaur_gym.core.wrappers import get_step_limit, limit_horizon

if TYPE_CHECKING:
    from gorthaur_gym.encoding.encoder import Encoder
    from gorthaur_gym.situations.ontology import Ontology


@dataclass(frozen=True)
class Problem:
    """The information that an agent receives before the first round.

    The names and the encoder are stored in a saved agent, so that an application or a log can be
    matched to its arms and features. An arm without a name has an empty one.

    Args:
        n_features: The length of a context.
        n_arms: The number of arms.
        context_type: "binary" for contexts of 0 and 1, or "real" for finite `float32` values.
        arm_features: A real matrix with a row for each arm, or None.
        arm_categories: A binary matrix with a row for each arm, or None.
        horizon: The number of rounds, if it is known. Each has `slate_size` decisions.
        episode_length: The maximum number of consecutive rounds of a user, if users stay.
        warm_start_data: The rewards of users who never arrive, or None.
        slate_size: The number of distinct arms in each round.
        arm_names: The name of each arm; empty if they have none.
        feature_names: The name of each feature; empty if they have none.
        encoder: The `Encoder` that turns a user's row into a context, or None.
        ontology: The `Ontology` of the situations that the features describe, or None.

    Raises:
        ValueError: If a count is not a positive integer, or a matrix lacks a row for each arm.
    """

    n_features: int
    n_arms: int
    horizon: int | None = None
    arm_features: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    ontology: "Ontology | None" = field(default=None, compare=False, repr=False)
    arm_names: Sequence[str] = field(default=(), compare=False, repr=False)
    feature_names: Sequence[str] = field(default=(), compare=False, repr=False)
    encoder: "Encoder | None" = field(default=None, compare=False, repr=False)
    context_type: str = "binary"
    arm_categories: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    slate_size: int = 1
    episode_length: int | None = None
    warm_start_data: WarmStartData | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("n_features", "n_arms", "slate_size", "horizon", "episode_length"):
            if name in ("horizon", "episode_length") and getattr(self, name) is None:
                continue
            check_count(name, getattr(self, name))
            vars(self)[name] = int(getattr(self, name))  # a NumPy integer can overflow
        check_choice("context_type", self.context_type, CONTEXT_DTYPES)
        for name, values in (
            ("arm_features", self.arm_features),
            ("arm_categories", self.arm_categories),
        ):
            if values is not None:
                vars(self)[name] = as_arm_matrix(name, values, self.n_arms)

    @property
    def decision_count(self) -> int | None:
        """The number of decisions until the horizon, if that is known."""
        return self.horizon and self.horizon * self.slate_size

    @classmethod
    def of(cls, env: gym.Env[Any, Any]) -> Self:
        """Describe an environment.

        Args:
            env: A Gymnasium environment with vector observations and discrete actions.

        Returns:
            Its problem, with the spaces of its outermost wrapper.

        Raises:
            ValueError: If `env` has other spaces.
        """
        contexts, arms = env.observation_space, env.action_space
        same_arms = arms == env.unwrapped.action_space
        slate_size = (_get_protocol_option(env, "slate_size") or 1) if same_arms else 1
        if slate_size > 1:
            arms = arms[0]  # type: ignore[index]
        if not isinstance(arms, gym.spaces.Discrete) or arms.start != 0:
            raise ValueError(f"the action space must be Discrete and start at 0, not {arms}")
        if contexts.shape is None or len(contexts.shape) != 1:
            raise ValueError(f"the observations must be vectors, not {contexts}")
        base_env = env.unwrapped
        same_contexts = contexts.shape == base_env.observation_space.shape  # for any dtype
        dataset = getattr(base_env, "dataset", None)
        episode_length = _get_protocol_option(env, "episode_length")
        # Under fatigue, the observations have more entries than the dataset has features.
        same_features = same_contexts and contexts.shape == (
            getattr(dataset, "n_features", contexts.shape[0]),
        )
        return cls(
            n_features=int(contexts.shape[0]),
            n_arms=int(arms.n),
            horizon=_get_horizon(env),
            arm_features=getattr(base_env, "arm_features", None) if same_arms else None,
            arm_categories=getattr(base_env, "arm_categories", None) if same_arms else None,
            context_type=_infer_context_type(base_env, contexts),
            ontology=getattr(base_env, "ontology", None) if same_features else None,
            arm_names=getattr(dataset, "arm_names", ()) if same_arms else (),
            feature_names=getattr(dataset, "feature_names", ()) if same_features else (),
            encoder=getattr(dataset, "encoder", None) if same_features else None,
            slate_size=slate_size,
            episode_length=episode_length and limit_horizon(episode_length, get_step_limit(env)),
            warm_start_data=getattr(base_env, "warm_start_data", None)
            if same_arms and same_contexts
            else None,
        )


def as_arm_matrix(name: str, values: Any, arm_count: int) -> NDArray[Any]:
    """Return `arm_features` or `arm_categories` as a dense, validated matrix."""
    matrix = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if matrix.ndim != 2 or len(matrix) != arm_count:
        raise ValueError(
            f"{name} must have a row for each of the {arm_count} arms, not the shape {matrix.shape}"
        )
    if name == "arm_categories":
        return as_binary(name, matrix)
    as_real(name, matrix)
    return matrix.astype(float)


def _infer_context_type(base_env: Any, space: gym.Space[Any]) -> str:
    """Return "real" for a Box, unless it only changes the dtype of binary contexts."""
    if not isinstance(space, gym.spaces.Box):
        return "binary"
    is_unit_box = (space.low == 0).all() and (space.high == 1).all()
    is_binary_source = isinstance(base_env.observation_space, gym.spaces.MultiBinary)
    is_integer = np.dtype(space.dtype).kind in "biu"
    return "binary" if is_unit_box and (is_binary_source or is_integer) else "real"


@runtime_checkable
class Agent(Protocol):
    """Any object with these three methods can be run, benchmarked and used in a portfolio."""

    def reset(self, problem: Problem, seed: int | None = None) -> None:
        """Allocate the state for `problem`, and discard all training since construction.

        Args:
            problem: The sizes and the side information.
            seed: Determines all random draws; None takes them from the operating system.
        """

    def act(self, context: ArrayLike, mask: ArrayLike | None = None) -> int:
        """Choose an arm.

        Args:
            context: The user's feature vector.
            mask: 1 for each available arm, or None if all are available.

        Returns:
            The index of an available arm.
        """

    def observe(self, context: ArrayLike, action: int, reward: float) -> None:
        """Learn from a reward. It may arrive without an `act`, late, or never.

        Args:
            context: The context in which the arm was shown.
            action: The arm.
            reward: A number from 0 to 1.
        """


def check_is_agent(agent: Any) -> None:
    if isinstance(agent, type):
        raise TypeError(f"{agent.__name__} is a class; pass an instance, {agent.__name__}()")
    missing = [
        name for name in ("reset", "act", "observe") if not callable(getattr(agent, name, 0))
    ]
    if missing:
        raise TypeError(f"{type(agent).__name__} is not an agent: it lacks {', '.join(missing)}")


def resolve_horizon(env: gym.Env[Any, Any], horizon: int | None = None) -> int:
    """Return the round count of a run: `horizon` or that of `env`, within any TimeLimit."""
    round_count = limit_horizon(horizon, _get_round_limit(env)) if horizon else _get_horizon(env)
    if not round_count:
        raise ValueError("this environment has no horizon; pass horizon=")
    return int(round_count)


def _get_horizon(env: gym.Env[Any, Any]) -> int | None:
    return limit_horizon(getattr(env.unwrapped, "horizon", None), _get_round_limit(env))


def _get_round_limit(env: gym.Env[Any, Any]) -> int | None:
    """Return the limit of a TimeLimit wrapper, unless it applies to each user's episode."""
    return None if _get_protocol_option(env, "episode_length") else get_step_limit(env)


def _get_protocol_option(env: gym.Env[Any, Any], name: str) -> int | None:
    """Return an option of a table environment. A third party's attribute may mean another thing."""
    protocol = getattr(getattr(env.unwrapped, "scenario", None), "protocol", None)
    return getattr(protocol, name, None)


def check_compatibility(agent: Agent, problem: Problem) -> None:
    """Raise ValueError if `agent` was last reset for a problem that does not match `problem`."""
    if isinstance(training_problem := getattr(agent, "problem", None), Problem):
        check_problems_match(training_problem, problem, get_label(agent))


def check_problems_match(training_problem: Problem, problem: Problem, agent_label: str) -> None:
    """Raise ValueError if the shapes, the names that both have, or the encoders differ."""
    if (training_problem.n_features, training_problem.n_arms) != (
        problem.n_features,
        problem.n_arms,
    ):
        raise ValueError(
            f"{agent_label} knows {training_problem.n_features} features and "
            f"{training_problem.n_arms} arms, but this problem has {problem.n_features} and "
            f"{problem.n_arms}"
        )
    if (training_problem.context_type, problem.context_type) == ("binary", "real"):
        raise ValueError(f"{agent_label} was trained on binary contexts, but these are real-valued")
    hint = "convert the data with gorthaur_gym.datasets.alignment.align_dataset"
    for axis in ("arm", "feature"):
        expected_names = _index_explicit_names(axis, training_problem)
        expected_indices = {name: index for index, name in expected_names.items()}
        for index, name in _index_explicit_names(axis, problem).items():
            if expected_names.get(index) == name:
                continue
            if name in expected_indices:
                raise ValueError(
                    f"{agent_label} knows {name!r} as {axis} {expected_indices[name]}, but in "
                    f"this problem it is {axis} {index}; {hint}"
                )
            if index in expected_names:
                raise ValueError(
                    f"{agent_label} knows {axis} {index} as {expected_names[index]!r}, but in "
                    f"this problem it is {name!r}; {hint}"
                )
    encoders = training_problem.encoder, problem.encoder
    if None not in encoders and encoders[0] != encoders[1]:
        raise ValueError(f"{agent_label} was trained with another encoder; {hint}")


def _index_explicit_names(axis: str, problem: Problem) -> dict[int, str]:
    """Return the names by index, without empty ones and defaults such as `arm 0`."""
    names = enumerate(getattr(problem, f"{axis}_names"))
    return {index: name for index, name in names if name not in ("", f"{axis} {index}")}


def get_label(agent: Agent) -> str:
    """Return the label of `agent` in tables: its `name`, or else the name of its class."""
    name = getattr(agent, "name", None)
    return name if isinstance(name, str) else type(agent).__name__


def spawn_seeds(seed: int | None, count: int) -> list[int]:
    """Return independent seeds for an agent's members."""
    return np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(count).tolist()
