"""Summary statistics of the real and simulated datasets, and the import of Food."""

import csv
import gzip
import shutil
from collections import Counter
from dataclasses import replace
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import load, save
from gorthaur_gym.catalog import cache
from gorthaur_gym.catalog.downloads import (
    MissingDataError,
    fetch_files,
    find_optional_files,
    import_files,
)
from gorthaur_gym.catalog.loaders.food import import_food
from gorthaur_gym.catalog.npz import load_npz, save_npz
from gorthaur_gym.envs.ids import load_dataset
from id_support import get_env_options, write_three_files  # noqa: F401

pytestmark = pytest.mark.usefixtures("get_env_options")  # disables downloads

# Row count, feature count, arm count, mean reward, and mean reward of the best arm.
EXPECTED_STATISTICS = {
    "RSASM-v0": (2152, 55, 18, 0.312, 0.592),
    "RSASM-Sparse-v0": (2152, 24, 18, 0.312, 0.592),
    "Jester-v0": (24_983, 1, 100, 0.312, 0.683),
    "MovieLens-v0": (943, 39, 1682, 0.035, 0.531),
    "Mushroom-v0": (8124, 117, 2, 0.5, 0.518),
    "Adult-v0": (46_033, 100, 14, 0.071, 0.134),
    "Shuttle-v0": (58_000, 9, 7, 1 / 7, 45_586 / 58_000),
    "Letter-v0": (20_000, 16, 26, 1 / 26, 813 / 20_000),
    "Magic-v0": (19_020, 10, 2, 1 / 2, 12_332 / 19_020),
    "Pendigits-v0": (10_992, 16, 10, 1 / 10, 1144 / 10_992),
    "Satimage-v0": (6435, 36, 6, 1 / 6, 1533 / 6435),
}
IDS_WITH_SIMULATION = [*EXPECTED_STATISTICS][:4]


@pytest.fixture(autouse=True)
def empty_parse_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path)


def compute_statistics(dataset):
    means = dataset.rewards.mean(axis=0)
    return dataset.n_rows, dataset.n_features, dataset.n_arms, means.mean(), means.max()


def get_active_features(dataset, row):
    return {dataset.feature_names[index] for index in np.flatnonzero(dataset.contexts[row])}


def parametrize_real_and_simulated(id_):
    return pytest.mark.parametrize(
        "id_", [pytest.param(id_, marks=pytest.mark.real_data), f"sim/{id_}"]
    )


@pytest.mark.real_data
@pytest.mark.parametrize("id_", EXPECTED_STATISTICS)
def test_real_dataset_matches_expected_statistics(id_):
    assert compute_statistics(load_dataset(id_)) == pytest.approx(
        EXPECTED_STATISTICS[id_], abs=0.0005
    )


@pytest.mark.parametrize("id_", IDS_WITH_SIMULATION)
def test_simulated_dataset_approximates_real_statistics(id_):
    assert compute_statistics(load_dataset(f"sim/{id_}")) == pytest.approx(
        EXPECTED_STATISTICS[id_], abs=0.01
    )


@pytest.mark.real_data
def test_rsasm_has_expected_ceiling():
    assert gg.ceiling("RSASM-v0") == pytest.approx(0.988, abs=0.0005)


@parametrize_real_and_simulated("RSASM-v0")
def test_rsasm_has_expected_structure_and_linucb_accuracy(id_):
    dataset = load_dataset(id_)
    for start, stop in [(0, 7), (7, 9), (9, 22), (53, 55)]:
        assert (dataset.contexts[:, start:stop].sum(axis=1) == 1).all()
    first, second = slice(1076), slice(1076, None)
    assert np.array_equal(dataset.users[first], dataset.users[second])
    changed = (dataset.contexts[first] != dataset.contexts[second]).any(axis=0)
    assert np.flatnonzero(changed).tolist() == [53, 54]
    assert (dataset.rewards[first] != dataset.rewards[second]).mean() == pytest.approx(
        0.17, abs=0.01
    )
    scores = [gg.run(id_, "linucb:alpha=2.224", seed=seed).accuracy for seed in range(3)]
    assert np.mean(scores) == pytest.approx(0.69, abs=0.015)


