"""Action masks: their storage, and their effect on estimates and on the support check."""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

import gorthaur_gym as gg
from gorthaur_agents import Frozen
from gorthaur_gym.offline import masks as masks_module
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.masks import ActionMasks
from support import PythonAgentWrapper, ScriptedAgent

ROUND_COUNT = 3000
REWARDS = np.array([0.9, 0.6, 0.3, 0.1])


def make_masks():
    """Arm 0 retires after a third of the rounds, and arm 1 is masked where the feature is 1."""
    contexts = np.arange(ROUND_COUNT)[:, None] % 2
    masks = np.ones((ROUND_COUNT, 4), np.int8)
    masks[1000:, 0], masks[:, 1] = 0, 1 - contexts[:, 0]
    return contexts, masks


def make_uniform_log(contexts, support, **options):
    actions = (np.random.default_rng(0).random(support.shape) * support).argmax(axis=1)
    return Log(contexts, actions, REWARDS[actions], 1 / support.sum(axis=1), n_arms=4, **options)


@pytest.mark.parametrize("seed", range(5))
def test_blocks_and_slices_match_dense_masks(seed):
    rng = np.random.default_rng(seed)
    available, unavailable = rng.random((2, 50, 7)) < [[[0.8]], [[0.2]]]
    lifetimes = np.c_[rng.integers(7, size=12), np.sort(rng.integers(60, size=(12, 2)))]
    is_alive = np.zeros((50, 7), bool)
    for arm, start, stop in lifetimes:
        is_alive[start:stop, arm] = True
    expected = available & ~unavailable & is_alive
    masks = ActionMasks.create(50, 7, available, sparse.csr_array(unavailable), lifetimes)
    for start, stop in (0, 50), (13, 14), (20, 45):
        assert np.array_equal(masks.compute_block(slice(start, stop)), expected[start:stop])
        subset = masks.slice_rounds(start, stop)
        assert np.array_equal(subset.compute_block(slice(None)), expected[start:stop])
    renumbered = masks.renumber_arms(np.arange(7)[::-1], 7)
    assert np.array_equal(renumbered.compute_block(slice(None)), expected[:, ::-1])


def test_estimates_respect_masks_for_any_block_size(monkeypatch):
    contexts, masks = make_masks()
    log = make_uniform_log(contexts, masks, available=masks)
    table = gg.replay(log, ["frozen:agent=random", "ucb1"], seeds=1)
    assert not table.uncovered.any()
    assert table.accuracy[1:4].tolist() == pytest.approx([log.rewards.mean()] * 3, abs=0.01)
    assert table.accuracy[4] == pytest.approx((masks * REWARDS).max(axis=1).mean(), abs=0.06)

    monkeypatch.setattr(masks_module, "MAX_BLOCK_ELEMENTS", 700)
    lifetimes = [[0, 0, 1000], *([arm, 0, ROUND_COUNT] for arm in (1, 2, 3))]
    unavailable = sparse.csr_array(contexts * [0, 1, 0, 0])
    compact = replace(log, available=None, unavailable=unavailable, lifetimes=lifetimes)
    assert_frame_equal(gg.replay(compact, ["frozen:agent=random", "ucb1"], seeds=1), table)


@pytest.mark.parametrize("condition", ["feature", "round range"])
def test_support_check_detects_violation_among_available_arms(condition):
    contexts, masks = make_masks()
    support = masks.copy()
    support[slice(1, None, 2) if condition == "feature" else slice(2000, None), 3] = 0
    table = gg.replay(make_uniform_log(contexts, support, available=masks), "frozen:agent=random")
    expected = ((masks - support).sum(axis=1) / masks.sum(axis=1)).mean()
    assert table.uncovered[1] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("train", [0, 0.5])
def test_masked_replay_is_identical_in_both_loops(train):
    contexts, masks = make_masks()
    log = make_uniform_log(contexts, masks, available=masks).slice_rows(900, 1200)
    compiled, python = (
        gg.replay(log, agent, seeds=1, train=train).drop(columns="agent")
        for agent in ("thompson-sampling", PythonAgentWrapper(gg.make_agent("thompson-sampling")))
    )
    assert_frame_equal(compiled, python)


def test_replay_supports_spare_and_retired_arms():
    contexts, masks = make_masks()
    log, agent = make_uniform_log(contexts, masks, available=masks), gg.make_agent("random")
    agent.reset(gg.Problem(1, 3), seed=0)
    agent.add_arms(1)
    agent.retire_arms([0, 1, 3])
    assert gg.replay(log, Frozen(agent)).accuracy[2] == pytest.approx(REWARDS[2])
    masks[0, 2] = 0
    with pytest.raises(ValueError, match="has retired too many of the arms"):
        gg.replay(make_uniform_log(contexts, masks, available=masks), Frozen(agent))


def test_diversity_excludes_arms_that_are_never_available():
    log = Log(None, [0, 2] * 20, [1] * 40, [0.5] * 40, n_arms=3, available=[[1, 0, 1]] * 40)
    assert gg.replay(log, "frozen:agent=random").diversity.tolist() == pytest.approx([1] * 4)


def test_replay_rejects_agent_that_ignores_mask():
    contexts, masks = make_masks()
    with pytest.raises(ValueError, match="played the masked arm 1"):
        gg.replay(make_uniform_log(contexts, masks, available=masks), ScriptedAgent(lambda *_: 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"available": [[1, 1], [1, 0]]}, "row 1 has an action that is not available"),
        ({"unavailable": [[0, 2], [0, 0]]}, "only 0 and 1"),
        ({"available": [[1, 1]]}, "shape"),
        ({"lifetimes": [[0, 0, 2]]}, "row 1 has an action that is not available"),
        ({"lifetimes": [[2, 0, 2]]}, r"has the row \[2, 0, 2]"),
        ({"lifetimes": [0, 0, 2]}, "integer rows"),
        ({"available": np.eye(2), "positions": [0, 1]}, "fewer than the slate size"),
    ],
)
def test_log_rejects_invalid_masks(options, message):
    with pytest.raises(ValueError, match=message):
        Log(None, [0, 1], [0, 1], [0.5, 0.5], n_arms=2, **options)
