"""Vowpal Wabbit's contextual bandits as agents."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.random import Generator

from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.adapters.learner import Arms, Choice, Context, Floats, Learner, State
from gorthaur_agents.adapters.libraries import get_parameters, import_optional
from gorthaur_agents.adapters.payloads import PendingDecision, pack_arms, unpack_mask
from gorthaur_agents.adapters.sampling import sample_index, sample_seed
from gorthaur_agents.adapters.vowpal_wabbit_options import (
    EXPLORATION_OPTIONS,
    add_arm_interactions,
    add_polynomial_terms,
    extract_option,
    open_workspace,
    read_initial_model,
    split_option,
    split_options,
)
from gorthaur_agents.core.row_scaling import apply_scaler, scale_rows
from gorthaur_agents.core.scaling import FeatureScaler
from gorthaur_gym.core.agent import Problem, as_arm_matrix
from gorthaur_gym.core.search_space import Range, SearchSpace
from gorthaur_gym.core.validation import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_size,
)

DEFAULT_OPTIONS = "--regcbopt --mellowness 0.001 -l 2"
_BASE_OPTIONS = ["--cb_explore_adf", "--noconstant", "--quiet"]
# These select another reduction, read other data, override the run's seed or exit the process.
_UNSUPPORTED_OPTIONS = {
    *("--cb", "--cb_explore", "--cbify", "--ccb_explore_adf", "--slates"),
    *("-d", "--data", "--daemon", "--random_seed", "-h", "--help", "--version"),
}
_BYTES_PER_EXAMPLE = 2**15
_MAX_WARM_START_LINES = 500_000  # an update has one line for each arm


class VowpalWabbitAgent(Adapter):
    """Vowpal Wabbit's `--cb_explore_adf`, with a model for each arm and shared arm features.

    The context is the namespace `s`, so `-q ss` makes each arm's model quadratic. The intercept
    is the namespace `a`, and the cost is 1 − reward. `Problem.arm_features` are the namespace `i`,
    and interact with the context. `scores` are 1 − the predicted cost, and so start at 1.

    Args:
        options: The command line that follows `--cb_explore_adf --noconstant --quiet`. Quote
            a path that contains spaces. A backslash is a literal character.
        features: "active" for one feature for each non-zero value of the context, or "id" for a
            single feature that identifies the context.
        use_arm_features: Whether to pass the arm features of a problem that has any.
        learning_rate: Replaces the value of `-l` in `options`.
        max_degree: 1, 2 or 3: the degree of each arm's polynomial in the context, as with `-q ss`
            and `--cubic sss`. It is lowered while the model would have over 2²¹ weights. Unless
            `options` has `-b`, the hash table is sized for the model.

    State keys:
        "model": The content of Vowpal Wabbit's model file.
        "initial_arm_count": The number of arms at `reset`, which determines the interactions, the
            size of the hash table and the scale of the arm features.
        "uses_arm_features": Present, and true, only if the model has weights for arm features.
        "pending_decisions": The payload is the propensity and the bit-packed action mask.
    """

    kind = "vowpal-wabbit"

    def __init__(
        self,
        options: str = DEFAULT_OPTIONS,
        features: str = "active",
        use_arm_features: bool = True,
        learning_rate: float | None = None,
        max_degree: int | None = None,
    ) -> None:
        import_optional("vowpalwabbit", "peers")
        if not isinstance(options, str):
            raise ValueError(f"options must be a command line in one string, not {options!r}")
        check_choice("value of features", features, ("active", "id"))
        check_flag("use_arm_features", use_arm_features)
        # Read now, so that fingerprints and worker processes get the content of the file.
        initial_model = read_initial_model(options)
        defaults = {"options": DEFAULT_OPTIONS, "features": "active", "use_arm_features": True}
        settings: dict[str, Any] = {
            "options": options,
            "features": features,
            "use_arm_features": use_arm_features,
        }
        if learning_rate is not None:
            check_number("learning_rate", learning_rate, above=True)
            settings["learning_rate"] = learning_rate
        if max_degree is not None:
            check_count("max_degree", max_degree, 1, 3)
            if initial_model is not None:
                raise ValueError("max_degree cannot be changed in the model after -i")
            settings["max_degree"] = max_degree
        super().__init__(settings, defaults, initial_model)
        self.is_pretrained = initial_model is not None
        self._validate_settings(arm_features=np.eye(2))

    @property
    def search_space(self) -> SearchSpace:
        """The exploration method, learning rate and features. Custom `options` are kept."""
        space = {"learning_rate": Range(0.1, 20.0, log=True)}
        if self._settings["options"] not in (DEFAULT_OPTIONS, *EXPLORATION_OPTIONS):
            return space
        return space | {
            "options": EXPLORATION_OPTIONS,
            "max_degree": (1, 2, 3),
            "features": ("active", "id"),
            "use_arm_features": (True, False),
        }

    def _get_setting_names(self) -> Collection[str]:
        return get_parameters(VowpalWabbitAgent)

    def _create_learner(self, problem: Problem, rng: Generator) -> Learner:
        model = self._initial_model
        # The library rejects a seed if the model file stores the state of its generator.
        has_generator_state = model is not None and b" --random_seed " in model
        seed_options = [] if has_generator_state else ["--random_seed", str(sample_seed(rng))]
        uses_arm_features = self._settings["use_arm_features"] and problem.arm_features is not None
        if model is not None:  # its weights are valid only for the features that it was trained on
            has_arm_weights = b" --interactions si" in model
            if has_arm_weights and not uses_arm_features:
                raise ValueError("the model after -i needs arm_features and use_arm_features=True")
            uses_arm_features = has_arm_weights
        state = {
            "model": model,
            "initial_arm_count": problem.n_arms,
            "uses_arm_features": uses_arm_features,
        }
        return self._build_learner(problem, rng, state, seed_options)

    def _restore_learner(self, problem: Problem, rng: Generator, state: State) -> Learner:
        return self._build_learner(problem, rng, state, ["--preserve_performance_counters"])

    def _build_learner(
        self, problem: Problem, rng: Generator, state: State, extra_options: list[str]
    ) -> Learner:
        arm_count, uses_arm_features = state["initial_arm_count"], state.get("uses_arm_features")
        options = split_options(self._settings["options"])
        if unsupported := _UNSUPPORTED_OPTIONS & {split_option(option)[0] for option in options}:
            raise ValueError(f"options must not contain {min(unsupported)}")
        uses_context_id = self._settings["features"] == "id"
        if learning_rate := self._settings.get("learning_rate"):
            options = [
                *extract_option(options, "-l", "--learning_rate")[1],
                "-l",
                str(learning_rate),
            ]
        if max_degree := self._settings.get("max_degree"):
            options = add_polynomial_terms(
                options, problem.n_features, arm_count, max_degree, uses_context_id
            )
        if uses_arm_features:
            check_size("Vowpal Wabbit's examples", _BYTES_PER_EXAMPLE * problem.n_arms)
            options = add_arm_interactions(options, arm_count)
        workspace = open_workspace(state["model"], [*_BASE_OPTIONS, *options, *extra_options])
        learner_class = ArmFeatureLearner if uses_arm_features else VowpalWabbitLearner
        return learner_class(problem, rng, workspace, uses_context_id, arm_count)


@dataclass(eq=False)
class VowpalWabbitLearner(Learner):
    """Samples actions from `rng`. The library's generator only serves --bag and --rnd updates."""

    workspace: Any
    uses_context_id: bool
    initial_arm_count: int

    def get_state(self) -> State:
        with TemporaryDirectory() as directory:
            self.workspace.save(path := Path(directory) / "model")
            return {"model": path.read_bytes(), "initial_arm_count": self.initial_arm_count}

    def limit_warm_start(self, pair_count: int) -> int:
        return min(pair_count, _MAX_WARM_START_LINES // self.problem.n_arms)

    def compute_scores(self, context: Context) -> Floats:
        with self._parse_example(context, self.all_arms) as example:
            self.workspace.predict_multi(example)
            lines = example[-self.problem.n_arms :]  # without any shared line
            return 1 - np.array([line.get_partial_prediction() for line in lines])

    def compute_probabilities(self, context: Context, available_arms: Arms) -> Floats:
        weights = self._predict_weights(context, available_arms)
        return weights / weights.sum()

    def select_arm(self, context: Context, available_arms: Arms) -> Choice:
        weights = self._predict_weights(context, available_arms)
        index = sample_index(self.rng, weights)
        # The label repeats the library's value: --regcbopt would reweight the last arm's updates.
        payload = float(weights[index]), pack_arms(available_arms, self.problem.n_arms)
        return Choice(available_arms[index], weights[index] / weights.sum(), payload)

    def update(
        self, context: Context, action: int, reward: float, decision: PendingDecision | None
    ) -> None:
        propensity, arms = 1.0, self.all_arms  # another agent's decision is not reweighted
        if decision is not None and decision.payload:
            propensity, packed_mask = decision.payload
            arms = unpack_mask(packed_mask, self.problem.n_arms).nonzero()[0]
        self._learn(context, action, 1 - reward, propensity, arms)

    def _learn(
        self, context: Context, action: int, cost: float, propensity: float, arms: Arms
    ) -> None:
        with self._parse_example(context, arms, action, f"0:{cost}:{propensity}") as example:
            self.workspace.learn_multi(example)

    def _predict_weights(self, context: Context, arms: Arms) -> Floats:
        """Return the library's probabilities. Under --regcbopt, each tied arm has the value 1."""
        with self._parse_example(context, arms) as example:
            self.workspace.predict_multi(example)
            return np.array(example[0].get_action_scores())

    def _format_context(self, context: Context) -> str:
        if not self.uses_context_id:
            return _format_features(self.scale_context(context))
        return _format_features(context).replace(" ", "_").replace(":", "=")

    @contextmanager
    def _parse_example(
        self, context: Context, arms: Arms, action: int = 0, label: str = ""
    ) -> Iterator[list[Any]]:
        """Yield a multi-line example with a line for each of `arms`, and `label` on `action`."""
        features = self._format_context(context)
        # Options match a namespace by its first letter, but its full name is hashed.
        lines = [f"|s{arm} {features} |a a{arm}" for arm in arms.tolist()]
        if label:
            index = arms.searchsorted(action)
            lines[index] = f"{label} {lines[index]}"
        # The public `parse` wraps each line in a Python object, which triples a round's cost.
        example = self.workspace._parse("\n".join(lines))
        try:
            yield example
        finally:
            self.workspace._finish_example_multi_ex(example)


class ArmFeatureLearner(VowpalWabbitLearner):
    """Parses each arm's line once, and in each round only a shared line and the labelled one."""

    @cached_property
    def arm_lines(self) -> list[str]:
        matrix = as_arm_matrix("arm_features", self.problem.arm_features, self.problem.n_arms)
        scaler = FeatureScaler.create(matrix.shape[1])
        scale_rows(matrix[: self.initial_arm_count], scaler)  # added arms must not change the scale
        rows = enumerate(apply_scaler(scaler, row) for row in matrix)
        return [f"|a a{arm} |i {_format_features(row)}" for arm, row in rows]

    @cached_property
    def arm_examples(self) -> list[Any]:
        # Unlike those of `parse`, these belong to Python and need no `finish_example`.
        return list(map(self.workspace.example, self.arm_lines))

    @cached_property
    def is_plain_regression(self) -> bool:
        """Whether an update is a regression step on the selected arm, without its propensity."""
        arguments = self.workspace.get_arguments()
        return "--cb_type mtr" in arguments and bool(re.search("--(reg|square)cb", arguments))

    def get_state(self) -> State:
        return super().get_state() | {"uses_arm_features": True}

    def limit_warm_start(self, pair_count: int) -> int:
        return pair_count if self.is_plain_regression else super().limit_warm_start(pair_count)

    def _learn(
        self, context: Context, action: int, cost: float, propensity: float, arms: Arms
    ) -> None:
        # The other lines would cost a prediction each, and divide the step's weight by their count.
        if self.is_plain_regression:
            propensity, arms = 1.0, np.array([action])
        super()._learn(context, action, cost, propensity, arms)

    @contextmanager
    def _parse_example(
        self, context: Context, arms: Arms, action: int = 0, label: str = ""
    ) -> Iterator[list[Any]]:
        shared_line = self.workspace.example(f"shared |c c |s {self._format_context(context)}")
        example = [shared_line, *map(self.arm_examples.__getitem__, arms.tolist())]
        if label:
            labelled_line = self.workspace.example(f"{label} {self.arm_lines[action]}")
            example[1 + arms.searchsorted(action)] = labelled_line
        yield example


def _format_features(values: Context) -> str:
    """Return the non-zero `values` with names, since numbers would be used as hash values."""
    indices = values.nonzero()[0]
    pairs = zip(indices.tolist(), values[indices].tolist(), strict=True)
    return " ".join(
        f"f{index}" if value == 1 else f"f{index}:{value:.9g}" for index, value in pairs
    )
