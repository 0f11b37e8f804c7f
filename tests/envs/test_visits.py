"""`arrival_order="visits"`."""

import pickle
import tracemalloc
from dataclasses import replace
from datetime import timedelta

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import data_equivalence

import gorthaur_gym as gg
from gorthaur_agents import UCB1
from gorthaur_gym.core.registry import get_agent_entry_points
from gorthaur_gym.datasets.alignment import align_dataset
from gorthaur_gym.datasets.event_log import EventLog
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.harness.simulation.user_split import split_env
from support import PEER_MARKS
from visit_support import START_TIME, CountingAgent, list_visits, make_log, make_visit_env

OPTIONS = [
    {},
    {"allow_repeats": True, "slate_size": 1},
    {"warm_start_fraction": 0, "visit_gap": 0},
    {"visit_gap": 20_000, "slate_size": 25},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_rounds_equal_pandas_computation(options):
    log = make_log()
    env, visits = make_visit_env(log, **options), list_visits(log, **options)
    names, rng = np.array(env.dataset.arm_names), np.random.default_rng(0)
    assert env.horizon == len(visits) > 10
    delivered = list(env.warm_start_data.events.timestamps) if env.warm_start_data else []
    _, info = env.reset(seed=0)
    for visit in visits.itertuples():
        assert info["user_id"] == visit.user
        assert set(names[info["action_mask"] == 1]) == visit.available
        delivered += list(info["events"].timestamps)
        assert delivered == sorted(log["timestamp"][log["timestamp"] < visit.start])
        slate = rng.choice(np.flatnonzero(info["action_mask"]), env.slate_size, replace=False)
        _, reward, _, truncated, info = env.step(slate if env.slate_size > 1 else slate[0])
        assert reward == len(visit.relevant & set(names[slate]))
    assert truncated and not info["events"]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_metrics_equal_pandas_computation(options):
    log = make_log()
    env, visits = make_visit_env(log, **options), list_visits(log, **options)
    result, size = gg.run(env, CountingAgent()), env.slate_size
    slates = np.array(env.dataset.arm_names)[result.actions.reshape(-1, size)]
    is_hit = np.array(
        [np.isin(*pair) for pair in zip(slates, map(list, visits["relevant"]), strict=True)]
    )
    reachable_counts = np.array([len(v.relevant & v.available) for v in visits.itertuples()])
    expected = {
        "accuracy": is_hit.mean(),
        "first_visit_accuracy": is_hit[visits["is_first"]].mean(),
        "return_visit_accuracy": is_hit[~visits["is_first"]].mean(),
        "uniform": (reachable_counts / visits["available"].map(len)).mean(),
        "ceiling": reachable_counts.clip(max=size).mean() / size,
        "regret": reachable_counts.clip(max=size).sum() - is_hit.sum(),
    }
    expected["recall"] = (is_hit.sum(axis=1) / visits["relevant"].map(len)).mean()
    expected["hit_rate"] = is_hit.any(axis=1).mean()
    relevant, old_items = visits["relevant"].explode(), visits["old_items"][0]
    hits = pd.Series(slates[is_hit])
    for name, is_old in (("new_item_recall", False), ("old_item_recall", True)):
        count = (relevant.isin(old_items) == is_old).sum()
        expected[name] = (hits.isin(old_items) == is_old).sum() / count if count else None
    if size > 1:
        discounts = 1 / np.log2(np.arange(size) + 2)
        ideal_gains = [discounts[:count].sum() or 1 for count in reachable_counts]
        expected["ndcg"] = (is_hit @ discounts / ideal_gains).mean()
    assert {name: result.summary()[name] for name in expected} == pytest.approx(expected)
    assert gg.ceiling(env) == pytest.approx(expected["ceiling"])


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=PEER_MARKS.get(kind, ()))
        # The first two need a trained agent. The others are slow, and get no further information.
        for kind in sorted(get_agent_entry_points().keys() - {"frozen", "saved", "mabwiser", "sb3"})
    ],
)
def test_last_events_change_no_earlier_action(kind):
    log = make_log()
    # A pause separates the last events from every earlier visit.
    is_late = log["timestamp"] > log["timestamp"].quantile(0.85)
    log["timestamp"] += 10_000 * is_late
    changed, rng = log.copy(), np.random.default_rng(0)
    for column in ("user", "item", "rating"):
        changed.loc[is_late, column] = rng.permutation(log[column][is_late].to_numpy())
    earlier_count = len(list_visits(log).query(f"start < {log['timestamp'][is_late].min()}"))
    results = [
        gg.run(make_visit_env(each, horizon=earlier_count + 12), kind) for each in (log, changed)
    ]
    assert np.array_equal(*(result.actions[:earlier_count] for result in results))
    assert not np.array_equal(*(result.actions for result in results))


