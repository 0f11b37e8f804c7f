"""`set_state` and `load` refuse a foreign or invalid state, and change nothing."""

import json
from functools import partial

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import (
    UCB1,
    GorthaurEXP3,
    LinTS,
    LinUCB,
    Pretrained,
    RiverAgent,
    load,
    save,
)

PROBLEM = {"n_features": 2, "n_arms": 3, "arm_names": tuple("abc"), "arm_features": np.eye(3)}
make_river = partial(RiverAgent, "UCB")


def train_agent(agent, reward=1, **problem_changes):
    """Leave the decisions 1 and 2 pending."""
    agent.reset(gg.Problem(**PROBLEM | problem_changes), seed=0)
    agent.fit([[1, 0]] * 3, [0, 1, 2], [reward, 0, 0]).decide_slate([1, 0], 2)
    return agent


def assert_state_is_refused(agent, state, message):
    expected_scores = agent.scores([1, 0])
    with pytest.raises(ValueError, match=message):
        agent.set_state(state)
    assert np.array_equal(agent.scores([1, 0]), expected_scores)


@pytest.mark.parametrize(
    ("make_source", "make_target", "message"),
    [
        (partial(LinUCB, ridge=5), LinUCB, "ridge=5, but this agent has ridge=1"),
        (LinTS, LinUCB, "class=LinTS"),
        (make_river, LinUCB, "class=RiverAgent"),
        (LinUCB, make_river, "class=LinUCB"),
        (partial(make_river, delta=2), make_river, "delta=2"),
        (partial(make_river, burn_in=2), make_river, "burn_in=unset"),
    ],
)
def test_set_state_refuses_other_class_or_settings(make_source, make_target, message):
    state = train_agent(make_source(), reward=0.5).get_state()
    assert_state_is_refused(train_agent(make_target()), state, message)


@pytest.mark.parametrize("make", [LinUCB, make_river])
@pytest.mark.parametrize(
    "change",
    [
        {"horizon": 9},
        {"context_type": "real"},
        {"slate_size": 2},
        {"arm_names": tuple("cba")},
        {"arm_features": 2 * np.eye(3)},
        {"arm_features": None},
    ],
)
def test_set_state_refuses_other_problem(make, change):
    state = train_agent(make(), reward=0.5, **change).get_state()
    assert_state_is_refused(train_agent(make()), state, f"problem.{min(change)}=")


def test_problem_without_names_accepts_state_with_names():
    source, target = train_agent(LinUCB(), reward=0.5), train_agent(LinUCB(), arm_names=())
    target.set_state(source.get_state())
    assert np.array_equal(target.scores([1, 0]), source.scores([1, 0]))


def test_refusal_by_last_member_restores_earlier_members():
    def make_portfolio(ridge):
        return GorthaurEXP3([make_river(), Pretrained(UCB1()), UCB1(), LinUCB(ridge=ridge)])

    agent = train_agent(make_portfolio(1))
    expected_scores = [member.scores([1, 0]).tolist() for member in agent.members]
    assert_state_is_refused(agent, train_agent(make_portfolio(2), 0.5).get_state(), "ridge=2")
    assert [member.scores([1, 0]).tolist() for member in agent.members] == expected_scores


@pytest.mark.parametrize(
    ("make", "path", "value", "message"),
    [
        (UCB1, "retired_arms", [3], "retired_arms"),
        (UCB1, "retired_arms", [-1], "retired_arms"),
        (UCB1, "capacity", 2, "capacity"),
        (UCB1, "capacity", 10**12, "capacity"),
        (UCB1, "pending_decisions/ids", np.array([1, 1]), "must ascend"),
        (UCB1, "pending_decisions/ids", np.array([1, 3]), "must ascend"),
        (UCB1, "pending_decisions/last_id", np.array([-1]), "last_id"),
        (UCB1, "pending_decisions/last_id", np.array([70_000]), "must ascend"),
        (UCB1, "pending_decisions/hashes", np.zeros(2, np.uint64), "hash"),
        (UCB1, "tickets/segments", [[-5, 2, 0]], "tickets"),
        (UCB1, "tickets", {}, "lacks the entry 'segments'"),
        (UCB1, "version", 99, "version 99"),
        (
            partial(GorthaurEXP3, ["ucb1"]),
            "parameters/selector/propensities/choices",
            np.array([0, 1], np.int32),
            "choices contains 1",
        ),
        (make_river, "retired_arms", [3], "retired_arms"),
        (make_river, "pending_decisions/last_id", 1, "must ascend"),
        (make_river, "pending_decisions/entries", [(1, b"", 3, None)], "action must be"),
        (make_river, "policy", None, "not a result of get_state"),
    ],
)
def test_set_state_refuses_invalid_entry(make, path, value, message):
    state = node = train_agent(make(), reward=0.5).get_state()
    *parents, key = path.split("/")
    for parent in parents:
        node = node[parent]
    node[key] = value
    assert_state_is_refused(train_agent(make()), state, message)


@pytest.mark.parametrize("make", [UCB1, make_river])
@pytest.mark.parametrize("state", [None, {}, [1]])
def test_set_state_refuses_other_objects(make, state):
    assert_state_is_refused(train_agent(make()), state, "the state")


def read_saved_arrays(agent, path):
    save(agent, path)
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").tobytes()), arrays


@pytest.mark.parametrize("change", ["setting", "class", "horizon", "member"])
def test_load_refuses_state_that_does_not_match_its_record(change, tmp_path):
    path = tmp_path / "a.agent"
    header, arrays = read_saved_arrays(train_agent(GorthaurEXP3([LinUCB()])), path)
    member = header["agent"]["settings"]["members"][0]
    if change == "setting":
        member["settings"]["ridge"] = 5
    elif change == "class":
        member |= {"class": "LinTS", "settings": {}}
    elif change == "horizon":
        header["agent"]["problem"]["horizon"] = 9
    else:
        smaller = LinUCB()
        smaller.reset(gg.Problem(2, 2))
        other_header, other_arrays = read_saved_arrays(smaller, path)
        member |= other_header["agent"]
        arrays |= other_arrays
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    with pytest.raises(ValueError, match=r"but this agent has|is for another problem"):
        load(path)
