"""Alignment of a dataset with the encoder and arm names of a trained agent."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen, Pretrained, save
from gorthaur_gym import Dataset
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.datasets.alignment import align_dataset
from gorthaur_gym.datasets.matrices import get_dense_rows


def build_age_table(first_age):
    """Forty consecutive ages, with one label per decade from 20 to 59 and the last one above."""
    ages = np.arange(first_age, first_age + 40)
    labels = np.array(["tea", "jam", "oil", "bun"])[np.minimum(ages // 10 - 2, 3)]
    return pd.DataFrame({"age": ages, "label": labels})


def build_env(dataset):
    return gym.make("Table-v0", dataset=dataset, horizon=1000)


def get_problem(dataset):
    return Problem.of(build_env(dataset))


def convert_to_lists(matrix):
    return get_dense_rows(matrix, np.arange(matrix.shape[0])).tolist()


@pytest.fixture(scope="module")
def january():
    return Dataset.from_labels(build_age_table(20), name="jan")


@pytest.fixture(scope="module")
def trained_agent(january):
    agent = gg.make_agent("linucb")
    gg.run(build_env(january), agent)
    return agent


def test_align_dataset_uses_trained_bins_and_arm_order(january):
    february = pickle.loads(pickle.dumps(Dataset.from_labels(build_age_table(30))))
    aligned = align_dataset(february, get_problem(january))
    assert aligned.feature_names == january.feature_names
    assert aligned.contexts.argmax(axis=1).tolist() == [1] * 10 + [2] * 10 + [3] * 20
    labels = np.array(aligned.arm_names)[aligned.rewards.argmax(axis=1)]
    assert aligned.arm_names == january.arm_names
    assert labels.tolist() == build_age_table(30)["label"].tolist()
    assert aligned.offered is None
    assert align_dataset(aligned, get_problem(january)) is aligned


def test_align_dataset_returns_matching_dataset_unchanged(january):
    assert align_dataset(january, get_problem(january)) is january
    assert align_dataset(january, Problem(4, 4)) is january


def test_align_dataset_does_not_import_pandas():
    program = (
        "import sys; from gorthaur_gym import Dataset, Problem;"
        "from gorthaur_gym.datasets.alignment import align_dataset;"
        "align_dataset(Dataset(None, [[0, 1]]), Problem(1, 2)); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("filler_count", [0, 20], ids=["dense", "sparse"])
def test_align_dataset_masks_absent_items(filler_count):
    rows = [(0, "Jam", 5), (0, "tea", 2), (1, "tea", 4)]
    rows += [(index + 2, f"z{index}", 1) for index in range(filler_count)]
    ratings = pd.DataFrame(rows, columns=["user", "item", "rating"])
    items = pd.DataFrame({"item": ratings["item"].unique()}).assign(hot=lambda t: t.item == "tea")
    dataset = Dataset.from_ratings(ratings, items=items, threshold=4, unrated="masked")
    arm_names = ("tea", "oil", "jam", *dataset.arm_names[2:])
    aligned = align_dataset(dataset, Problem(1, len(arm_names), arm_names=arm_names))
    for matrix, expected in [
        (aligned.ratings, [[2, 0, 5], [4, 0, 0]]),
        (aligned.rewards, [[0, 0, 1], [1, 0, 0]]),
        (aligned.offered, [[1, 0, 1], [1, 0, 0]]),
    ]:
        assert [row[:3] for row in convert_to_lists(matrix)[:2]] == expected
    assert aligned.arm_features[:3].tolist() == [[0, 1], [0, 0], [1, 0]]


def test_align_dataset_matches_duplicate_title_by_id():
    items = pd.DataFrame({"item": [1, 2], "title": "Sabrina"})
    ratings = pd.DataFrame({"user": 1, "item": [1, 2], "rating": 1})
    both, second = (Dataset.from_ratings(rows, items=items) for rows in (ratings, ratings[1:]))
    assert convert_to_lists(align_dataset(second, get_problem(both)).rewards) == [[0, 1]]


def test_align_dataset_selects_features_by_name():
    dataset = Dataset([[1, 0, 1]], [[0, 1]], feature_names=["a", "b", "c"])
    aligned = align_dataset(dataset, Problem(2, 2, feature_names=["b", "a"]))
    assert aligned.contexts.tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="lacks the features x"):
        align_dataset(dataset, Problem(3, 2, feature_names=["a", "b", "x"]))
    with pytest.raises(ValueError, match="unnamed features can be matched only by index"):
        align_dataset(dataset, Problem(2, 2))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (build_age_table(30).rename(columns={"age": "height"}), {}, "column 'age'"),
        (build_age_table(30), {"ignore": "age"}, "column 'age'"),
        (build_age_table(30).assign(age="old"), {}, "age 'old' is invalid in a column of numbers"),
        (build_age_table(30).assign(age=None), {}, "most values of age"),
        (build_age_table(30).replace("oil", "pie"), {}, "the arms pie have no unique match"),
        (build_age_table(30), {"label": "age"}, "column 'age'"),  # the label is never context
    ],
)
def test_align_dataset_rejects_unmatched_file(january, table, options, message):
    with pytest.raises(ValueError, match=message):
        align_dataset(Dataset.from_labels(table, **options), get_problem(january))


def test_source_columns_checksum_covers_values_within_a_bin(january):
    table = build_age_table(20)
    reordered, edited = map(Dataset.from_labels, (table.iloc[:, ::-1], table.replace(24, 25)))
    assert edited.checksum == january.checksum
    assert edited.source_columns.checksum != january.source_columns.checksum
    assert reordered.source_columns.checksum == january.source_columns.checksum


@pytest.mark.parametrize("engine", ["compiled", "step"])
def test_run_aligns_dataset_for_trained_agent(trained_agent, engine):
    """The trained bins determine the label, so every action has reward 1."""
    env = build_env(Dataset.from_labels(build_age_table(30)))
    for agent in (Frozen(trained_agent), Pretrained(trained_agent)):
        assert gg.run(env, agent, engine=engine).accuracy == 1
    assert gg.run(env, copy.deepcopy(trained_agent), reset=False, engine=engine).accuracy == 1


def test_saved_agent_keeps_its_accuracy_on_shifted_ages(tmp_path):
    """January has a bin for ages 31 to 40, so only February's users of age 40 are misclassified."""
    rng = np.random.default_rng(0)
    january_ages, february_ages = (rng.integers(low, low + 40, 2000) for low in (20, 30))
    january_env, february_env = (
        build_env(Dataset.from_labels(pd.DataFrame({"age": ages, "label": ages < 40})))
        for ages in (january_ages, february_ages)
    )
    agent = gg.make_agent("linucb")
    gg.run(january_env, agent)
    save(agent, path := tmp_path / "jan.agent")
    assert np.mean(february_ages != 40) == 0.979
    for name in (str(path), f"frozen:agent={path}"):
        accuracy = gg.run(february_env, name, horizon=20_000).accuracy
        assert accuracy == pytest.approx(0.979, abs=0.004)