class ObservingUCB1(UCB1):
    def observe_events(self, events):
        for arm, reward in zip(events.arms.tolist(), events.rewards.tolist(), strict=True):
            self.observe([1], arm, reward)


@pytest.mark.parametrize("options", [{}, {"delay": 2, "drop": 0.3}], ids=str)
def test_both_loops_deliver_the_same_events(options):
    env = make_visit_env()
    compiled, step = (
        gg.run(env, ObservingUCB1(), engine=engine, **options) for engine in ("compiled", "step")
    )
    assert np.array_equal(compiled.actions, step.actions)
    without_events = gg.run(make_visit_env(organic_feedback=False), ObservingUCB1(), **options)
    assert not np.array_equal(compiled.actions, without_events.actions)


def test_without_organic_feedback_only_the_warm_start_arrives():
    env, agent = make_visit_env(organic_feedback=False), CountingAgent()
    gg.run(env, agent)
    assert agent.batches == [env.warm_start_data.events]
    assert "events" not in env.reset(seed=0)[1]


def test_warm_start_table_has_only_earlier_rewards():
    log = make_log()
    env = make_visit_env(log)
    data, names = env.warm_start_data, env.dataset.arm_names
    likes = log[(log["timestamp"] < np.sort(log["timestamp"])[300]) & (log["rating"] >= 3)]
    pairs = zip(*data.rewards.nonzero(), strict=True)
    assert {(data.user_ids[row], names[arm]) for row, arm in pairs} == set(
        zip(likes["user"], likes["item"], strict=True)
    )


def test_validation_split_replays_the_last_fifth_of_the_warm_start():
    log = make_log()
    warm_start = log[log["timestamp"] < np.sort(log["timestamp"])[300]]
    env = split_env(make_visit_env(log), None, 0).tuning
    expected_env = make_visit_env(warm_start, warm_start_fraction=0.8)
    results = [gg.run(each, CountingAgent()) for each in (env, expected_env)]
    assert np.array_equal(results[0].slot_rewards, results[1].slot_rewards)
    assert results[0].references == pytest.approx(results[1].references)
    assert results[0].rewards.any()


def test_tuning_ignores_the_events_after_the_warm_start():
    log = make_log()
    is_late = log["timestamp"] >= np.sort(log["timestamp"])[300]
    changed = log.assign(rating=log["rating"].mask(is_late, 6 - log["rating"]))
    results = [
        run_grid([make_visit_env(each)], ["trending"], seeds=1, jobs=1, tuning_trials=4)
        for each in (log, changed)
    ]
    assert results[0].trials["value"].tolist() == results[1].trials["value"].tolist()
    assert results[0].trials["value"].nunique() > 1
    assert results[0].runs["accuracy"][0] != results[1].runs["accuracy"][0]


def test_diversity_target_is_met_on_a_history():
    free, constrained = (
        gg.run("sim/Shop-History-v0", f"gorthaur-target:diversity={target}") for target in (0, 0.95)
    )
    assert constrained.target_status == "met"
    assert constrained.diversity > free.diversity


def test_wrapper_keeps_events_and_metrics():
    env = make_visit_env()
    wrapped = gym.wrappers.TransformReward(env, lambda reward: reward)
    assert gg.run(wrapped, CountingAgent()).summary() == gg.run(env, CountingAgent()).summary()


def test_run_resumes_after_pickling():
    env = make_visit_env()
    env.reset(seed=0)
    env.step([0, 1, 2])
    copies = env, pickle.loads(pickle.dumps(env))
    assert data_equivalence(*([each.step([1, 2, 3]) for _ in range(9)] for each in copies))


@pytest.mark.parametrize(
    ("convert", "default_gap"),
    [
        (lambda seconds: seconds * 1000, 1800),
        (lambda seconds: pd.to_datetime(seconds - START_TIME, unit="s"), 1800),
        (lambda seconds: pd.to_datetime(seconds, unit="s").astype(str), 1800),
        (lambda seconds: seconds - START_TIME, 0),
    ],
)
def test_default_gap_follows_the_kind_of_timestamps(convert, default_gap):
    log = make_log()
    env = make_visit_env(log.assign(timestamp=convert(log["timestamp"])))
    assert env.horizon == len(list_visits(log, visit_gap=default_gap))
    assert np.ptp(env.dataset.events.timestamps) == np.ptp(log["timestamp"])
    env = make_visit_env(log, visit_gap=timedelta(hours=5))
    assert env.horizon == len(list_visits(log, visit_gap=18_000))


