"""Creating and cloning Stable-Baselines3 models without changing global state."""

import copy
import hashlib
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.random import Generator
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from gorthaur_agents.adapters.sampling import sample_seed
from gorthaur_agents.adapters.sb3.algorithms import find_base_algorithm, get_parameter_names
from gorthaur_agents.adapters.sb3.defaults import BANDIT_SETTINGS
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.validation import CONTEXT_DTYPES, check_size

_MODEL_DEFAULTS = {"policy": "MlpPolicy", "device": "cpu"}
# Agents in different threads share the global generators.
_GLOBAL_STATE_LOCK = threading.RLock()


@contextmanager
def isolate_global_state(rng: Generator) -> Iterator[None]:
    """Seed the global generators that the library draws from, and restore them on exit.

    One thread is faster on networks this small, and makes floating-point sums reproducible.
    """
    with _GLOBAL_STATE_LOCK, torch.enable_grad():
        numpy_state, torch_state = np.random.get_state(legacy=False), torch.get_rng_state()  # noqa: NPY002
        thread_count, seed = torch.get_num_threads(), sample_seed(rng)
        try:
            np.random.seed(seed)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
            torch.set_num_threads(1)
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            torch.set_rng_state(torch_state)
            torch.set_num_threads(thread_count)


class StubEnv(gym.Env[Any, Any]):
    """A stub environment that provides only the spaces, for the model's constructor."""

    def __init__(self, problem: Problem) -> None:
        self.observation_space = (
            gym.spaces.MultiBinary(problem.n_features)
            if problem.context_type == "binary"
            else gym.spaces.Box(-np.inf, np.inf, (problem.n_features,))
        )
        self.action_space = gym.spaces.Discrete(problem.n_arms)


def create_model(algorithm: Any, problem: Problem, settings: dict[str, Any]) -> Any:
    names = get_parameter_names(algorithm)
    arguments: dict[str, Any] = {
        key: value for key, value in _MODEL_DEFAULTS.items() if key in names
    }
    arguments |= copy.deepcopy(settings)  # the library writes into `policy_kwargs`
    if "net_arch" in arguments:
        layers = {"net_arch": arguments.pop("net_arch")}
        arguments["policy_kwargs"] = (arguments.get("policy_kwargs") or {}) | layers
    context_size = problem.n_features * CONTEXT_DTYPES[problem.context_type].itemsize
    check_size("the replay buffer", arguments.get("buffer_size", 0) * (2 * context_size + 20))
    return _detach_environment(algorithm(env=StubEnv(problem), **arguments))


def clone_model(model: Any, changes: dict[str, Any]) -> Any:
    """Return a copy of `model` with `changes` to its settings and without its environment."""
    if read_only := {"policy", "policy_kwargs", "net_arch"} & changes.keys():
        raise ValueError(f"{min(read_only)} cannot be changed in a model that is already built")
    if getattr(model.get_vec_normalize_env(), "norm_obs", False):
        raise ValueError("the model was trained on normalized contexts, not on the original ones")
    if missing := {"policy", "device", "_init_setup_model"} - {*get_parameter_names(type(model))}:
        raise ValueError(
            f"the model cannot be copied, because `load` needs the parameter {min(missing)} in "
            f"the constructor of {type(model).__name__}"
        )
    # Without the timestamps, equal models have equal fingerprints.
    model.save(file := io.BytesIO(), exclude=["start_time", "ep_info_buffer"])
    file.seek(0)
    with isolate_global_state(np.random.default_rng(0)):
        return _detach_environment(type(model).load(file, **_get_online_settings(model) | changes))


def check_spaces(model: Any, problem: Problem) -> None:
    context_space, action_space = model.observation_space, model.action_space
    expected = StubEnv(problem)
    if context_space.shape != (problem.n_features,) or action_space != expected.action_space:
        raise ValueError(
            f"the model was built for {context_space} and {action_space}, but the problem has "
            f"{problem.n_features} features and {problem.n_arms} arms"
        )
    if problem.context_type == "real" and context_space.dtype.kind != "f":
        raise ValueError(f"the model was built for {context_space}, but contexts are real-valued")


def compute_digest(model: Any) -> str:
    return hashlib.sha256(model.policy.parameters_to_vector().tobytes()).hexdigest()[:8]


def _get_online_settings(model: Any) -> dict[str, Any]:
    """Return the settings with which `model` resumes training, one round at a time."""
    settings: dict[str, Any] = {"seed": None, "n_envs": 1, "device": "cpu"}
    if isinstance(model, OnPolicyAlgorithm):
        return settings | {"n_steps": model.n_steps * model.n_envs}
    if find_base_algorithm(type(model)) == "ARS":  # its episodes become single rounds
        return settings | {"n_eval_episodes": BANDIT_SETTINGS["ARS"]["n_eval_episodes"]}
    settings["buffer_size"] = min(model.buffer_size, BANDIT_SETTINGS["DQN"]["buffer_size"])
    if model.num_timesteps:
        settings["exploration_initial_eps"] = model.exploration_rate
    return settings


def _detach_environment(model: Any) -> Any:
    model.env = None
    model.set_logger(Logger(None, []))
    model.policy.set_training_mode(False)
    return model
