"""The options `arrival_order` and `expose_user_id`, in the environments and in runs."""

import tracemalloc
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from scipy.sparse import csr_array

import gorthaur_gym as gg
from gorthaur_gym.harness.grid.entries import disambiguate_labels, make_env_entry
from support import ScriptedAgent, make_small_dataset

ROW_COUNT = 40
ARM_TIMESTAMPS = np.array([9.0, 3, 0, 15, 6])
MASKED = replace(
    make_small_dataset(ROW_COUNT, masked=True),
    timestamps=np.random.default_rng(0).integers(-1, 20, ROW_COUNT),
    arm_timestamps=ARM_TIMESTAMPS,
)
DATASETS = {
    "unmasked": replace(MASKED, offered=None),
    "dense": MASKED,
    "sparse": replace(MASKED, rewards=csr_array(MASKED.rewards), offered=csr_array(MASKED.offered)),
}
parametrize_datasets = pytest.mark.parametrize("dataset", DATASETS.values(), ids=DATASETS)
parametrize_orders = pytest.mark.parametrize("order", ["shuffle", "time"])


def make_env(order, dataset=MASKED, **options):
    return gym.make(
        "Table-v0", dataset=dataset, arrival_order=order, expose_user_id=True, **options
    )


def collect_infos(env, seed=0):
    """Return the info of each round. The default user id is the row index."""
    infos, truncated = [env.reset(seed=seed)[1]], False
    while not truncated:
        *_, truncated, info = env.step(0)
        infos.append(info)
    return infos[:-1]


def collect_rows(env, seed=0):
    return [info["user_id"] for info in collect_infos(env, seed)]


class RecordingAgent(ScriptedAgent):
    """Selects the first available arm, and records each user id."""

    uses_user_id = True

    def __init__(self):
        self.user_ids = []

    def reset(self, problem, seed=None):
        super().reset(problem)
        self.horizon = problem.horizon

    def act(self, context, mask=None, user_id=None):
        self.user_ids.append(user_id)
        return 0 if mask is None else int(np.argmax(mask))

    def observe(self, context, action, reward, user_id=None):
        pass


def test_shuffle_presents_each_row_once_in_seeded_order():
    env = make_env("shuffle")
    rows = collect_rows(env)
    assert sorted(rows) == list(range(ROW_COUNT)) != rows
    assert rows == collect_rows(env) != collect_rows(env, seed=1)
    assert collect_rows(make_env("shuffle", max_episode_steps=7)) == rows[:7]


@parametrize_datasets
def test_time_order_sorts_rows_and_masks_unreleased_arms(dataset):
    masks = MASKED.timestamps[:, None] >= ARM_TIMESTAMPS
    masks = masks if dataset.offered is None else masks & (MASKED.offered == 1)
    rows = sorted(np.flatnonzero(masks.any(axis=1)), key=MASKED.timestamps.item)
    infos = collect_infos(env := make_env("time", dataset))
    assert [info["user_id"] for info in infos] == rows
    assert env.horizon == len(rows) < ROW_COUNT
    assert np.array_equal([info["action_mask"] for info in infos], masks[rows])
    assert [info["masked_action"] for info in infos[1:]] == (~masks[rows[:-1], 0]).tolist()


def test_time_order_intersects_release_masks_with_drift_masks():
    env = make_env("time", DATASETS["unmasked"], drifts="arm-life:at=0,until=0.5,arms=1")
    for index, info in enumerate(collect_infos(env)):
        expected = MASKED.timestamps[info["user_id"]] >= ARM_TIMESTAMPS
        expected[1] &= index < round(env.horizon / 2)
        assert np.array_equal(info["action_mask"], expected)


def test_time_order_stores_no_mask_table():
    size = 20_000
    rewards = csr_array((size, size))
    dataset = gg.Dataset(None, rewards, timestamps=np.arange(size), arm_timestamps=np.arange(size))
    tracemalloc.start()
    result = gg.run(make_env("time", dataset, horizon=20), RecordingAgent())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result.actions) == 20
    assert peak_bytes < size * size / 10


@parametrize_orders
@parametrize_datasets
def test_vector_env_matches_sync_vector_env(order, dataset):
    if order == "time":
        dataset = replace(dataset, users=[f"user {row % 7}" for row in range(ROW_COUNT)])
    options = {"dataset": dataset, "arrival_order": order, "expose_user_id": True}
    options["drifts"] = "reward-shift"
    native = gym.make_vec("Table-v0", 3, **options)
    sync = gym.make_vec("Table-v0", 3, vectorization_mode="sync", **options)
    assert data_equivalence(native.reset(seed=5), sync.reset(seed=5), exact=True)
    for actions in np.random.default_rng(0).integers(5, size=(ROW_COUNT + 5, 3)):
        assert data_equivalence(native.step(actions), sync.step(actions), exact=True)


