"""Under wrappers and subclasses, each metric is correct or omitted with a reason."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget, LinUCB
from gorthaur_gym.envs.table import TableEnv
from support import ScriptedAgent, make_small_dataset, make_small_env

MEANS = np.array([0.9, 0.6, 0.3, 0.1])
REFERENCE_METRICS = {"regret", "uniform", "best_arm", "ceiling"}
USER_METRICS = {"user_accuracy_p10", "user_accuracy_median"}
RECORD_METRICS = {"novelty", "user_diversity", "repeat_rate", "first_time_accuracy"}
DRIFTS = ["reward-shift:at=0.5"]


def make_context_free_env(horizon=400):
    return TableEnv(gg.Dataset(None, [MEANS] * 10), horizon)


def make_rated_env():
    dataset = make_small_dataset(masked=True)
    tables = {"offered": dataset.offered, "ratings": 1 + 4 * dataset.rewards}
    return TableEnv(gg.Dataset(dataset.contexts, dataset.rewards, **tables), 300, drifts=DRIFTS)


def make_constant_agent(arm):
    return ScriptedAgent(lambda context, round_count: arm)


def assert_omitted(result, expected_metrics):
    assert set(result.omitted_metrics) == expected_metrics
    summary = result.summary()
    for metric, reason in result.omitted_metrics.items():
        assert summary.get(metric) is None
        assert metric in summary["omitted_metrics"]
        assert reason in summary["omitted_metrics"]


class RandomMasks(gym.Wrapper):
    def reset(self, **arguments):
        self.rng, self.masks = np.random.default_rng(0), []
        context, info = self.env.reset(**arguments)
        return context, self.add_mask(info)

    def step(self, action):
        *step, info = self.env.step(action)
        return *step, self.add_mask(info)

    def add_mask(self, info):
        mask = info.get("action_mask", np.ones(self.action_space.n, np.int8)).copy()
        kept_arm = self.rng.choice(np.flatnonzero(mask))
        mask &= self.rng.random(len(mask)) < 0.4
        mask[kept_arm] = 1
        self.masks.append(mask.copy())
        return info | {"action_mask": mask}


class FirstAvailableArm(ScriptedAgent):
    def act(self, context, mask=None):
        return int(mask.argmax())


class PassThrough(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)


class RepeatAction(gym.Wrapper):
    def step(self, action):
        step = self.env.step(action)
        return step if step[3] else self.env.step(action)


class StepInReset(gym.Wrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        context, *_, info = self.env.step(0)
        return context, info


class FixedSeed(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=7)


class RemoveMasks(gym.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


class DelayRewards(gym.Wrapper):
    def reset(self, **arguments):
        self.rewards = deque([0.0])
        return self.env.reset(**arguments)

    def step(self, action):
        context, reward, *rest = self.env.step(action)
        self.rewards.append(reward)
        return context, self.rewards.popleft(), *rest


class ZeroFirstArm(TableEnv):
    def step(self, action):
        context, reward, *rest = super().step(action)
        return context, reward if action else 0.0, *rest


def test_run_oracle_has_no_regret_under_added_masks():
    result = gg.run(RandomMasks(make_context_free_env(20_000)), FirstAvailableArm(None))
    assert (result.regret, result.omitted_metrics) == (0, {})


def test_run_reference_metrics_follow_added_masks():
    env = RandomMasks(make_context_free_env())
    result = gg.run(env, "random")
    masks = np.array(env.masks[:400])
    values = masks * MEANS
    assert result.regret == pytest.approx((values.max(axis=1) - MEANS[result.actions]).sum())
    assert result.references == pytest.approx(
        {
            "uniform": (values.sum(axis=1) / masks.sum(axis=1)).mean(),
            "best_arm": values.mean(axis=0).max(),
            "ceiling": values.max(axis=1).mean(),
        }
    )


def test_run_added_masks_combine_with_dataset_masks():
    offered = make_small_dataset(masked=True).offered
    env = RandomMasks(TableEnv(gg.Dataset(np.eye(40), [[*MEANS, 0]] * 40, offered=offered), 300))
    result = gg.run(env, FirstAvailableArm(None), holdout=0.2)
    assert (result.regret, result.omitted_metrics) == (0, {})


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.RecordEpisodeStatistics,
        wrappers.OrderEnforcing,
        PassThrough,
        lambda env: wrappers.TimeLimit(env, 300),
        lambda env: wrappers.TransformObservation(env, np.float32, gym.spaces.Box(0, 1, (6,))),
        lambda env: wrappers.ClipReward(env, 0, 1),
        lambda env: pytest.importorskip("stable_baselines3.common.monitor").Monitor(env),
    ],
)
def test_run_transparent_wrapper_keeps_all_metrics(wrap):
    env = make_rated_env()
    expected = gg.run(env, "ucb1", holdout=0.2, engine="step").summary()
    assert gg.run(wrap(env), "ucb1", holdout=0.2).summary() == expected


def test_run_holdout_adds_no_monitored_episode():
    env = wrappers.RecordEpisodeStatistics(make_small_env())
    result = gg.run(PassThrough(env), "ucb1", holdout=0.2)
    assert list(env.return_queue) == [result.rewards.sum()]


def test_run_scaled_rewards_omit_reference_metrics():
    expected = gg.run(make_rated_env(), "random", holdout=0.2)
    env = wrappers.TransformReward(make_rated_env(), lambda reward: reward / 2)
    result = gg.run(env, "random", holdout=0.2)
    assert_omitted(result, REFERENCE_METRICS)
    assert result.user_accuracies == pytest.approx(expected.user_accuracies / 2)
    assert result.new_user_accuracy == expected.new_user_accuracy / 2
    assert result.mean_rating == expected.mean_rating


@pytest.mark.parametrize("arm", [0, 1])
def test_run_detects_changed_reward_of_any_arm(arm):
    result = gg.run(ZeroFirstArm(gg.Dataset(None, [MEANS]), 100), make_constant_agent(arm))
    assert_omitted(result, REFERENCE_METRICS)


def test_run_detects_changed_reward_that_agent_never_receives():
    env = wrappers.ClipReward(gym.make("Control-v0", horizon=100), 0.5, 1)
    result = gg.run(env, ScriptedAgent(lambda context, round_count: int(context.argmax())))
    assert result.accuracy == 1
    assert_omitted(result, REFERENCE_METRICS)


def test_run_uncopyable_wrapper_requires_every_arm_pulled():
    env = PassThrough(make_context_free_env())
    env.lock = threading.Lock()
    assert_omitted(gg.run(env, "random", holdout=0.2), set())
    assert_omitted(gg.run(env, make_constant_agent(0)), REFERENCE_METRICS)


def test_run_delayed_rewards_omit_user_metrics():
    assert_omitted(
        gg.run(DelayRewards(make_small_env()), "random"),
        REFERENCE_METRICS | USER_METRICS | {"first_time_accuracy"},
    )


def test_run_changed_observations_omit_regret():
    env = wrappers.TransformObservation(make_small_env(), np.zeros_like, None)
    result = gg.run(env, "random")
    assert_omitted(result, {"regret", "ceiling"})
    assert result.references.items() < gg.run(make_small_env(), "random").references.items()


def test_run_permuted_actions_keep_regret():
    env = wrappers.TransformAction(make_context_free_env(), lambda arm: 3 - arm, None)
    assert gg.run(env, make_constant_agent(3)).regret == 0
    assert gg.run(env, make_constant_agent(0)).regret == pytest.approx(400 * 0.8)


@pytest.mark.parametrize("action_space", [None, gym.spaces.Discrete(3)])
def test_run_unreachable_arm_omits_regret_and_target_status(action_space):
    env = wrappers.TransformAction(make_context_free_env(), lambda arm: max(arm, 1), action_space)
    assert_omitted(gg.run(env, GorthaurTarget(0.5)), REFERENCE_METRICS | {"target_status"})


def test_run_removed_masks_omit_mean_rating():
    result = gg.run(RemoveMasks(make_rated_env()), "random")
    assert_omitted(result, REFERENCE_METRICS | {"mean_rating"})


@pytest.mark.parametrize("wrap", [RepeatAction, StepInReset])
def test_run_skipped_rounds_omit_table_metrics(wrap):
    result = gg.run(wrap(make_small_env(drifts=DRIFTS)), "random", holdout=0.2)
    other_metrics = {"rounds_to_recover", "recovered", "new_user_accuracy"}
    assert_omitted(result, REFERENCE_METRICS | USER_METRICS | RECORD_METRICS | other_metrics)


def test_run_wrapper_may_replace_seed_and_drop_options():
    env, agent = make_small_env(drifts=DRIFTS), make_constant_agent(1)
    expected = gg.run(env, agent, seed=7, horizon=100, holdout=0.2, engine="step").summary()
    result = gg.run(FixedSeed(env), agent, seed=7, horizon=100, holdout=0.2)
    assert result.summary() == expected
    expected_regret = gg.run(env, agent, seed=7).regret
    assert gg.run(FixedSeed(env), agent, seed=1).regret == expected_regret


def test_run_unmet_target_under_added_masks_has_no_status():
    class FirstArmOnly(RandomMasks):
        def add_mask(self, info):
            self.masks.append([1, not self.masks, 0, 0])  # after the first round
            return {"action_mask": np.array(self.masks[-1], np.int8)}

    result = gg.run(FirstArmOnly(make_context_free_env()), GorthaurTarget(0.9))
    assert_omitted(result, {"target_status"})
    assert result.diversity_target == 0.9


def test_ceiling_rejects_unknown_wrapper():
    env = make_context_free_env()
    assert gg.ceiling(wrappers.RecordEpisodeStatistics(env)) == pytest.approx(0.9)
    with pytest.raises(ValueError, match="wrapper or subclass"):
        gg.ceiling(RandomMasks(env))


def test_run_max_episode_steps_equals_horizon():
    agent = "epsilon-beginning:per_situation=true"
    result = gg.run(gym.make("Control-v0", max_episode_steps=2000), agent)
    assert result.accuracy == gg.run("Control-v0", agent, horizon=2000).accuracy
    assert result.accuracy == pytest.approx(0.928, abs=0.001)


@pytest.mark.parametrize("horizon", [None, 200])
@pytest.mark.parametrize("wrap", [wrappers.RecordEpisodeStatistics, PassThrough])
def test_run_time_limit_scales_drifts_and_keeps_all_held_out_users(wrap, horizon):
    env = make_small_env(drifts=DRIFTS, n_rows=200)
    expected = gg.run(env, "linucb", horizon=30, holdout=0.5, engine="step")
    limited = wrappers.TimeLimit(wrap(wrappers.TimeLimit(env, 30)), 100)
    result = gg.run(limited, "linucb", horizon=horizon, holdout=0.5)
    assert gg.Problem.of(limited).horizon == 30
    assert (result.marks, result.summary()) == ([15], expected.summary())


@pytest.mark.parametrize("integer", [np.int64, np.int8, np.uint8])
def test_run_accepts_numpy_integers(integer):
    options = {"seed": 1, "horizon": 127, "delay": 127}
    result = gg.run(
        make_small_env(), "linucb", **{key: integer(value) for key, value in options.items()}
    )
    assert result.summary() == gg.run(make_small_env(), "linucb", **options).summary()
    assert type(result.seed) is int


@pytest.mark.parametrize("share_agent", [False, True])
@pytest.mark.parametrize("wrap", [lambda env: env, wrappers.RecordEpisodeStatistics, RandomMasks])
def test_run_threads_get_single_threaded_results(wrap, share_agent):
    shared_env, shared_agent = wrap(make_small_env(horizon=3000)), LinUCB()

    def run_seed(seed):
        env = wrap(make_small_env(horizon=3000)) if share_agent else shared_env
        agent = shared_agent if share_agent else LinUCB()
        return gg.run(env, agent, seed=seed, holdout=0.2).summary()

    expected = list(map(run_seed, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_seed, range(4))) == expected


def test_run_may_be_nested_in_agent_reset():
    env = make_small_env()

    class WarmStarted(ScriptedAgent):
        def reset(self, problem, seed=None):
            super().reset(problem, seed)
            gg.run(env, "random", horizon=10)

    expected_regret = gg.run(env, make_constant_agent(0)).regret
    assert gg.run(env, WarmStarted(lambda context, round_count: 0)).regret == expected_regret