def build_click_log():
    table = pd.concat([build_age_table(30).assign(action=arm) for arm in ("oil", "jam", "bun")])
    table["reward"] = (table.pop("label") == table["action"]).astype(int)
    return table.assign(propensity=1 / 3).sample(frac=1, random_state=0)


def test_replay_uses_trained_bins_and_arm_names(trained_agent):
    estimates = gg.replay(build_click_log().replace("jam", "Jam."), Frozen(trained_agent))
    assert estimates.set_index("estimator").loc["self-normalised", "accuracy"] == pytest.approx(1)


def test_replay_rejects_partly_reordered_arms(trained_agent):
    with pytest.raises(ValueError, match="in another order"):
        gg.replay(build_click_log(), Frozen(trained_agent), arms=["oil", "jam", "bun", "pie"])


def test_replay_encodes_tags():
    rng = np.random.default_rng(0)
    tags = [rng.permutation(list("abcdefghij"))[:4] for _ in range(2000)]
    log = pd.DataFrame({"tags": map("|".join, tags), "action": rng.integers(2, size=2000)})
    log["reward"] = (log["action"] == ["a" in row for row in tags]).astype(int)
    estimates = gg.replay(log, "linucb", uniform=True, train=0.5)
    assert estimates.set_index("estimator").loc["self-normalised", "accuracy"] > 0.95
