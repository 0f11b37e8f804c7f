"""Format 1 pickles of the adapters, which stored the attributes of release 0.1.0."""

import pickle
import shlex
from functools import partial
from types import SimpleNamespace
from typing import Any

from gorthaur_agents.adapters import MABWiserAgent, RiverAgent, SB3Agent, VowpalWabbitAgent
from gorthaur_agents.adapters.base import Adapter
from gorthaur_agents.adapters.policy import AgentPolicy

_ATTRIBUTE_CONTAINERS = {
    *("OpenDecisions", "RiverLearner", "Exp3Learner", "MABWiserLearner", "VowpalWabbitLearner"),
    *("OffPolicyLearner", "OnPolicyLearner"),
}
# The state key of each learner attribute. A learner's other attributes are derived values.
_STATE_KEYS = {
    "policy": "policy",
    "mab": "mab",
    "untried": "needs_feedback",
    "workspace": "model",
    "model": "model",
    "n_heard": "feedback_count",
    "previous": "previous_context",
    "rollout": "rollout",
}


def find_adapter_class(module: str, name: str) -> Any:
    """Return the stand-in for a non-public class of `gorthaur_agents.adapters` in format 1."""
    if name in _ATTRIBUTE_CONTAINERS:
        return SimpleNamespace
    if name == "AgentPolicy":
        return AgentPolicy
    raise pickle.UnpicklingError(f"format 1 has no migration for {module}.{name}")


def migrate_adapter(adapter: Adapter, attributes: dict[str, Any]) -> None:
    """Initialize the empty `adapter` from the instance dictionary that format 1 pickled."""
    attributes = dict(attributes)
    settings, learner = attributes.pop("_settings"), attributes.pop("learner", None)
    state = None if learner is None else _migrate_learner(learner)
    initial_model, derived_names = None, ["_n_features", "_every_arm"]
    if isinstance(adapter, RiverAgent):
        original = attributes.pop("_original")  # a policy object, or a factory for a named policy
        initial_model = None if isinstance(original, partial) else original
    elif isinstance(adapter, SB3Agent):
        initial_model = attributes.pop("_original", None)
        derived_names += ["_class", "_arguments"]
    elif isinstance(adapter, MABWiserAgent):
        derived_names.append("_policy")
        state = state and state | {"unscaled_sums": None}  # format 1 did not accumulate them
    elif isinstance(adapter, VowpalWabbitAgent):
        # The state has no "uses_arm_features", so the model ignores them until the next `reset`.
        settings = settings | {"use_arm_features": True}
        if "\\" in settings["options"]:  # a backslash was an escape character
            settings = settings | {"options": shlex.join(shlex.split(settings["options"]))}
    record = {
        "settings": settings,
        "initial_model": initial_model,
        "name": attributes.pop("name"),
        "problem": attributes.pop("problem", None),
        "learns_from_others": attributes.pop("learns_from_others", adapter.learns_from_others),
        "is_pretrained": attributes.pop("is_pretrained", adapter.is_pretrained),
        "attributes": {key: value for key, value in attributes.items() if key not in derived_names},
        "state": state,
    }
    Adapter.__setstate__(adapter, record)


def _migrate_learner(learner: SimpleNamespace) -> dict[str, Any]:
    decisions = learner.decisions
    entries = [(id_, *key, payload) for id_, (key, payload) in decisions._notes.items()]
    return {
        "rng": learner.rng.bit_generator.state,
        "pending_decisions": {"last_id": decisions._issued, "entries": entries},
        **{_STATE_KEYS[key]: value for key, value in vars(learner).items() if key in _STATE_KEYS},
    }