def test_click_after_view_in_one_visit_is_relevant_in_its_situation():
    rows = [
        ("a", "x", "view", 0, "home"),
        ("b", "x", "view", 5, "work"),
        ("b", "x", "buy", 6, "home"),
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "event", "timestamp", "place"])
    dataset = gg.Dataset.from_events(log, {"view": 0, "buy": 0.5}, context_columns="place")
    assert dataset.events == gg.Events(["a", "b", "b"], [0, 0, 0], [0, 0, 0.5], [0, 5, 6])
    env = gym.make(
        "Table-v0", dataset=dataset, arrival_order="visits", allow_repeats=False, visit_gap=1
    )
    context, _ = env.reset(seed=0)
    assert dataset.feature_names[context.argmax()] == "place=work"
    assert env.step(0)[1:4] == (1, False, True)


def test_summed_ratings_count_only_earlier_events():
    log = pd.DataFrame({"user": 1, "item": 1, "rating": [-1, 2, 2], "timestamp": [3, 1, 2]})
    dataset = gg.Dataset.from_ratings(log, threshold=3, repeats="sum")
    assert dataset.events.rewards.tolist() == [0, 1, 0]


def test_alignment_renumbers_the_arms_of_events():
    dataset = make_visit_env().dataset
    problem = gg.Problem(1, dataset.n_arms, arm_names=dataset.arm_names[::-1])
    assert np.array_equal(
        align_dataset(dataset, problem).events.arms, dataset.n_arms - 1 - dataset.events.arms
    )


def test_memory_does_not_grow_with_users_times_items():
    size, rng = 30_000, np.random.default_rng(0)
    log = EventLog(*rng.integers(size, size=(2, size)), np.ones(size), np.arange(size))
    dataset = gg.Dataset(None, log.build_reward_table((size, size)), event_log=log)
    gg.run(make_visit_env(), CountingAgent())  # compiles
    tracemalloc.start()
    options = {"warm_start_fraction": 0.5, "allow_repeats": False, "horizon": 300}
    env = gym.make("Table-v0", dataset=dataset, arrival_order="visits", **options)
    gg.run(env, CountingAgent()).summary()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 30e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": make_log().drop(columns="timestamp")}, "with timestamps, but .* has none"),
        ({"log": make_log().assign(timestamp=5)}, "no visit after the warm start"),
        ({"warm_start_fraction": 1}, "no visit after the warm start"),
        ({"visit_gap": -1}, "visit_gap"),
        ({"episode_length": 3}, "cannot be combined with episode_length"),
        ({"drifts": [gg.drifts.SensorLoss(0.5)]}, "cannot be combined with drifts"),
    ],
)
def test_invalid_history_names_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        make_visit_env(**options)


def test_options_that_do_not_apply_are_rejected():
    dataset = make_visit_env().dataset
    with pytest.raises(ValueError, match="cannot be combined with holdout"):
        gg.run(make_visit_env(), CountingAgent(), holdout=0.2)
    with pytest.raises(ValueError, match="require arrival_order='visits'"):
        gym.make("Table-v0", dataset=dataset, visit_gap=60)
    with pytest.raises(ValueError, match="positive warm_start_fraction"):
        split_env(make_visit_env(warm_start_fraction=0), None, 0)
    masked = replace(dataset, offered=dataset.ratings > 0)
    with pytest.raises(ValueError, match="unrated='masked'"):
        gym.make("Table-v0", dataset=masked, arrival_order="visits")
    with pytest.raises(ValueError, match=r"event_log\.arms"):
        replace(dataset, event_log=EventLog([0], [dataset.n_arms], [1], [0]))


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "event_count", "visit_count"),
    [
        ("MovieLens", 100_000, 519),
        ("MovieTweetings", 100_000, 11_857),
        ("OnlineRetail", 397_924, 2673),
    ],
)
def test_real_history_has_its_documented_size(name, event_count, visit_count):
    env = gym.make(f"{name}-History-v0")
    assert (len(env.dataset.events), env.horizon) == (event_count, visit_count)
