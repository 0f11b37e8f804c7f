"""`DecisionLog`: recording, reading, and evaluating served decisions."""

import copy
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gorthaur_gym as gg
from gorthaur_agents import Frozen
from gorthaur_gym.offline.stored_decisions import read_decision_log
from support import ROOT, run_cli


def make_agent(name="random", **options):
    agent = gg.make_agent(name)
    agent.reset(gg.Problem(2, 5, **options), seed=0)
    return agent


@pytest.fixture
def log(tmp_path):
    with gg.DecisionLog(tmp_path / "served.db") as log:
        yield log


def test_read_rounds_returns_recorded_values(log):
    options = {"context_type": "real", "arm_names": list("abcde"), "arm_features": np.eye(5, 2)}
    agent = make_agent(**options)
    masks = [[1, 0, 0, 0, 1], [1, 1, 0, 1, 1], None]
    slates = [
        log.decide_slate(agent, [index, -0.5], 2, mask, user_id=user_id)
        for index, (mask, user_id) in enumerate(zip(masks, [7, "x", None], strict=True))
    ]
    agent.retire_arms([0])
    agent.add_arms(1, ["f"], arm_features=[[3, 4]])
    slates.append(log.decide_slate(agent, [3, -0.5], 2))
    log.record_reward(gg.Decision.from_json(slates[3][1].to_json()), 0.25)
    for reward in 0.5, 1:
        log.record_reward(slates[0][0], reward)

    rounds = log.read_rounds()
    assert rounds.contexts.tolist() == [[index, -0.5] for index in range(4)]
    assert rounds.actions.tolist() == [[each.action for each in slate] for slate in slates]
    assert rounds.propensities == pytest.approx(1 / np.array([[2, 1], [4, 3], [5, 4], [5, 4]]))
    assert rounds.rewards.tolist() == [[1, 0], [0, 0], [0, 0], [0, 0.25]]
    assert rounds.user_ids.tolist() == ["7", "x", None, None]
    assert rounds.arm_names == tuple("abcdef") and rounds.arm_features[5].tolist() == [3, 4]
    expected_masks = [[1, 0, 0, 0, 1, 0], [1, 1, 0, 1, 1, 0], [1] * 5 + [0], [0] + [1] * 5]
    assert rounds.masks.compute_block(slice(None)).tolist() == expected_masks


def test_log_follows_catalog_of_restored_snapshot(log):
    agent = make_agent(arm_names=list("abcde"))
    snapshot = copy.deepcopy(agent)
    agent.retire_arms([1])
    agent.add_arms(1, ["f"])
    log.decide_slate(agent, [0, 1])
    with gg.DecisionLog(log.path) as reopened:
        reopened.decide_slate(snapshot, [0, 1])
        log.decide_slate(agent, [0, 1])
        snapshot.add_arms(1, ["g"])
        with pytest.raises(ValueError, match="arm 5 is 'g' for the agent, but 'f'"):
            reopened.decide_slate(snapshot, [0, 1])
    masks = log.read_rounds().masks.compute_block(slice(None))
    assert masks[:, [1, 5]].tolist() == [[0, 1], [1, 0], [0, 1]]


def test_threads_record_consistent_rounds_during_catalog_changes(log):
    agent = make_agent()

    def serve_request(index):
        if index % 20 == 0:
            agent.add_arms(1)
        for decision in log.decide_slate(agent, [0, 1], 2):
            log.record_reward(decision, decision.action % 2)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(serve_request, range(200)))
    rounds = log.read_rounds()
    assert len(rounds) == 200 and np.array_equal(rounds.rewards, rounds.actions % 2)
    available_counts = rounds.masks.compute_block(slice(None)).sum(axis=1)
    assert rounds.propensities[:, 0] == pytest.approx(1 / available_counts)


def test_decide_slate_holds_agent_lock_while_recording(log):
    agent, results = make_agent(), []
    with ThreadPoolExecutor(1) as executor:
        log.record_decisions = lambda *_, **__: results.append(
            executor.submit(agent.state_lock.acquire, blocking=False).result()
        )
        log.decide_slate(agent, [0, 1])
    assert results == [False]


