"""Events in the released agents, in portfolios and in wrappers."""

import copy

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import (
    Frozen,
    GorthaurEXP3,
    GorthaurTarget,
    HistoryRanker,
    InteractiveCF,
    MostPopular,
    Pretrained,
    SquareCB,
    Trending,
    load,
    save,
)
from gorthaur_agents.core.events import FEED_TIMEOUT
from visit_support import CountingAgent, make_visit_env

# Even users have three of the even arms, and odd users three of the odd ones.
USERS = np.arange(80).repeat(3)
ARMS = USERS % 2 + 2 * ((USERS // 2 + np.arange(240) % 3) % 4)
EVENTS = gg.Events(USERS.tolist(), ARMS, np.ones(240), USERS)


def reset_agent(agent):
    agent.reset(gg.Problem(1, 8), seed=0)
    return agent


def assert_missing_item_is_recommended(agent):
    for user in range(4):
        mask = np.isin(np.arange(8), ARMS[user == USERS], invert=True)
        assert agent.act([1], mask, user_id=user) % 2 == user % 2


def test_most_popular_counts_each_users_reward_once():
    agent = reset_agent(MostPopular())
    agent.observe_events(gg.Events(list("aaabcd"), [0, 0, 0, 1, 1, 2], [1] * 5 + [0], range(6)))
    agent = copy.deepcopy(agent)
    agent.observe_events(gg.Events(list("ad"), [0, 2], [1, 0.5], [6, 7]))
    assert (8 * agent.scores([1]))[:4].tolist() == [1, 2, 0.5, 0]


def test_interactive_cf_learns_groups_from_positive_events():
    agent = reset_agent(InteractiveCF(rank=1))
    for start in range(0, 240, 30):
        agent.observe_events(EVENTS[start : start + 30])
    assert_missing_item_is_recommended(agent)


def test_few_events_do_not_replace_model_from_rewards():
    agent = reset_agent(InteractiveCF()).fit([[1]] * 240, ARMS, ARMS == 3, user_ids=USERS.tolist())
    expected = agent.scores([1], user_id="new")
    agent.observe_events(EVENTS[:30])
    assert np.array_equal(agent.scores([1], user_id="new"), expected)


@pytest.mark.parametrize("wrap", [Pretrained, lambda agent: GorthaurEXP3(["ucb1", agent])])
def test_wrapped_agent_receives_each_event_once(wrap):
    env = make_visit_env()
    gg.run(env, expected := CountingAgent())
    gg.run(env, wrapper := wrap(CountingAgent()))
    inner = wrapper.agent if isinstance(wrapper, Pretrained) else wrapper.members[1]
    assert inner.batches == expected.batches


def test_frozen_agent_learns_only_the_warm_start():
    env = make_visit_env()
    gg.run(env, agent := Frozen(CountingAgent()))
    agent.observe_events(EVENTS)
    assert agent.agent.batches == [env.warm_start_data.events]


def test_trained_agent_skips_the_warm_start():
    env, agent = make_visit_env(organic_feedback=False), Trending()
    gg.run(env, agent)
    gg.run(env, wrapper := Pretrained(agent))
    assert wrapper.agent.state.popularity.feed.event_count == len(env.warm_start_data.events)


def test_stack_plays_as_its_ranker_while_events_arrive():
    env = make_visit_env()
    result = gg.run(env, GorthaurTarget())
    assert result.member_names[-1] == "history-ranker"
    assert (result.member_weights[:, -1] == 1).all()
    assert np.array_equal(result.actions, gg.run(env, HistoryRanker()).actions)


def test_stack_gains_ranker_during_run_without_warm_start():
    env = make_visit_env(warm_start_fraction=0)
    results = [gg.run(env, GorthaurTarget(), engine=engine) for engine in ("compiled", "step")]
    assert np.array_equal(*(result.actions for result in results))
    assert results[0].members["weight"].iloc[-1] == 1


@pytest.mark.parametrize("make", [GorthaurTarget, SquareCB])
def test_first_events_add_ranker_to_live_agent(make, tmp_path):
    agent = make()
    agent.reset(gg.Problem(1, 7), seed=0)
    agent.add_arms(2)
    agent.retire_arms([8])
    decision, stack = agent.decide([1]), getattr(agent, "agent", agent)
    assert "history-ranker" not in stack.member_names
    agent.observe_events(EVENTS)
    agent.observe([1], decision.action, 0, decision=decision)
    save(agent, tmp_path / "a.agent")
    for candidate in agent, load(tmp_path / "a.agent"):
        assert candidate.retired_arms == [8]
        mask = np.isin(np.arange(9), ARMS[:3], invert=True)
        assert candidate.probabilities([1], mask, user_id=0).argmax() == 6


def test_state_moves_between_stacks_with_and_without_ranker():
    source, target = reset_agent(GorthaurTarget()), reset_agent(GorthaurTarget())
    initial_state = target.get_state()
    source.observe_events(EVENTS)
    with pytest.raises(ValueError, match="retired_arms"):
        target.set_state(source.get_state() | {"retired_arms": [99]})
    np.testing.assert_equal(target.get_state(), initial_state)
    for state in source.get_state(), initial_state:
        target.set_state(state)
        np.testing.assert_equal(target.get_state(), state)


def test_rewards_set_the_weights_again_once_events_stop():
    agent, count = reset_agent(GorthaurTarget(members=["history-ranker", "linucb"])), FEED_TIMEOUT
    agent.observe_events(EVENTS)
    contexts = np.random.default_rng(0).integers(2, size=(count, 1))
    log = contexts, np.zeros(count, int), contexts[:, 0]  # the ranker ignores the context
    assert agent.fit(*log).member_weights.tolist() == [1, 0]
    assert agent.fit(*log).member_weights.argmax() == 1


def test_fit_learns_positive_only_pairs_as_events():
    agent, user_ids = reset_agent(GorthaurTarget()), USERS.tolist()
    agent.fit([[1]] * 240, ARMS, np.arange(240) > 0, user_ids=user_ids)
    assert "history-ranker" not in agent.member_names
    agent.fit([[1]] * 240, ARMS, np.ones(240), user_ids=user_ids)
    assert_missing_item_is_recommended(agent)
