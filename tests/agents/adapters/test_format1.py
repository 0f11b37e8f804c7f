"""Loading the adapter pickles that release 0.1.0 saved in format 1."""

import json
import pickle

import pytest

import saved_adapter_cases
from gorthaur_agents import load
from gorthaur_agents.persistence.format1.adapters import find_adapter_class
from gorthaur_gym.core.training import LOADED_FLAG
from saved_agent_cases import (
    CASES,
    PENDING_DECISION_COUNT,
    RESUMED_ROUND_COUNT,
    TRAINING_ROUND_COUNT,
    resume,
)
from support import ROOT

RESUMED_DIRECTORY = ROOT / "tests" / "fixtures" / "agents-v1-resumed"
ADAPTER_DIRECTORY = ROOT / "tests" / "fixtures" / "agents-v1-adapters"
# Training in torch rounds differently on each processor, so only the first actions are compared.
TORCH_ACTION_COUNT = 10


def load_fixture(directory, name):
    expected = json.loads((directory / "expected.json").read_text())[name]
    return load(directory / f"{name}.agent", allow_pickle=True), expected


@pytest.mark.parametrize(
    "name",
    [
        *("pickled-river", "pickled-river-exp3", "pickled-mabwiser"),
        pytest.param("pickled-vowpal-wabbit", marks=pytest.mark.vowpal_wabbit),
    ],
)
def test_load_resumes_identically(name):
    make_env, make_agent = CASES[name]
    agent, expected = load_fixture(RESUMED_DIRECTORY, name)
    new_agent = make_agent()
    assert (type(agent), agent.name) == (type(new_agent), new_agent.name)
    assert agent.settings == new_agent.settings
    assert agent.__getstate__()["attributes"].keys() == {LOADED_FLAG}
    for candidate in (pickle.loads(pickle.dumps(agent)), agent):
        assert resume(candidate, make_env(), expected["pending_feedback"]) == expected["actions"]


@pytest.mark.parametrize("name", ["pickled-dqn", "pickled-a2c"])
def test_load_resumes_sb3_training(name):
    make_env, make_agent = CASES[name]
    agent, expected = load_fixture(RESUMED_DIRECTORY, name)
    assert agent.settings == make_agent().settings
    assert agent.__getstate__()["attributes"].keys() == {LOADED_FLAG}
    actions = resume(agent, make_env(), expected["pending_feedback"])
    assert actions[:TORCH_ACTION_COUNT] == expected["actions"][:TORCH_ACTION_COUNT]
    feedback_count = TRAINING_ROUND_COUNT + PENDING_DECISION_COUNT + RESUMED_ROUND_COUNT
    assert agent.model.num_timesteps == agent.get_state()["feedback_count"] == feedback_count


@pytest.mark.parametrize("name", saved_adapter_cases.CASES)
def test_load_preserves_initial_model_and_subclass_attributes(name):
    agent, expected = load_fixture(ADAPTER_DIRECTORY, name)
    actual = saved_adapter_cases.describe_agent(agent)
    if name.startswith("sb3"):
        for description in (actual, expected):
            description["actions"] = [run[:TORCH_ACTION_COUNT] for run in description["actions"]]
    assert actual == expected


def test_find_adapter_class_rejects_unknown_class():
    with pytest.raises(pickle.UnpicklingError, match=r"adapters\.base\.Learner"):
        find_adapter_class("gorthaur_agents.adapters.base", "Learner")
