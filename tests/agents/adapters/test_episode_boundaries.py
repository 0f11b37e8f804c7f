"""Episode boundaries under each wrapper, and the schedules that count episodes."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_maskable_policy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import gorthaur_gym as gg
from gorthaur_agents import (
    Frozen,
    GorthaurEXP3,
    GorthaurTarget,
    Pretrained,
    SB3Agent,
    SquareCB,
    as_policy,
)


class EpisodeCounter:
    """Plays arm n in the n-th decision of an episode, and records the ends of episodes."""

    def reset(self, problem, seed=None):
        self.arm_count, self.decision_count, self.episode_ends = problem.n_arms, 0, []

    def scores(self, context):
        return np.eye(self.arm_count)[self.decision_count % self.arm_count]

    def act(self, context, mask=None):
        action = int(np.argmax((1 + self.scores(context)) * (1 if mask is None else mask)))
        self.decision_count += 1
        return action

    def observe(self, context, action, reward):
        pass

    def end_episode(self, terminated):
        self.decision_count = 0
        self.episode_ends.append(terminated)


def make_episodic_env(slate_size=1):
    dataset = gg.Dataset([[1]], np.ones((1, 8)), simulated=True)
    return gym.make(
        "Table-v0", dataset=dataset, horizon=12, episode_length=3, slate_size=slate_size
    )


WRAPPERS = {
    "pretrained": Pretrained,
    "frozen": Frozen,
    "portfolio": lambda agent: GorthaurEXP3([agent]),
    "squarecb": partial(SquareCB, gamma=1e9, floor=0),
    "frozen member": lambda agent: GorthaurEXP3([Frozen(agent)]),
    "frozen nested": lambda agent: Frozen(GorthaurEXP3([GorthaurEXP3([Pretrained(agent)])])),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("slate_size", [1, 2])
def test_wrapper_passes_on_episode_ends(wrapper, slate_size):
    result = gg.run(make_episodic_env(slate_size), WRAPPERS[wrapper](EpisodeCounter()))
    expected = np.arange(3 * slate_size).reshape(3, slate_size)
    # SquareCB scores a slate once, so only its first slot follows the count.
    slot_count = 1 if wrapper == "squarecb" else slate_size
    assert (result.actions.reshape(4, 3, -1)[..., :slot_count] == expected[:, :slot_count]).all()


@pytest.mark.parametrize("slate_size", [1, 2])
def test_policy_keeps_one_episode_for_each_environment(slate_size):
    agent, env = EpisodeCounter(), make_vec_env(partial(make_episodic_env, slate_size), 2)
    agent.reset(gg.Problem(1, 8))
    policy, contexts = as_policy(agent, env), env.reset()
    starts = [True, True], [False, False], [False, True], [True, False]
    actions = [policy.predict(contexts, episode_start=np.array(start))[0] for start in starts]
    first_slots = np.reshape(actions, (4, 2, slate_size))[..., 0] // slate_size
    assert first_slots.tolist() == [[0, 0], [1, 1], [2, 0], [0, 1]]
    policy.predict(contexts, episode_start=np.array([True, False]))
    assert policy.agent.episode_ends == [False, False, True]


@pytest.mark.parametrize("slate_size", [1, 2])
def test_policy_applies_masks_of_maskable_evaluation(slate_size):
    dataset = gg.Dataset([[1]], np.ones((1, 4)), offered=[[0, 1, 0, 1]], simulated=True)
    make_env = partial(gym.make, "Table-v0", dataset=dataset, horizon=5, slate_size=slate_size)
    agent, env = gg.make_agent("random"), make_vec_env(make_env, 2)
    agent.reset(gg.Problem(1, 4), seed=0)
    policy = as_policy(agent, env)
    assert evaluate_maskable_policy(policy, env, n_eval_episodes=2) == (5 * slate_size, 0)
    masks = np.tile([[1, 0, 1, 0]] * 2, slate_size).astype(bool)
    assert set(policy.predict(env.reset(), action_masks=masks)[0].ravel()) <= {0, 2}


@pytest.mark.parametrize(
    "env_id",
    ["sim/MovieLens-Fatigue-v0", pytest.param("MovieLens-Fatigue-v0", marks=pytest.mark.real_data)],
)
def test_frozen_gorthaur_target_keeps_its_users(env_id):
    agent = GorthaurTarget()
    gg.run(env_id, agent, horizon=4000)
    frozen_result = gg.run(env_id, Frozen(agent), seed=1, horizon=1000)
    env = make_vec_env(partial(gym.make, env_id), 2, seed=1)
    _, lengths = evaluate_policy(as_policy(agent, env), env, 20, return_episode_rewards=True)
    assert 1000 / len(frozen_result.episode_starts) > 24
    assert np.mean(lengths) > 24


def play_episodes(agent, episode_count):
    for _ in range(episode_count):
        for _ in range(10):
            agent.observe([1], agent.act([1]), 1)
        agent.end_episode(False)


@pytest.mark.parametrize(
    ("settings", "expected_update_count"),
    [
        ({"train_freq": (1, "episode")}, 30),
        ({"train_freq": (1, "episode"), "gamma": 0.9, "learning_starts": 100}, 20),
        ({"train_freq": [4, "episode"], "gradient_steps": -1}, 280),
        ({"train_freq": (20, "step")}, 15),
    ],
)
def test_dqn_follows_unit_of_train_freq(settings, expected_update_count):
    small_settings = {"net_arch": [], "buffer_size": 300, "batch_size": 2, "learning_starts": 0}
    agent = SB3Agent("DQN", **small_settings | settings)
    agent.reset(gg.Problem(1, 2, episode_length=10), seed=0)
    play_episodes(agent, 3)
    play_episodes(agent := copy.deepcopy(agent), 27)
    assert agent.model._n_updates == expected_update_count


def test_frozen_member_does_not_train_at_episode_end():
    agent = GorthaurEXP3([SB3Agent("DQN", gamma=0.9, buffer_size=9, net_arch=[])])
    agent.reset(gg.Problem(1, 2, episode_length=10), seed=0)
    agent.observe([1], agent.act([1]), 1)
    frozen = Frozen(agent)
    frozen.end_episode(True)
    agent.end_episode(True)
    assert [each.get_state()["members"][0]["feedback_count"] for each in (frozen, agent)] == [0, 1]