@parametrize_real_and_simulated("MovieLens-Rated-v0")
def test_movielens_rated_masks_unrated_films_and_reports_mean_rating(id_):
    rated = load_dataset(id_)
    assert rated.offered.sum() == pytest.approx(100_000, rel=0.01)
    assert rated.offered.sum(axis=1).min() == 20
    assert rated.ratings[rated.offered == 1].mean() == pytest.approx(3.53, abs=0.03)
    assert np.array_equal(rated.rewards, rated.ratings >= 4)
    assert np.array_equal(rated.rewards, load_dataset(id_.replace("-Rated", "")).rewards)
    user_means = rated.ratings.sum(axis=1) / rated.offered.sum(axis=1)
    result = gg.run(id_, "random", horizon=5000)
    assert result.mean_rating == pytest.approx(user_means.mean(), abs=0.05)


@pytest.mark.real_data
def test_movielens_matches_source_files():
    dataset, (ratings, users) = load_dataset("MovieLens-Rated-v0"), fetch_files("movielens")
    for user, film, rating, _ in csv.reader(ratings.read_text().splitlines(), delimiter="\t"):
        assert dataset.ratings[int(user) - 1, int(film) - 1] == int(rating)
    for user, _, gender, occupation, code in csv.reader(
        users.read_text().splitlines(), delimiter="|"
    ):
        region = code[0] if code[0].isdigit() else "other"
        expected = {f"gender={gender}", f"occupation={occupation}", f"zip={region}"}
        assert get_active_features(dataset, int(user) - 1) > expected
    assert (dataset.contexts.sum(axis=1) == 4).all()


@pytest.mark.real_data
def test_adult_uses_occupation_as_label_and_not_as_feature():
    dataset = load_dataset("Adult-v0")
    lines = [line for path in fetch_files("adult") for line in path.read_text().splitlines()]
    occupation_counts = Counter(line.split(", ")[6] for line in lines if "," in line)
    del occupation_counts["?"]
    assert (
        dict(zip(dataset.arm_names, dataset.rewards.sum(axis=0), strict=True)) == occupation_counts
    )
    assert dataset.arm_names[dataset.rewards[0].argmax()] == "Adm-clerical"
    assert get_active_features(dataset, 0) > {"workclass=State-gov", "age=35 to 41", "income=<=50K"}
    assert not [name for name in dataset.feature_names if name.startswith("occupation")]
    assert sum(name.startswith("income") for name in dataset.feature_names) == 2


@pytest.mark.real_data
def test_mushroom_rewards_true_class():
    dataset = load_dataset("Mushroom-v0")
    assert dataset.arm_names == ("edible", "poisonous")
    assert dataset.rewards.sum(axis=0).tolist() == [4208, 3916]
    assert dataset.rewards[0].tolist() == [0, 1]
    assert get_active_features(dataset, 0) > {"cap-shape=x", "odor=p", "habitat=u"}
    assert (dataset.contexts.sum(axis=1) == 22).all()


@pytest.mark.real_data
def test_satimage_standardizes_source_file_and_presents_each_row_once():
    env = gym.make("Satimage-v0")
    with gzip.open(*fetch_files("satimage"), "rt") as file:
        table = np.loadtxt(file, skiprows=1)
    features, dataset = table[:, :-1], env.dataset
    restored = dataset.contexts * features.std(axis=0) + features.mean(axis=0)
    assert np.allclose(restored, features, atol=1e-4)
    labels = [dataset.arm_names[arm] for arm in dataset.rewards.argmax(axis=1)]
    assert labels == [f"class {label:g}" for label in table[:, -1]]
    assert (env.horizon, env.scenario.arrival_order) == (6435, "shuffle")