@parametrize_orders
@parametrize_datasets
def test_run_gives_equal_results_in_both_loops(order, dataset):
    env = make_env(order, dataset, drifts=["sensor-loss", "reward-shift"])
    compiled, step = (
        gg.run(env, "linucb", holdout=0.25, engine=engine) for engine in ("compiled", "step")
    )
    assert np.array_equal(compiled.actions, step.actions)
    assert compiled.summary() | {"engine": "step"} == step.summary()
    assert compiled.new_user_accuracy is not None


def test_run_caps_horizon_and_drift_times_at_rows_after_holdout():
    env, agent = make_env("shuffle", drifts="reward-shift:at=0.5"), RecordingAgent()
    result = gg.run(env, agent, horizon=1000, holdout=0.25)
    assert len(set(agent.user_ids)) == len(result.actions) == agent.horizon == 30
    assert result.marks == [15]


@parametrize_datasets
def test_regret_and_ceiling_use_rows_and_masks_of_time_order(dataset):
    env = make_env("time", dataset, horizon=25)
    values = np.array(
        [MASKED.rewards[info["user_id"]] * info["action_mask"] for info in collect_infos(env)]
    )
    result = gg.run(env, RecordingAgent())
    optimal = values.max(axis=1)
    assert result.regret == pytest.approx((optimal - values[range(25), result.actions]).sum())
    assert result.references["ceiling"] == pytest.approx(optimal.mean())
    assert gg.ceiling(env) == pytest.approx(optimal.mean())


@pytest.mark.parametrize(
    ("order", "options", "message"),
    [
        ("random", {}, "arrival_order"),
        ("time", {"dataset": make_small_dataset()}, "arrival_order='time' requires timestamps"),
        ("time", {"dataset": replace(MASKED, arm_timestamps=[99] * 5)}, "no row can arrive"),
        ("shuffle", {"drifts": "population-shift"}, "arrival_order.*drifts.*PopulationShift"),
        ("time", {"drifts": "population-shift"}, "arrival_order.*drifts.*PopulationShift"),
        ("shuffle", {"drifts": "arm-life:until=0.9,arms=[0,1,2]"}, "arrival_order.*drifts.*90%"),
    ],
)
def test_make_rejects_unsupported_arrival_order(order, options, message):
    with pytest.raises(ValueError, match=message):
        make_env(order, **options)


def test_ceiling_conditions_on_user_id_only_if_exposed():
    dataset = gg.Dataset(None, [[1, 0], [1, 0], [1, 0], [0, 1]], users=["a", "a", "b", "b"])
    assert gg.ceiling(make_env("sample", dataset)) == 0.75
    dataset = replace(dataset, users=["a", "a", "a", "b"])
    assert gg.ceiling(make_env("sample", dataset)) == 1
    assert gg.ceiling(gym.make("Table-v0", dataset=dataset)) == 0.75
    assert "user_id" not in gym.make("Table-v0", dataset=dataset).reset()[1]


def test_run_omits_regret_if_wrapper_removes_user_id():
    class RemoveInfo(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {}

    env = make_env("shuffle", DATASETS["unmasked"])
    assert not gg.run(gym.wrappers.TransformReward(env, float), RecordingAgent()).omitted_metrics
    assert set(gg.run(RemoveInfo(env), RecordingAgent()).omitted_metrics) == {"regret", "ceiling"}


def test_aligned_env_preserves_options():
    dataset = replace(DATASETS["unmasked"], arm_names=list("abcde"))
    agent = RecordingAgent()
    agent.reset(gg.Problem(6, 5))
    agent.problem = gg.Problem(6, 5, arm_names=list("edcba"))
    gg.run(make_env("shuffle", dataset), agent, reset=False)
    assert sorted(agent.user_ids) == list(range(ROW_COUNT))


def test_env_entry_distinguishes_options_and_user_ids():
    envs = [
        make_env("shuffle", horizon=10),
        make_env("time", horizon=10),
        gym.make("Table-v0", dataset=MASKED, arrival_order="time", horizon=10),
        make_env("time", replace(MASKED, users=np.arange(ROW_COUNT) + 1), horizon=10),
    ]
    options = {"horizon": None, "holdout": 0, "drop": 0, "delay": 0}
    entries = [make_env_entry("table", env, options) for env in envs]
    assert len({entry.key for entry in entries}) == 4
    labels = [entry.label for entry in disambiguate_labels(entries[:2])]
    assert labels == ["table:arrival_order=shuffle", "table:arrival_order=time"]
    assert make_env_entry("table", envs[0], options | {"horizon": 99}).settings["horizon"] == 40
