"""Repeats, slates, episodes, fatigue and the warm start."""

import copy
import itertools
import pickle
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from scipy.sparse import csr_array

import gorthaur_gym as gg
from protocol_support import (
    ALL_OPTIONS,
    ARM_COUNT,
    decode_row,
    make_dataset,
    make_env,
    parametrize_combinations,
)


def make_single_user_env(rewards, dataset_options=None, **options):
    dataset = gg.Dataset(None, [rewards], **dataset_options or {})
    env = gym.make("Table-v0", dataset=dataset, **options)
    env.reset(seed=0)
    return env


def collect_steps(env, step_count):
    env.action_space.seed(0)
    steps = []
    for _ in range(step_count):
        steps.append(env.step(env.action_space.sample()))
        if any(steps[-1][2:4]):
            steps.append(env.reset())
    return steps


def test_no_repeats_masks_shown_arms_and_ends_run():
    env = make_single_user_env([1, 0, 1], allow_repeats=False)
    steps = [env.step(arm) for arm in (2, 2, 1, 0)]
    assert [step[1] for step in steps] == [1, 0, 0, 1]
    assert [step[4]["masked_action"] for step in steps] == [False, True, False, False]
    masks = [step[4]["action_mask"].tolist() for step in steps]
    assert masks == [[1, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert [step[3] for step in steps] == [False, False, False, True]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    assert env.reset()[1]["action_mask"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("click_model", "slate", "expected_rewards", "expected_examined", "is_masked"),
    [
        ("independent", [1, 0, 2], [0, 1, 1], [1, 1, 1], False),
        ("independent", [0, 0, 3], [1, 0, 0], [1, 1, 1], True),
        ("cascade", [1, 0, 2], [0, 1, 0], [1, 1, 0], False),
        ("cascade", [3, 1, 2], [0, 0, 1], [1, 1, 1], True),
    ],
)
def test_slate_matches_hand_computed_case(
    click_model, slate, expected_rewards, expected_examined, is_masked
):
    masks = {"offered": [[1, 1, 1, 0]]}
    env = make_single_user_env([1, 0, 1, 1], masks, slate_size=3, click_model=click_model)
    _, reward, _, _, info = env.step(slate)
    assert (reward, info["masked_action"]) == (sum(expected_rewards), is_masked)
    assert info["slot_rewards"].tolist() == expected_rewards
    assert info["examined"].tolist() == expected_examined


def test_position_model_has_logarithmic_examination_and_independent_clicks():
    env = make_single_user_env([0.5] * 3, slate_size=3, click_model="position")
    infos = [env.step([0, 1, 2])[4] for _ in range(4000)]
    examined, clicks = (np.array([i[key] for i in infos]) for key in ("examined", "slot_rewards"))
    assert examined.mean(axis=0) == pytest.approx([1, 0.631, 0.5], abs=0.03)
    assert clicks.mean(axis=0) == pytest.approx([0.5, 0.315, 0.25], abs=0.03)
    assert np.corrcoef(clicks.T) == pytest.approx(np.eye(3), abs=0.06)


@pytest.mark.parametrize("action", [0, [0], [0, 1, 2], [0, 3], [0, -1], [0, 0.5]])
def test_invalid_slate_consumes_no_round(action):
    env = make_single_user_env([1, 1, 1], slate_size=2, horizon=1)
    with pytest.raises(ValueError, match="action"):
        env.step(action)
    assert env.step([0, 1])[1:4] == (2, False, True)


def test_fatigue_matches_hand_computed_case():
    categories = {"arm_categories": [[1, 0], [0, 1], [1, 1]]}
    env = make_single_user_env([1, 0, 1], categories, episode_length=9, fatigue=gg.Fatigue(2, 1))
    steps = [env.step(arm) for arm in (0, 0, 1, 2, 0, 2)]
    counts = [step[0][1:].tolist() for step in steps]
    assert counts == [[1, 0], [2, 0], [1, 1], [1, 2], [2, 1], [2, 1]]
    assert [step[2] for step in steps] == [False] * 5 + [True]
    assert steps[-1][1:4] == (1, True, False)
    assert env.reset()[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("layout", "order", "allow_repeats", "slate_size", "click_model"),
    [
        (layout, order, allow_repeats, *slate)
        for layout, order in [("dense", "sample"), ("masked", "shuffle"), ("sparse", "time")]
        for allow_repeats in (False, True)
        for slate in [(1, "independent"), (2, "independent"), (2, "cascade")]
    ],
)
def test_step_matches_reference(layout, order, allow_repeats, slate_size, click_model):
    options = {"allow_repeats": allow_repeats, "slate_size": slate_size, "click_model": click_model}
    options |= {"episode_length": 5, "fatigue": gg.Fatigue(3, 1), "horizon": 150}
    env = make_env(layout=layout, arrival_order=order, **options)
    dataset = make_dataset("dense" if layout == "dense" else "masked")
    shown_by_user, rng = defaultdict(set), np.random.default_rng(0)

    def list_available_arms(row):
        return [
            arm
            for arm in range(ARM_COUNT)
            if (layout == "dense" or dataset.offered[row, arm])
            and (order != "time" or dataset.arm_timestamps[arm] <= dataset.timestamps[row])
            and (allow_repeats or arm not in shown_by_user[row // 2])
        ]

    context, info = env.reset(seed=0)
    while True:
        row, history = decode_row(context), []
        for step_count in itertools.count(1):
            available_arms = list_available_arms(row)
            assert np.flatnonzero(info["action_mask"]).tolist() == available_arms
            slate = rng.integers(ARM_COUNT, size=slate_size).tolist()
            click_count, has_left = 0, False
            for arm in (arm for arm in dict.fromkeys(slate) if arm in available_arms):
                shown_by_user[row // 2].add(arm)
                if not (click_model == "cascade" and click_count):
                    click_count += dataset.rewards[row, arm]
                    counts = dataset.arm_categories[history[-3:]].sum(axis=0)
                    has_left |= (counts * dataset.arm_categories[arm] > 1).any()
                    history.append(arm)
            context, *outcome, info = env.step(slate if slate_size > 1 else slate[0])
            is_over = step_count == 5 or len(list_available_arms(row)) < slate_size
            is_over |= env.source.round_index == env.horizon
            assert outcome == [click_count, has_left, is_over and not has_left]
            assert decode_row(context) == row
            assert (context[6:] == dataset.arm_categories[history[-3:]].sum(axis=0)).all()
            for slot_mask in env.action_masks().reshape(env.slate_size, -1):
                assert np.flatnonzero(slot_mask).tolist() == list_available_arms(row)
            if is_over or has_left:
                break
        if info["run_complete"]:
            break
        context, info = env.reset()
    assert len(shown_by_user) >= 15


def test_reset_without_seed_brings_next_user_until_run_is_complete():
    dataset = gg.Dataset(None, np.ones((3, 2)), users=["a", "b", "c"], timestamps=[0, 1, 2])
    options = {"arrival_order": "time", "episode_length": 2, "expose_user_id": True}
    env = gym.make("Table-v0", dataset=dataset, **options)
    assert (env.horizon, env.reset(seed=0)[1]["user_id"]) == (6, "a")
    env.step(0)
    assert env.reset()[1]["user_id"] == "b"  # during an episode
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    assert env.reset()[1]["user_id"] == "c"
    assert [env.step(0)[4].get("run_complete") for _ in range(2)] == [None, True]
    assert [env.reset()[1]["user_id"] for _ in range(4)] == ["a", "b", "c", "a"]


def test_reset_after_compiled_run_starts_new_run():
    env = make_env(episode_length=4)
    gg.run(env, "ucb1", horizon=10, engine="compiled")
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset()
    assert (env.source.round_index, env.source.scenario.horizon) == (0, 60)


def test_episode_statistics_cover_one_user():
    env = gym.wrappers.RecordEpisodeStatistics(make_env(episode_length=4, horizon=10))
    env.reset(seed=0)
    collect_steps(env, 14)
    assert list(env.length_queue) == [4, 4, 2, 4]


def test_draws_do_not_depend_on_actions():
    dataset = gg.Dataset(np.eye(9), np.full((9, 3), 0.5), arm_categories=[[1], [0], [0]])
    env = gym.make("Table-v0", dataset=dataset, episode_length=6, fatigue=gg.Fatigue(1, 0))

    def collect_episodes(arms):
        contexts, rewards = [env.reset(seed=0)[0].tolist()], []
        for _ in range(50):
            rewards.append([env.step(arm)[1] for arm in arms][1])
            contexts.append(env.reset()[0].tolist())
        return contexts, rewards

    contexts, rewards = collect_episodes([0, 1, 0, 0])  # the user leaves
    assert (contexts, rewards) == collect_episodes([2, 1, 2, 2, 2, 2])
    assert 10 < sum(rewards) < 40


@pytest.mark.parametrize("layout", ["dense", "masked", "sparse"])
@pytest.mark.parametrize("options", [{}, {"episode_length": 1}, {"arrival_order": "shuffle"}])
def test_splits_partition_users_for_every_seed(layout, options):
    arriving_users, warm_users = {}, {}
    for split in ("test", "validation", "train"):
        settings = {"warm_start_fraction": 0.75, "split": split, "expose_user_id": True}
        env = make_env(layout=layout, horizon=300, **settings, **options)
        for seed in (0, 1):
            env.reset(seed=seed)
            users = {step[-1]["user_id"] for step in collect_steps(env, 300)}
            assert arriving_users.setdefault(split, users) == users
        data = gg.Problem.of(env).warm_start_data
        warm_users[split] = data and set(data.user_ids)
    assert [len(users) for users in arriving_users.values()] == [5, 3, 12]
    assert arriving_users["test"].isdisjoint(warm_users["test"])
    assert warm_users["test"] == arriving_users["train"] | arriving_users["validation"]
    assert warm_users["validation"] == warm_users["test"] - arriving_users["validation"]
    assert warm_users["train"] is None


@pytest.mark.parametrize("convert_rewards", [np.asarray, csr_array])
@pytest.mark.parametrize("convert_masks", [np.asarray, csr_array])
def test_warm_start_data_yields_each_known_reward_once(convert_rewards, convert_masks):
    source = make_dataset("masked")
    rewards, masks = convert_rewards(source.rewards), convert_masks(source.offered)
    dataset = gg.Dataset(source.contexts, rewards, offered=masks)
    data = gym.make("Table-v0", dataset=dataset, warm_start_fraction=0.5).warm_start_data
    rows = list(data.iterate_rows())
    assert len(rows) == 20
    for context, _, arms, row_rewards in rows:
        assert sorted(arms) == np.flatnonzero(source.offered[decode_row(context)]).tolist()
        assert row_rewards.tolist() == source.rewards[decode_row(context), arms].tolist()


@parametrize_combinations
def test_copy_resumes_independently(options):
    env = make_env(**options)
    env.reset(seed=0)
    collect_steps(env, 7)
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = collect_steps(env, 90)
    for restored in copies:
        assert data_equivalence(collect_steps(restored, 90), expected, exact=True)


def test_render_shows_slate_session_mask_and_simulated_fatigue():
    options = {"slate_size": 2, "allow_repeats": False, "episode_length": 3, "fatigue": "4,1"}
    names = {"arm_names": list("abcdef"), "arm_categories": np.eye(6)}
    env = make_single_user_env([1, 0] * 3, names, render_mode="ansi", **options)
    env.step([2, 1])
    assert env.render().splitlines()[:2] == [
        "table (simulated fatigue): 1 of 50,000 rounds",
        "action: c | b, reward 1",
    ]
    assert env.get_snapshot().mask.tolist() == [1, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slate_size": 4}, "slate_size=4 exceeds the 3 arms"),
        ({"slate_size": 3}, "slate_size=3 exceeds the available arms"),
        ({"slate_size": 0}, "slate_size"),
        ({"slate_size": 2, "horizon": 500_000_000}, "500,000,000 rounds with slate_size=2"),
        ({"allow_repeats": "no"}, "allow_repeats"),
        ({"click_model": "scroll"}, "click_model"),
        ({"episode_length": 1.5}, "episode_length"),
        ({"fatigue": gg.Fatigue()}, "fatigue requires episode_length"),
        ({"fatigue": gg.Fatigue(), "episode_length": 2}, "fatigue requires arm_categories"),
        ({"fatigue": "4", "episode_length": 2}, "fatigue must be"),
        ({"fatigue": {"size": 4}, "episode_length": 2}, "fatigue must be"),
        ({"fatigue": [0, 1], "episode_length": 2}, "window"),
        ({"warm_start_fraction": 1}, "warm_start_fraction"),
        ({"warm_start_fraction": 0.01}, "warm_start_fraction"),
        ({"warm_start_fraction": 0.5, "split": "validation"}, "split='validation'"),
        ({"split": "train"}, "split='train' requires"),
    ],
)
@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_impossible_setting_raises_at_construction(make, options, message):
    dataset = gg.Dataset(None, np.ones((2, 3)), offered=[[1, 1, 0], [0, 1, 1]])
    with pytest.raises(ValueError, match=message):
        make("Table-v0", dataset=dataset, **options)


def test_problem_describes_protocol():
    problem = gg.Problem.of(make_env(**ALL_OPTIONS))
    assert (problem.slate_size, problem.episode_length, problem.decision_count) == (2, 3, 120)
    assert (problem.context_type, problem.n_features) == ("real", 9)
    assert problem.warm_start_data.contexts.shape == (10, 9)
