"""The metrics of `run` and `ceiling`, and agent specifications."""

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import UCB1
from support import ScriptedAgent, make_small_env, run_cli


def make_env(contexts, rewards, horizon=1000, drifts=(), reward_noise=0.0, **dataset_options):
    dataset = gg.Dataset(contexts, rewards, simulated=True, **dataset_options)
    options = {"horizon": horizon, "drifts": drifts, "reward_noise": reward_noise}
    return gym.make("Table-v0", dataset=dataset, **options)


def make_constant_agent(arm):
    return ScriptedAgent(lambda context, round_count: arm)


def test_regret_and_references_match_known_values():
    result = gg.run(make_env([[1]], [[0.2, 0.7, 0.3]]), make_constant_agent(0))
    assert result.regret == pytest.approx(500)
    assert result.references == pytest.approx({"uniform": 0.4, "best_arm": 0.7, "ceiling": 0.7})


def test_regret_is_conditional_on_context():
    rewards = [[1, 0], [0, 1], [0, 1]]
    assert gg.run(make_env([[1]] * 3, rewards), make_constant_agent(1)).regret == 0
    result = gg.run(make_env(np.eye(3), rewards), make_constant_agent(1))
    assert result.regret == 1000 - result.rewards.sum() > 0


def test_regret_includes_noise():
    result = gg.run(make_env([[1]], [[0, 1]], reward_noise=0.1), make_constant_agent(0))
    assert result.regret == pytest.approx(800)


def test_regret_is_zero_when_tracking_best_arm():
    env = make_env([[1]], [[0.9, 0.1]], horizon=10, drifts=[gg.drifts.RewardShift(0.5)])
    assert (
        gg.run(env, ScriptedAgent(lambda context, round_count: int(round_count >= 5))).regret == 0
    )
    assert gg.run(env, make_constant_agent(0)).regret == pytest.approx(4)


def test_metrics_are_independent_of_agent_state():
    class ResettingAgent(UCB1):
        def observe(self, context, action, reward):
            self.reset(self.problem, seed=0)

    result = gg.run(make_env([[1]], [[1, 1]]), ResettingAgent(ties="first"))
    assert (result.pulls.tolist(), result.accuracy, result.diversity) == ([1000, 0], 1, 0)


def test_holdout_excludes_users_and_evaluates_agent_copy():
    class MemorizingAgent:
        def reset(self, problem, seed=None):
            self.observed_rows = []

        def observe(self, context, action, reward):
            self.observed_rows.append(int(context.argmax()))

        def act(self, context, mask=None):
            return int(int(context.argmax()) in self.observed_rows)

    env = make_env(np.eye(20), [[0, 1]] * 20, users=np.arange(20) % 10)
    agent = MemorizingAgent()
    result = gg.run(env, agent, holdout=0.3)
    held_out_rows = sorted(set(range(20)) - set(agent.observed_rows))
    assert len(held_out_rows) == 6
    assert held_out_rows[3:] == [row + 10 for row in held_out_rows[:3]]
    assert (result.new_user_accuracy, len(agent.observed_rows)) == (0, 1000)


def test_run_delays_and_drops_feedback():
    agent = ScriptedAgent(lambda context, round_count: int(round_count > 0))
    assert gg.run(make_env([[1]], [[0, 1]]), agent, delay=9).pulls[0] == 10
    gg.run(make_env([[1]], [[0, 1]]), agent, drop=0.4)
    assert len(agent.feedback) == pytest.approx(600, abs=50)


def test_run_rejects_masked_or_invalid_action():
    with pytest.raises(ValueError, match="masked arm 0 in round 0"):
        gg.run(make_env([[1]], [[0, 1]], offered=[[0, 1]]), make_constant_agent(0))
    with pytest.raises(ValueError, match=r"action must be .* not -1\) in round 0"):
        gg.run(make_small_env(), make_constant_agent(-1))


def test_ceiling_respects_diversity_constraint():
    # With two arms, diversity is twice the lower pull frequency.
    env = make_env([[1]], [[0.9, 0.1]])
    assert gg.ceiling(env, 0.5) == pytest.approx(0.75 * 0.9 + 0.25 * 0.1, abs=1e-3)
    # An arm that is never available does not count, but one that is rarely available does.
    env = make_env([[1]], [[0.9, 0.1, 1]], offered=[[1, 1, 0]])
    assert gg.ceiling(env, 0.5) == pytest.approx(0.75 * 0.9 + 0.25 * 0.1, abs=1e-3)
    env = make_env([[1]] * 10, [[1, 1]] * 10, offered=[[1, 0]] * 9 + [[1, 1]])
    assert np.isnan(gg.ceiling(env, 0.3))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("id_", "diversity", "expected"),
    [("RSASM-v0", 0.87, 0.988), ("RSASM-Sparse-v0", 0.59, 0.659), ("Jester-v0", 0.56, 0.647)],
)
def test_ceiling_matches_known_values_on_real_data(id_, diversity, expected):
    assert gg.ceiling(id_, diversity) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("linucv", "did you mean linucb"),
        ("linucb:alfa=1", "did you mean alpha"),
        ("linucb:alpha", "setting 'alpha'.*key=value"),
        ("linucb:alpha=-1", "alpha must be a number"),
        ("gorthaur-exp3:theta=45", "in radians"),
        ("gorthaur-exp3:members=[ucb1", "brackets"),
        ("gorthaur-target:diversity=87", "at most 1"),
    ],
)
def test_make_agent_rejects_invalid_spec(agent, message):
    with pytest.raises(ValueError, match=message):
        gg.make_agent(agent)


def test_agent_name_round_trips():
    name = "gorthaur-wheel:members=[linucb:alpha=2,ridge=3,ucb1],theta=auto,floor=0.1"
    assert gg.make_agent(name).name == name


def test_list_command_shows_ids_and_agents():
    output = run_cli("list").stdout
    assert "cannot be loaded" not in output
    assert all(name in output for name in ("sim/RSASM-Season-v0", "Table-v0", "gorthaur-target"))
