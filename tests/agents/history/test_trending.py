"""`Trending`, and through it the rules that all agents with `observe_events` share."""

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Trending, load, save
from gorthaur_agents.core.events import FEED_TIMEOUT
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.warm_start import WarmStartData, reset_agent


def make_events(arms, timestamps, rewards=None):
    return Events(
        [f"{time} {index}" for index, time in enumerate(timestamps)],
        arms,
        rewards or [1] * len(arms),
        timestamps,
    )


def make_agent(half_life, *batches):
    agent = Trending(half_life)
    agent.reset(gg.Problem(1, 3), seed=0)
    for events in batches:
        agent.observe_events(events)
    return agent


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (86_400, 1.7e9), (1e-3, -5)])
def test_reward_loses_half_its_weight_in_a_half_life(unit, origin):
    # The last event is 100 units after the first, and 10 and 20 units after the two others.
    timestamps = origin + unit * np.array([0, 80, 90, 100])
    agent = make_agent(0.1, make_events([0, 0, 1, 2], timestamps, [0, 1, 1, 0.5]))
    weights = np.array([0.5 ** (1 + 10 / 9), 0.5, 0.5])
    assert agent.scores([1]) == pytest.approx(weights / weights.sum())


def test_scores_do_not_depend_on_batches_or_their_order_inside():
    events = make_events([0, 1, 2, 1, 0, 2], [0, 500, 990, 995, 999, 1000])
    expected = make_agent(0.002, events).scores([1])
    assert make_agent(0.002, events[:1], events[1:4], events[4:]).scores([1]) == pytest.approx(
        expected
    )
    assert make_agent(0.002, events[::-1]).scores([1]) == pytest.approx(expected)


@pytest.mark.parametrize(("count_repeats", "expected"), [(False, 0.5), (True, 0.75)])
def test_users_repeats_count_only_on_request(count_repeats, expected):
    agent = Trending(None, count_repeats)
    agent.reset(gg.Problem(1, 2))
    agent.observe_events(Events(list("aaab"), [0, 0, 0, 1], [1] * 4, range(4)))
    assert agent.scores([1])[0] == expected


def test_placeholder_date_does_not_stretch_half_life():
    arms, timestamps = [0] * 150 + [1] * 50, 1.7e9 + np.arange(200.0)
    timestamps[0] = 0
    assert make_agent(0.05, make_events(arms, timestamps)).act([1]) == 1


def test_without_events_score_is_mean_reward():
    agent = make_agent(None).fit([[1]] * 4, [0, 0, 1, 1], [1, 1, 0, 0])
    assert agent.scores([1]).tolist() == [0.75, 0.25, 0.5]
    data = WarmStartData(np.ones((2, 1)), np.array([[1.0, 0, 1], [1, 0, 0]]))
    agent.reset(gg.Problem(1, 3, warm_start_data=data))
    assert agent.scores([1]).tolist() == [0.75, 0.25, 0.5]


def test_hit_counts_once_while_events_arrive():
    agent = make_agent(None, make_events([0], [0]))
    agent.observe([1], 1, 1)  # no events have arrived between rewards
    agent.observe_events(make_events([0], [1]))
    agent.observe([1], 2, 1)
    agent.observe_events(make_events([2], [2]))
    assert agent.scores([1]).tolist() == [0.5, 0.25, 0.25]
    agent.fit([[1]] * FEED_TIMEOUT, [2] * FEED_TIMEOUT, [1] * FEED_TIMEOUT)
    assert agent.scores([1]) == pytest.approx([0.4, 0.2, 0.4])


@pytest.mark.parametrize("reset", [reset_agent, Trending.reset])
def test_warm_start_is_learned_once(reset):
    data = WarmStartData(np.ones((1, 1)), np.array([[1.0, 0, 0]]), events=make_events([0], [0]))
    reset(agent := Trending(None), gg.Problem(1, 3, warm_start_data=data), 0)
    agent.observe_events(make_events([1], [1]))
    assert agent.scores([1]).tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (make_events([0, 3], [0, 1]), "arm 3, expected 0 to 2"),
        (Events([1.5], [0], [1], [0]), "user_id must be"),
        (Events([None], [0], [1], [0]), "not None"),
        ([("ann", 0, 1, 0)], "must be a gorthaur_gym.Events"),
    ],
)
def test_invalid_events_change_nothing(events, message):
    agent = make_agent(0.1, make_events([1], [0]))
    expected = agent.get_state()
    with pytest.raises(ValueError, match=message):
        agent.observe_events(events)
    np.testing.assert_equal(agent.get_state(), expected)


def test_saved_agent_continues_with_added_arms(tmp_path):
    agent = make_agent(0.5, make_events([0, 1], [0, 10]))
    save(agent, tmp_path / "a.agent")
    agent = load(tmp_path / "a.agent")
    agent.add_arms()
    agent.observe_events(make_events([3], [20]))
    assert agent.scores([1]) == pytest.approx(np.array([1, 4, 0, 8]) / 13)
