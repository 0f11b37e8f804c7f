"""Wrappers, `holdout` and `gg.ceiling` work alike under every protocol."""

from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from scipy.optimize import minimize

import gorthaur_gym as gg
from gorthaur_agents import UCB1, LinUCB, Pretrained
from protocol_support import decode_row, make_env, parametrize_combinations


class FirstArmAgent:
    """Plays the first available arm, and records the rows and the rewards that it sees."""

    def reset(self, problem, seed=None):
        self.rows, self.rewards = set(), []

    def act(self, context, mask=None):
        self.rows.add(decode_row(context) if len(context) >= 6 else 0)
        return 0 if mask is None else int(np.argmax(mask))

    def observe(self, context, action, reward):
        self.rewards.append(reward)


class WithoutArm(gym.Wrapper):
    def reset(self, **arguments):
        context, info = self.env.reset(**arguments)
        return context, self.mask_arm(info)

    def step(self, action):
        *step, info = self.env.step(action)
        return *step, self.mask_arm(info)

    def mask_arm(self, info):
        return info | {"action_mask": info["action_mask"] * [0, 1, 1, 1]}


def make_table_env(rewards, **options):
    return gym.make("Table-v0", dataset=gg.Dataset(np.eye(len(rewards)), rewards), **options)


@parametrize_combinations
def test_identity_wrapper_keeps_every_metric(options):
    expected = gg.run(make_env(**options), UCB1(), holdout=0.2).summary()
    env = wrappers.TransformReward(make_env(**options), lambda reward: reward)
    assert gg.run(env, UCB1(), holdout=0.2).summary() == expected | {"engine": "step"}


def test_added_masks_define_regret_of_slates():
    env = WithoutArm(make_table_env([[1, 0.2, 0.5, 0.4]], slate_size=2, horizon=10))
    result = gg.run(env, FirstArmAgent())
    assert result.regret == pytest.approx(10 * (0.9 - 0.7))
    assert result.ndcg == pytest.approx((0.2 + 0.5 / np.log2(3)) / (0.5 + 0.4 / np.log2(3)))


def test_reward_wrapper_reaches_slots():
    env = make_table_env([[1, 0, 1, 1]], slate_size=3, horizon=2)
    result = gg.run(wrappers.TransformReward(env, lambda r: r / 4), agent := FirstArmAgent())
    assert agent.rewards == [0.25, 0, 0.25] * 2
    assert set(result.omitted_metrics) == {"regret", "uniform", "best_arm", "ceiling", "ndcg"}


def test_wrapper_that_ends_episodes_shows_each_user_once():
    class OneRound(gym.Wrapper):
        def step(self, action):
            context, reward, _, truncated, info = self.env.step(action)
            return context, reward, True, truncated, info

    env = OneRound(make_table_env(np.eye(3), episode_length=5, arrival_order="shuffle"))
    result = gg.run(env, FirstArmAgent())
    assert (result.rewards.sum(), len(result.rewards), result.omitted_metrics) == (1, 3, {})


@parametrize_combinations
def test_holdout_is_equal_in_both_loops(options):
    compiled, stepped = (
        gg.run(
            make_env(**options), LinUCB(), holdout=0.3, horizon=15, engine=engine
        ).new_user_accuracy
        for engine in ("compiled", "step")
    )
    assert 0 < compiled == stepped < 1


@pytest.mark.parametrize(
    "options",
    [
        {"slate_size": 3},
        {"episode_length": 3, "allow_repeats": False},
        {"slate_size": 3, "warm_start_fraction": 0.5},
    ],
)
def test_holdout_measures_users_who_never_arrived(options):
    env = make_env(**options, horizon=1000)
    result = gg.run(env, FirstArmAgent(), holdout=0.2)
    held_out_users = np.flatnonzero(result.user_totals["new_user_accuracy"][1])
    users, rewards = env.dataset.user_indices, env.dataset.rewards
    assert len(held_out_users) == (2 if "warm_start_fraction" in options else 4)
    assert not np.isin(users[result.record.rows], held_out_users).any()
    expected = rewards[np.isin(users, held_out_users), :3]
    if "episode_length" in options:  # a user's second row gets the next three arms
        expected[1::2] = rewards[np.isin(users, held_out_users)][1::2, 3:6]
    assert result.new_user_accuracy == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"slate_size": 2}, (0.9 + 0.5 + 0.8 + 0.6) / 4),
        ({"slate_size": 2, "click_model": "position"}, (1.7 + 1.1 / np.log2(3)) / 4),
        ({"slate_size": 2, "click_model": "cascade"}, (0.95 + 0.92) / 4),
        ({"episode_length": 3}, 0.85),
        ({"episode_length": 3, "allow_repeats": False, "arrival_order": "shuffle"}, 3.2 / 6),
        ({"allow_repeats": False}, 3.3 / 8),
    ],
)
def test_ceiling_matches_hand_computation(options, expected):
    env = make_table_env([[0.9, 0.5, 0.1, 0], [0.1, 0.3, 0.6, 0.8]], **options)
    assert gg.ceiling(env) == pytest.approx(expected)


@pytest.mark.parametrize("diversity", [0.8, 0.95])
def test_ceiling_of_slates_matches_program_over_all_slates(diversity):
    rewards = np.random.default_rng(0).random((3, 5)) * [1, 1, 0.5, 0.3, 0.1]
    slates = np.array([np.isin(range(5), pair) / 2 for pair in combinations(range(5), 2)])

    def compute_margin(policy):
        shares = policy.reshape(3, -1).mean(axis=0) @ slates
        return 1 - shares.std(ddof=1) / shares.mean() / np.sqrt(5) - diversity

    optimum = minimize(
        lambda policy: -policy @ (rewards @ slates.T).ravel() / 3,
        np.tile(np.arange(10) / 45, 3),
        bounds=[(0, 1)] * 30,
        constraints=[
            {"type": "ineq", "fun": compute_margin},
            {"type": "eq", "fun": lambda policy: policy.reshape(3, -1).sum(axis=1) - 1},
        ],
        tol=1e-9,
    )
    ceiling = gg.ceiling(make_table_env(rewards, slate_size=2), diversity)
    assert ceiling == pytest.approx(-optimum.fun, abs=1e-3)


def test_ceiling_rejects_fatigue():
    with pytest.raises(ValueError, match="fatigue"):
        gg.ceiling(make_env(episode_length=3, fatigue="2,1"))


@pytest.mark.parametrize("engine", ["compiled", "step"])
@pytest.mark.parametrize(
    ("retired_arms", "options", "message"),
    [
        ([0, 1, 2], {"slate_size": 4}, "from 1 to 3, not 4"),
        ([0, 1, 2], {"allow_repeats": False}, "no arm is available"),
        ([0, 1, 2], {"drifts": "arm-life:at=0.5,arms=[3,4,5]"}, "no arm is available"),
        (range(6), {}, "no arm is available"),
    ],
)
def test_too_few_unretired_arms_raise(engine, retired_arms, options, message):
    gg.run(make_table_env(np.full((2, 6), 0.5), horizon=20), agent := LinUCB())
    agent.retire_arms(retired_arms)
    with pytest.raises(ValueError, match=message):
        gg.run(make_table_env(np.full((2, 6), 0.5), **options), Pretrained(agent), engine=engine)
