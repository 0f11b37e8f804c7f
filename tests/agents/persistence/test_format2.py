"""Each agent as a saved file, a pickle and a `get_state` result in format 2."""

import gzip
import json
import pickle

import pytest

from format2_cases import SPECS, play_episodes, resume_agent, send_reward
from gorthaur_agents import load, save
from support import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "agents-v2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
# Training in torch rounds differently on each processor, so only the first actions are compared.
TORCH_ACTION_COUNT = 10
# The release refitted the scaling of real contexts after the first actions, on another schedule.
RESCALED_ACTION_COUNTS = {"linucb-live": 8, "vowpal-wabbit-live": 8}
# The release selected among these agents' members; test_stack.py checks that their scores are kept.
STACKED_CASES = "gorthaur-target-live", "squarecb-live"


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=[pytest.mark.vowpal_wabbit] * c.startswith("vowpal")) for c in SPECS],
)
@pytest.mark.parametrize("source", ["file", "resaved file", "pickle", "state"])
def test_agent_resumes_with_released_actions(case, source, tmp_path):
    if source.endswith("file"):
        agent = load(FIXTURES / f"{case}.agent", allow_pickle=True)
    else:
        pickled = pickle.loads(gzip.decompress((FIXTURES / f"{case}.pickle.gz").read_bytes()))
        agent = pickled["agent"]
    if source == "resaved file":
        save(agent, tmp_path / "resaved.agent")
        agent = load(tmp_path / "resaved.agent", allow_pickle=True)
    if source == "state":
        play_episodes(agent, 2)
        agent.set_state(pickled["state"])
    assert (agent.retired_arms, agent.problem.arm_names) == ([4], tuple("abcdef"))
    pending_decisions, expected_actions = EXPECTED[case].values()
    count = TORCH_ACTION_COUNT if case.startswith("sb3") else RESCALED_ACTION_COUNTS.get(case)
    count = 0 if case in STACKED_CASES else count
    assert resume_agent(agent, pending_decisions)[:count] == expected_actions[:count]
    if case != "frozen":
        with pytest.raises(ValueError, match="rewarded before"):
            send_reward(agent, *pending_decisions[0])
