"""Portfolios and pickled agents that release 0.1.0 saved, with the actions that it played next."""

import json

import pytest

from gorthaur_agents import load, save
from saved_agent_cases import CASES, PENDING_DECISION_COUNT, TRAINING_ROUND_COUNT, resume
from support import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "agents-v1-resumed"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
ADAPTER_NAMES = ("river", "mabwiser", "vowpal", "dqn", "a2c")  # tested with the adapters
NAMES = [name for name in CASES if not any(adapter in name for adapter in ADAPTER_NAMES)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("is_resaved", [False, True])
def test_format1_agent_resumes_with_released_actions(name, is_resaved, tmp_path):
    allow_pickle = name.startswith("pickled")
    agent = load(FIXTURES / f"{name}.agent", allow_pickle=allow_pickle)
    if is_resaved:
        save(agent, tmp_path / "format2.agent")
        agent = load(tmp_path / "format2.agent", allow_pickle=allow_pickle)
    make_env, _ = CASES[name]
    actions = resume(agent, make_env(), EXPECTED[name]["pending_feedback"])
    # These two have a full case base, whose eviction was only approximately by least recent use.
    count = 40 if name.endswith("ontology") else None
    # These hold a Gorthaur-Target of several members, which now stacks them after 16 rewards.
    count = {"nested": 70, "pickled-nested": 70, "pickled-catalogue": 11}.get(name, count)
    assert actions[:count] == EXPECTED[name]["actions"][:count]


def test_format1_pickle_keeps_subclass_attributes_and_encoder():
    agent = load(FIXTURES / "pickled-nested.agent", allow_pickle=True)
    assert agent.members[-1].observe_count == TRAINING_ROUND_COUNT
    assert agent.problem.encoder.apply({"age": 40, "city": "z"}).tolist() == [0, 1, 0, 0, 0, 0, 1]
    assert len(agent._get_local_state()["pending_decisions"]["ids"]) == PENDING_DECISION_COUNT