@pytest.mark.real_data
def test_depaulmovie_matches_source_file():
    env = gym.make("DePaulMovie-v0")
    with ZipFile(*fetch_files("depaulmovie")) as archive:
        _, *lines = archive.read("Movie_DePaulMovie/ratings.txt").decode().splitlines()
    expected = {}
    for user, film, rating, *values in csv.reader(lines):
        pairs = zip(("Time", "Location", "Companion"), values, strict=True)
        situation = frozenset(f"{k}={v}".replace("=NA", "=unspecified") for k, v in pairs)
        expected[int(user), situation, film] = int(rating)
    dataset = env.dataset
    assert expected == {
        (
            dataset.user_ids[row],
            frozenset(get_active_features(dataset, row)),
            dataset.arm_names[arm],
        ): dataset.ratings[row, arm]
        for row, arm in np.argwhere(dataset.offered)
    }
    assert np.array_equal(dataset.rewards, dataset.ratings >= 4)
    assert env.reset(seed=0)[1]["user_id"] in dataset.user_ids


@parametrize_real_and_simulated("RSASM-Sparse-v0")
def test_rsasm_assigns_each_arm_one_of_eight_categories(id_):
    env = gym.make(id_)
    assert env.arm_categories.shape == (18, len(env.dataset.category_names)) == (18, 8)
    assert (env.arm_categories.sum(axis=1) == 1).all()


@parametrize_real_and_simulated("MovieLens-v0")
def test_movielens_has_genres_and_unique_arm_names(id_):
    dataset = load_dataset(id_)
    assert np.array_equal(dataset.arm_features, dataset.arm_categories)
    assert dataset.arm_categories.sum(axis=1).mean() == pytest.approx(1.72, abs=0.05)
    assert len(set(dataset.arm_names)) == 1682
    if not dataset.simulated:
        genres = np.compress(dataset.arm_categories[0], dataset.category_names).tolist()
        assert dataset.arm_names[0] == "Toy Story (1995)"
        assert genres == ["Animation", "Children's", "Comedy"]


@pytest.mark.real_data
def test_movielens_runs_agent_trained_without_item_file(tmp_path, monkeypatch):
    required_paths, (items_path,) = fetch_files("movielens"), find_optional_files("movielens")
    monkeypatch.setenv("GORTHAUR_DATA", str(tmp_path / "data"))
    import_files("movielens", required_paths)
    options = {"horizon": 50, "drifts": gg.drifts.ArmLife(0.5, arms="film 50")}
    untitled_env, agent = gym.make("MovieLens-v0", **options), gg.make_agent("ucb1")
    assert (untitled_env.dataset.arm_names[49], untitled_env.arm_categories) == ("film 50", None)
    gg.run(untitled_env, agent)
    save(agent, tmp_path / "untitled.agent")
    expected = gg.run(untitled_env, load(tmp_path / "untitled.agent"), seed=1).actions

    import_files("movielens", [items_path])
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("MovieLens-v0", **options))
    assert env.unwrapped.dataset.arm_names[49] == "Star Wars (1977)"
    assert np.flatnonzero(env.reset(seed=0)[1]["action_mask"] == 0).tolist() == [49]
    assert np.array_equal(gg.run(env, load(tmp_path / "untitled.agent"), seed=1).actions, expected)


@pytest.mark.real_data
def test_movielens_rejects_truncated_item_file(tmp_path, monkeypatch):
    directory = shutil.copytree(fetch_files("movielens")[0].parent, tmp_path / "data" / "ml-100k")
    monkeypatch.setenv("GORTHAUR_DATA", str(directory.parent))
    (directory / "u.item").write_bytes((directory / "u.item").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"u\.item is corrupt"):
        gym.make("MovieLens-v0")


def test_npz_round_trip_preserves_fields(tmp_path):
    arm_fields = {"arm_ids": ("a", "b"), "arm_categories": [[1], [0]], "category_names": ("tea",)}
    timestamps = {"timestamps": [1.7e9 + 0.5], "arm_timestamps": [1, 2]}
    dataset = gg.Dataset([[1, 0]], [[0, 1]], context_type="real", **arm_fields, **timestamps)
    save_npz(dataset, tmp_path / "dataset.npz")
    restored = load_npz(tmp_path / "dataset.npz")
    assert restored.checksum == dataset.checksum != replace(dataset, timestamps=[1.7e9]).checksum
    assert (tuple(restored.arm_ids), restored.category_names) == (("a", "b"), ("tea",))


