"""Stable-Baselines3's algorithms for discrete actions as agents.

The learners and `models` import the optional library, so they are imported on first use.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from numpy.random import Generator

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.adapters.learner import Learner, State
from gorthaur_agents.adapters.libraries import check_keyword_names
from gorthaur_agents.adapters.sb3.algorithms import (
    find_base_algorithm,
    get_default_settings,
    get_parameter_names,
    is_library_class,
    resolve_algorithm_class,
)
from gorthaur_agents.adapters.sb3.defaults import SETTING_RANGES
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.search_space import SearchSpace
from gorthaur_gym.core.validation import check_count, check_number
from gorthaur_gym.core.warm_start import WarmStartData

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

_COUNTS = (
    *("batch_size", "buffer_size", "n_epochs", "n_steps", "target_update_interval"),
    *("n_delta", "n_eval_episodes", "sub_sampling_factor"),
)
_COEFFICIENTS = ("learning_rate", "clip_range", "ent_coef", "vf_coef", "max_grad_norm", "delta_std")
_FRACTIONS = ("gamma", "exploration_initial_eps", "exploration_final_eps", "exploration_fraction")


class SB3Agent(Adapter):
    """A model of Stable-Baselines3 or sb3-contrib that learns online, one round at a time.

    DQN and QRDQN learn from any feedback, and the others only from their decisions. With
    `gamma` > 0 on a problem with episodes, the model maximizes the discounted episode return.
    `scores` are the Q-values, the logits of ARS, or else the policy's action probabilities.
    A subclass's `train` and `_on_step` are called; its `learn`, `collect_rollouts` and `predict`
    are not.

    Args:
        algorithm: "DQN", "QRDQN", "PPO", "MaskablePPO", "RecurrentPPO", "A2C", "TRPO" or "ARS";
            such a class; a subclass of one or of `OnPolicyAlgorithm`, also as "module:Class"; or
            a model of any of them. A model is copied, and `reset` restores that copy. A trained
            model is greedy until it receives feedback, so in `Frozen` it never explores.
        **settings: Arguments of the algorithm's constructor, and `net_arch`. They override the
            settings of the given model, or else this adapter's defaults, which `settings` lists.

    State keys:
        "model": The Stable-Baselines3 model, with its optimizer and buffer.
        "feedback_count": The number of rewards since `reset`, which drives the schedules.
        "previous_context": For DQN and QRDQN, the context of the last reward, or None.
        "collected_counts": Only if `train_freq` counts episodes: a dict of the "steps" and
            "episodes" since the last training step.
        "rollout": For on-policy algorithms, each (context, action, reward) since the last training
            step. For MaskablePPO the mask follows. With episodes, the last items are the next
            context, whether the episode ended, and whether it was terminated.
        "lstm_states": For RecurrentPPO, the actor's state before and after the last decision.
        "population": For ARS, a dict of the candidates' "weights", "reward_sums" and
            "reward_counts", and the "seed" and "progress_remaining" that they were drawn with.
        "episode": Only with episodes, and `gamma` > 0 or an LSTM: a dict of "last_step", the
            (context, action, reward) that awaits its next context, and "ends", each (last decision
            id, terminated) that awaits delayed feedback.
        "pending_decisions": For on-policy algorithms, the payload is whether the action was
            sampled; MaskablePPO has the bit-packed mask in place of true. For ARS it is the
            population's seed and the candidate's index.

    >>> SB3Agent("PPO", n_steps=64).name
    'sb3:algorithm=PPO,n_steps=64'
    """

    kind = "sb3"
    max_warm_start_pairs = 5_000
    _fixed_arms_reason = (
        "a Stable-Baselines3 network has one output for each arm; "
        "reset it with spare arms, and mask them until they are needed"
    )

    def __init__(self, algorithm: str | type | BaseAlgorithm = "DQN", **settings: object) -> None:
        algorithm_class = resolve_algorithm_class(algorithm)
        self.learns_from_others = find_base_algorithm(algorithm_class) in ("DQN", "QRDQN")
        from gorthaur_agents.adapters.sb3.models import clone_model, compute_digest

        name = algorithm_class.__name__
        check_keyword_names(name, [*get_parameter_names(algorithm_class), "net_arch"], settings)
        if isinstance(frequency := settings.get("train_freq"), list):  # from the command line
            settings["train_freq"] = tuple(frequency)
        _check_values(settings)
        settings = deepcopy(settings)
        self.is_pretrained = isinstance(algorithm, algorithm_class)
        if self.is_pretrained:
            model, digest = clone_model(algorithm, settings), compute_digest(algorithm)
            super().__init__({"algorithm": name, "model": digest} | settings, {}, model)
        else:
            settings = {
                "algorithm": name if is_library_class(algorithm_class) else algorithm
            } | settings
            super().__init__(settings, get_default_settings(algorithm_class))
            self._validate_settings()

    @property
    def model(self) -> Any:
        """The model that is being trained."""
        return self.learner.model

    @property
    def search_space(self) -> SearchSpace:
        """The step size and the exploration of an untrained model, which tuning varies."""
        defaults = {} if self.is_pretrained else get_default_settings(self._algorithm_class)
        return {name: values for name, values in SETTING_RANGES.items() if name in defaults}

    def _end_frozen_episode(self, terminated: bool) -> None:
        # `end_episode` would train on a transition that awaits its next context.
        self.learner.clear_episode_memory()

    def _learn_warm_start(self, data: WarmStartData) -> None:
        with self.learner.enter_warm_start():
            super()._learn_warm_start(data)

    @property
    def _algorithm_class(self) -> Any:
        model = self._initial_model
        return resolve_algorithm_class(self._settings["algorithm"] if model is None else model)

    def _create_learner(self, problem: Problem, rng: Generator) -> Learner:
        from gorthaur_agents.adapters.sb3 import models

        if self._initial_model is not None:
            models.check_spaces(self._initial_model, problem)
            model = deepcopy(self._initial_model)
        else:
            arguments = self._get_library_arguments("algorithm")
            with models.isolate_global_state(rng):
                model = models.create_model(self._algorithm_class, problem, arguments)
        learner = _find_learner_class(model)(problem, rng, model)
        learner.initialize()
        return learner

    def _restore_learner(self, problem: Problem, rng: Generator, state: State) -> Learner:
        learner_class = _find_learner_class(state["model"])
        keywords = {name: state[name] for name in learner_class.state_attributes}
        if episode := state.get("episode"):
            keywords |= {"last_step": episode["last_step"], "episode_ends": episode["ends"]}
        if counts := state.get("collected_counts"):
            keywords["collected_counts"] = counts
        return learner_class(problem, rng, **keywords)

    def _get_setting_names(self) -> Collection[str]:
        return {*self._settings, *get_parameter_names(self._algorithm_class), "net_arch"}


def _find_learner_class(model: Any) -> Any:
    from gorthaur_agents.adapters.sb3 import learners, on_policy, random_search

    return {
        "DQN": learners.OffPolicyLearner,
        "QRDQN": learners.QuantileLearner,
        "MaskablePPO": on_policy.MaskableLearner,
        "RecurrentPPO": on_policy.RecurrentLearner,
        "ARS": random_search.RandomSearchLearner,
    }.get(find_base_algorithm(type(model)), on_policy.OnPolicyLearner)


def _check_values(settings: dict[str, Any]) -> None:
    """Reject values that the library accepts, but with which training fails or has no effect."""
    for key, value in settings.items():
        if key in _COUNTS:
            check_count(key, value)
        elif key == "train_freq":
            check_count(key, value[0] if isinstance(value, tuple) and len(value) == 2 else value)
        elif key in _FRACTIONS:
            check_number(key, value, 0, 1, above=key == "exploration_fraction")
        elif key in ("learning_starts", "gradient_steps"):
            check_count(key, value, -1)
        elif key in _COEFFICIENTS and not (callable(value) or value is None):
            check_number(key, value)
