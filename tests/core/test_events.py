import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.core.user_ids import hash_user_id
from gorthaur_gym.core.warm_start import WarmStartData, reset_agent

COLUMNS = {"user_ids": ["a", 7], "arms": [1, 0], "rewards": [1, 0], "timestamps": [5, 9]}


def test_selection_keeps_columns_aligned_and_read_only():
    events = gg.Events(**COLUMNS)
    assert events.user_hashes.tolist() == [hash_user_id("a"), hash_user_id("7")]
    for selection in (events[1:], events[events.rewards == 0]):
        assert selection == gg.Events([7], [0], [0], [9]) != events
        assert not any(column.flags.writeable for column in vars(selection).values())
    assert not events[:0] and not gg.Events([], [], [], [])


def test_datetimes_become_unix_seconds():
    times = np.array(["1970-01-02", "1970-01-01T00:01"], "datetime64[ms]")
    assert gg.Events(**COLUMNS | {"timestamps": times}).timestamps.tolist() == [86400, 60]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("user_ids", ["a"]),
        ("arms", [0.5, 1]),
        ("arms", [-1, 1]),
        ("rewards", [2, 0]),
        ("timestamps", [np.nan, 0]),
    ],
)
def test_invalid_column_is_named(name, values):
    with pytest.raises(ValueError, match=name):
        gg.Events(**COLUMNS | {name: values})


def test_warm_start_arrives_once_as_events_or_as_rewards():
    class RewardAgent:
        def reset(self, problem, seed=None):
            self.calls = []

        def observe(self, context, action, reward):
            self.calls.append((action, reward))

    class EventAgent(RewardAgent):
        def observe_events(self, events):
            self.calls.append(events)

    events = gg.Events(["a"], [0], [1], [0])
    data = WarmStartData(np.ones((1, 1)), np.ones((1, 1)), events=events)
    for agent, expected in ((RewardAgent(), [(0, 1.0)]), (EventAgent(), [events])):
        reset_agent(agent, gg.Problem(1, 1, warm_start_data=data), 0)
        assert agent.calls == expected