def test_load_npz_reads_format_1(tmp_path):
    names = {"users": [7], "feature_names": ["f"], "arm_names": ["a"], "name": "Food"}
    np.savez(
        tmp_path / "food.npz", format=1, contexts=[[1]], rewards=[[1]], simulated=False, **names
    )
    dataset = load_npz(tmp_path / "food.npz")
    assert (dataset.context_type, dataset.arm_names, dataset.user_ids) == ("binary", ("a",), [7])


def test_control_has_four_equal_groups_with_one_arm_each():
    dataset = load_dataset("Control-v0")
    assert np.array_equal(dataset.contexts, dataset.rewards)
    assert dataset.contexts.sum(axis=0).tolist() == [250] * 4


def test_simulated_food_has_published_shape():
    dataset = load_dataset("sim/Food-v0")
    assert compute_statistics(dataset)[:3] == (424, 270, 20)
    assert (dataset.contexts.sum(axis=1) == 80).all()


@pytest.fixture
def food_directory(tmp_path, monkeypatch):
    """Return a directory with Food in the three-file layout, not yet imported."""
    monkeypatch.setenv("GORTHAUR_DATA", str(tmp_path / "data"))
    return write_three_files(tmp_path / "input", rewards="514245")


def test_food_missing_file_error_gives_instructions(food_directory):
    with pytest.raises(MissingDataError, match=r"Asoh.*gorthaur data import food.*sim/Food-v0"):
        gym.make("Food-v0")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(";", ",").encode(),
        lambda text: text.replace(";", "\t").encode("utf-16"),
        lambda text: text.replace(";", " ; ").encode("cp1252"),
        lambda text: ("sep=;\nExport;;\n" + text.replace("\n", ";\n")).encode(),
    ],
    ids=["clean", "windows", "commas", "tabs", "spaces", "spreadsheet"],
)
def test_import_food_accepts_delimiters_and_encodings(food_directory, encode):
    for path in food_directory.iterdir():
        path.write_bytes(encode(path.read_text().replace("soup", "purée")))
    import_food([food_directory], threshold=4)
    dataset = load_dataset("Food-v0")
    assert dataset.contexts.tolist() == [[1, 0], [0, 1], [1, 1]]
    assert dataset.rewards.tolist() == [[1, 0], [1, 0], [1, 1]]
    assert dataset.user_indices.tolist() == [0, 0, 1]
    assert (dataset.arm_names, dataset.name) == (("purée", "rice"), "Food")


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("predictions.txt", "1;1;3;7", "line 7: duplicate .row, arm. pair"),
        ("predictions.txt", "9;1;3;7", "line 7: row '9' is not in"),
        ("predictions.txt", "1;1;3;8", "line 7: respondent '8' is not the row's"),
        ("descriptions.txt", "4;x;0;9", "line 4: column 2 'x' is not a number"),
        ("descriptions.txt", "3;1;0;8", "line 4: row '3' is a duplicate id"),
    ],
)
def test_import_food_rejects_invalid_line_and_preserves_previous_import(
    food_directory, name, line, cause
):
    previous_dataset = import_food([food_directory], threshold=4)
    with (food_directory / name).open("a") as file:
        print(line, file=file)
    with pytest.raises(ValueError, match=cause):
        import_food([food_directory], threshold=4)
    assert load_dataset("Food-v0").checksum == previous_dataset.checksum


def test_import_food_reads_real_valued_features(food_directory):
    with (food_directory / "descriptions.txt").open("a") as file:
        print("4;2;-0.5;9", file=file)
    import_food([food_directory], threshold=4, encoding="utf-8")
    dataset = load_dataset("Food-v0")
    assert (dataset.context_type, dataset.contexts[-1].tolist()) == ("real", [2, -0.5])


def test_import_food_requires_threshold_and_all_files(food_directory):
    with pytest.raises(ValueError, match="threshold"):
        import_food([food_directory])
    with pytest.raises(ValueError, match=r"also needs predictions\.txt"):
        import_food([food_directory / "classes.txt", food_directory / "descriptions.txt"])


def test_food_corrupt_file_error_suggests_import(food_directory):
    import_food([food_directory], threshold=4)
    fetch_files("food")[0].write_bytes(b"PK")
    with pytest.raises(ValueError, match=r"food\.npz is corrupt.*import food` again"):
        gym.make("Food-v0")
