"""Accuracy in each phase, and rounds to recover."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_gym.harness.simulation.phases import (
    compute_phase_metrics,
    compute_recovery_time,
    summarize_recovery,
)


class SwitchingAgent:
    """Select arm 0 before `switch_round`, and arm 1 from then on."""

    def __init__(self, switch_round):
        self.switch_round = switch_round

    def reset(self, problem, seed=None):
        self.round_count = 0

    def act(self, context, mask=None):
        self.round_count += 1
        return int(self.round_count > self.switch_round)

    def observe(self, context, action, reward):
        pass


def run_switching_agent(switch_round, drifts="reward-shift:at=0.4"):
    env = gym.make("Table-v0", dataset=gg.Dataset(None, [[1, 0]]), horizon=100, drifts=drifts)
    return gg.run(env, SwitchingAgent(switch_round))


def test_phase_metrics_match_known_values():
    result = run_switching_agent(switch_round=55)
    columns = ["phase", "start", "rounds", "accuracy", "diversity", "rounds_to_recover"]
    assert result.get_phase_rows() == [
        dict(zip(columns, [1, 0, 40, 1, 0, None], strict=True)),
        pytest.approx(dict(zip(columns, [2, 40, 60, 0.75, 0.5, 15], strict=True))),
    ]
    assert result.phases["accuracy"].tolist() == [1, 0.75]
    assert result.summary().items() >= {"rounds_to_recover": 15, "recovered": 1}.items()


@pytest.mark.parametrize(("switch_round", "expected"), [(40, 0), (94, 54), (95, None), (100, None)])
def test_recovery_requires_tenth_of_phase(switch_round, expected):
    assert run_switching_agent(switch_round).get_phase_rows()[1]["rounds_to_recover"] == expected


def test_summary_counts_unrecovered_phase_in_full():
    summary = run_switching_agent(
        switch_round=100, drifts="reward-cycle:period=0.8"
    ).summary()  # marks at 40 and 80
    assert (summary["rounds_to_recover"], summary["recovered"]) == ((40 + 0) / 2, 0.5)


def test_run_without_drift_has_one_phase():
    result = run_switching_agent(switch_round=100, drifts=())
    assert len(result.phases) == 1
    assert result.summary()["rounds_to_recover"] is None


def test_recovery_baseline_is_first_phase():
    rewards = np.repeat([0, 1, 0.2, 0.5, 1], [10, 10, 20, 5, 15])
    rows = compute_phase_metrics(np.zeros(60, int), rewards, [20, 40, 70], np.ones(2, bool))
    assert [row["rounds_to_recover"] for row in rows] == [None, None, 5]
    assert summarize_recovery(rows) == {"rounds_to_recover": 12.5, "recovered": 0.5}


@pytest.mark.parametrize("recovery_time", [3000, 1_100_000])
def test_recovery_time_is_found_in_noisy_rewards(recovery_time):
    rates = np.repeat([0.5, 0.7], [recovery_time, 200_000])
    rewards = (np.random.default_rng(0).random(len(rates)) < rates).astype(float)
    assert compute_recovery_time(rewards, 0.7, 0.21) == pytest.approx(recovery_time, abs=300)


def test_recovery_time_has_low_false_positive_rate():
    runs = (np.random.default_rng(0).random((200, 20_000)) < 0.3).astype(float)
    false_positive_count = sum(compute_recovery_time(rewards, 0.3, 0.21) != 0 for rewards in runs)
    assert false_positive_count <= 6