def test_records_survive_process_crash(log):
    [decision] = log.decide_slate(make_agent(), [0, 1])
    script = (
        "import os, sys, gorthaur_gym as gg; log = gg.DecisionLog(sys.argv[1]); "
        "log.record_reward(gg.Decision.from_json(sys.argv[2]), 1); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, log.path, decision.to_json()], check=True)
    assert log.read_rounds().rewards.tolist() == [1]


def test_replay_accepts_log_and_its_path(log):
    agent = make_agent()
    for _ in range(200):
        for decision in log.decide_slate(agent, [0, 1], 2):
            log.record_reward(decision, decision.action / 4)
    table = gg.replay(log, "frozen:agent=random")
    assert table.accuracy[3] == pytest.approx(log.read_rounds().rewards.mean())
    assert_frame_equal(gg.replay(log.path, "frozen:agent=random"), table)
    output = run_cli("replay", log.path, "frozen:agent=random", "ucb1").stdout
    assert "doubly-robust" in output and "ucb1, position all: no estimate" in output


def train_challenger(arm_names, feature_names):
    """Return an agent that selects b where the feature x is 1, and d where y is 1."""
    agent = gg.make_agent("linucb:alpha=0")
    agent.reset(gg.Problem(2, len(arm_names), arm_names=arm_names, feature_names=feature_names))
    contexts = np.eye(2)[[feature_names.index("x"), feature_names.index("y")]]
    return Frozen(agent.fit(contexts, [arm_names.index("b"), arm_names.index("d")], [1, 1]))


@pytest.mark.parametrize(
    ("arm_names", "feature_names"), [("edcba", "xy"), ("abcde", "yx"), ("zdabec", "yx")]
)
def test_arms_and_features_are_matched_by_name(log, arm_names, feature_names):
    agent, rows = make_agent(arm_names=list("abcde"), feature_names=list("xy")), []
    for index, context in enumerate([[1, 0], [0, 1]] * 150):
        [decision] = log.decide_slate(agent, context, mask=np.arange(5) != 4 * (index % 2))
        item = "abcde"[decision.action]
        log.record_reward(decision, reward := int(item == "bd"[context[1]]))
        rows.append((*context, item, reward, decision.probability, "ae"[index % 2]))
    table = pd.DataFrame(rows, columns=["x", "y", "item", "click", "prob", "hidden"])
    challenger = train_challenger(list(arm_names), list(feature_names))
    expected = gg.replay(table, challenger, unavailable="hidden")
    assert expected.accuracy[2] == 1
    for source in log, log.path, log.read_rounds():
        assert_frame_equal(gg.replay(source, challenger), expected)


def test_unknown_arm_or_feature_is_named_in_error(log):
    log.decide_slate(make_agent(arm_names=list("abcde"), feature_names=list("xz")), [0, 1])
    with pytest.raises(ValueError, match=r"the action e is not among its arms.*add_arms"):
        gg.replay(log, train_challenger(list("dcba"), list("xy")))
    with pytest.raises(ValueError, match="features x, y, but the log has x, z"):
        gg.replay(log, train_challenger(list("abcde"), list("xy")))


def test_log_of_format_1_opens_and_is_continued(tmp_path):
    path = shutil.copy(ROOT / "tests" / "fixtures" / "decision-log-v1" / "served.db", tmp_path)
    rounds = read_decision_log(path)
    assert rounds.contexts.tolist() == [[0, -0.5], [1, -0.5], [2, -0.5]]
    assert rounds.actions.tolist() == [[4, 0], [1, 3], [5, 2]]
    assert rounds.propensities.tolist() == [[0.5, 1]] * 3
    assert rounds.rewards.tolist() == [[1, 0], [0, 0], [0, 0.25]]
    assert rounds.user_ids.tolist() == ["7", "x", None]
    assert rounds.arm_names == tuple("abcdef") and rounds.arm_features[5].tolist() == [3, 4]
    expected_masks = [[1, 0, 0, 0, 1, 0], [1, 1, 0, 1, 1, 0], [0] + [1] * 5]
    assert rounds.masks.compute_block(slice(None)).tolist() == expected_masks
    with gg.DecisionLog(path) as log:
        log.decide_slate(make_agent(context_type="real", arm_names=list("abcde")), [3, 0], 2)
        assert len(log.read_rounds()) == 4


def test_invalid_call_records_nothing(log):
    agent = make_agent()
    [decision] = log.decide_slate(agent, [0, 1])
    other_agent = make_agent(context_type="real")
    agent.add_arms(1)
    for arguments, message in [
        ((agent, [0, 1], decision), "already has one of these decisions"),
        ((agent, [0, 2], agent.decide([0, 1])), "only 0 and 1"),
        ((agent, [0, 1], []), "distinct available arms"),
        ((agent, [0, 1], decision, np.arange(6) != decision.action), "distinct available arms"),
        ((other_agent, [0, 1], other_agent.decide([0, 1])), "features differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            log.record_decisions(*arguments)
    with pytest.raises(ValueError, match="reward must be a number from 0 to 1"):
        log.record_reward(decision, 2)
    rounds = log.read_rounds()
    assert (len(rounds), rounds.n_arms, rounds.rewards.tolist()) == (1, 5, [0])


def test_read_rounds_reports_why_log_cannot_be_evaluated(log):
    with pytest.raises(ValueError, match="no round"):
        log.read_rounds()
    agent = make_agent()
    slates = [log.decide_slate(agent, [0, 1], size) for size in (3, 1, 2)]
    padded = [[each.action for each in slate] + [-1] * (3 - len(slate)) for slate in slates]
    assert log.read_rounds().actions.tolist() == padded
    expected = [[each.action for each in slates[index][:2]] for index in (0, 2)]
    assert log.read_rounds(2).actions.tolist() == expected
    log.record_decisions(agent, [0, 1], agent.decide([0, 1])._replace(probability=None))
    with pytest.raises(ValueError, match=r"1 of its decisions have no propensity.*SquareCB"):
        log.read_rounds(1)


def test_other_files_are_rejected_and_unchanged(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    (tmp_path / "text.db").write_text("action,reward\n" * 20)
    for name, message in ("shop.db", "not written by DecisionLog"), ("text.db", "not a database"):
        content = (tmp_path / name).read_bytes()
        for open_log in gg.DecisionLog, read_decision_log:
            with pytest.raises(ValueError, match=message):
                open_log(tmp_path / name)
        assert (tmp_path / name).read_bytes() == content
    with pytest.raises(FileNotFoundError, match="no file"):
        read_decision_log(tmp_path / "missing.db")
    with pytest.raises(ValueError, match="must end with"):
        gg.DecisionLog(tmp_path / "served.csv")
