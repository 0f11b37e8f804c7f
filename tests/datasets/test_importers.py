"""`Dataset.from_ratings`, `Dataset.from_labels` and `load_user_dataset`."""

import io
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import issparse

import gorthaur_gym as gg
from gorthaur_gym import Dataset
from gorthaur_gym.datasets.matrices import get_dense_rows
from gorthaur_gym.datasets.user_files import is_data_file, load_user_dataset
from gorthaur_gym.situations import Ontology

RATINGS = "user,item,rating\n7,tea,4.5\n007,tea,2\n007,NA,4\nZoé,jam,3.5\n"
USERS = "user,height,pet\nZoé,1.5,None\n7,1.75,\n007,1.5,NA\nidle,2.5,cat\n"

FORMAT_VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line endings": lambda text: text.replace("\n", "\r\n"),
    "old Mac line endings": lambda text: text.replace("\n", "\r"),
    "other headers": lambda text: text.replace("user,", " USER ,").replace("rating", "Rating "),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n \n"),
    "title": lambda text: "Shop export, March\n\n" + text,
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "combined": lambda text: (
        "\ufeffExport;;\r\n;;\r\n" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    ),
}


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype={"user": str}, keep_default_na=False)


def convert_to_lists(matrix):
    return get_dense_rows(matrix, np.arange(matrix.shape[0])).tolist()


@pytest.fixture
def load_ratings(tmp_path):
    def write_and_import(ratings=RATINGS, users=USERS, threshold=4, **options):
        paths = tmp_path / "shop.csv", tmp_path / "users.csv"
        for path, text in zip(paths, (ratings, users), strict=True):
            path.write_bytes(text.encode())
        return Dataset.from_ratings(*paths, threshold=threshold, **options)

    return write_and_import


def test_from_ratings_builds_expected_arrays(load_ratings):
    dataset = load_ratings(unrated="masked")
    assert (dataset.name, dataset.users.tolist()) == ("shop", ["007", "7", "Zoé"])
    assert dataset.arm_names == ("jam", "NA", "tea")
    assert dataset.feature_names == (
        "height=1.5",
        "height=1.75",
        "pet=NA",
        "pet=None",
        "pet=(missing)",
    )
    assert dataset.contexts.tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 0, 1], [1, 0, 0, 1, 0]]
    assert convert_to_lists(dataset.rewards) == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert convert_to_lists(dataset.offered) == [[0, 1, 1], [0, 0, 1], [1, 0, 0]]
    assert convert_to_lists(dataset.ratings) == [[0, 4, 2], [0, 0, 4.5], [3.5, 0, 0]]
    assert (
        dataset.encoder.apply({"height": 1.8, "pet": ""}).tolist() == dataset.contexts[1].tolist()
    )
    assert load_ratings().offered is None
    assert pickle.loads(pickle.dumps(dataset)).encoder == dataset.encoder


def summarize_dataset(dataset):
    return dataset.checksum, dataset.feature_names, dataset.arm_names, dataset.users.tolist()


@pytest.mark.parametrize("reformat", FORMAT_VARIANTS.values(), ids=FORMAT_VARIANTS)
def test_from_ratings_is_invariant_to_csv_dialect(load_ratings, reformat):
    assert summarize_dataset(load_ratings(reformat(RATINGS), reformat(USERS))) == summarize_dataset(
        load_ratings()
    )


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "csv.gz", None])
def test_from_ratings_is_invariant_to_format_and_order(load_ratings, tmp_path, suffix):
    sources = []
    for index, text in enumerate((RATINGS, USERS)):
        table, path = parse_csv(text).iloc[::-1, ::-1], tmp_path / f"{index}.{suffix}"
        if suffix:
            {"xlsx": table.to_excel, "parquet": table.to_parquet}.get(suffix, table.to_csv)(path)
        sources.append(path if suffix else table)
    assert summarize_dataset(Dataset.from_ratings(*sources, threshold=4)) == summarize_dataset(
        load_ratings()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratings": RATINGS + "7,jam,good\n"}, "shop.csv, line 6: rating 'good' is not a number"),
        ({"ratings": RATINGS + "7,jam,\n"}, "line 6: rating is empty"),
        ({"ratings": RATINGS + ",jam,3\n"}, "line 6: user is empty"),
        ({"ratings": RATINGS + "Total,3,14\n"}, "line 6: user 'Total' looks like a row of totals"),
        (
            {"ratings": RATINGS + "7,tea,1\n"},
            "line 6: user '7' rates item 'tea' 1, but 4.5 in line 2",
        ),
        ({"ratings": RATINGS + "07,tea,1\n"}, "line 6: user '07' is not in .*users.csv; add it"),
        ({"users": USERS + "7,1.5,cat\n"}, "users.csv, line 6: user '7' is a duplicate key"),
        ({"users": "user,age\nnobody,3\n", "unlisted": "missing"}, "user '7' is not in"),
        ({"threshold": None}, "from 2 to 4.5, so set threshold"),
        ({"threshold": 5}, "none reaches threshold 5"),
        ({"threshold": "4"}, "threshold must be a number"),
        ({"unrated": "mask"}, "did you mean masked"),
        ({"ignore": "pets"}, "did you mean pet"),
        ({"item": "User"}, "three different columns"),
        ({"bins": 1}, "bins must be .* from 2 to 1,000"),
    ],
)
def test_from_ratings_rejects_invalid_input(load_ratings, options, message):
    with pytest.raises(ValueError, match=message):
        load_ratings(**options)


@pytest.mark.parametrize(("repeats", "rating"), [("first", 4.5), ("last", 2), ("mean", 2.5)])
def test_from_ratings_aggregates_duplicate_pairs(load_ratings, repeats, rating):
    dataset = load_ratings(RATINGS + "7,tea,1\n7,tea,2\n", repeats=repeats)
    assert convert_to_lists(dataset.ratings) == [[0, 4, 2], [0, 0, rating], [3.5, 0, 0]]
    assert convert_to_lists(dataset.rewards)[1] == [0, 0, rating >= 4]


def test_from_ratings_drops_exact_duplicates(load_ratings):
    assert summarize_dataset(
        load_ratings(RATINGS + "7,tea,4.5\n", USERS + "7,1.75,\n")
    ) == summarize_dataset(load_ratings())


def test_from_ratings_encodes_unlisted_user_as_missing(load_ratings):
    dataset = load_ratings(RATINGS + "new,tea,5\n", unlisted="missing")
    context = dataset.contexts[dataset.users.tolist().index("new")]
    assert np.compress(context, dataset.feature_names).tolist() == [
        "height=(missing)",
        "pet=(missing)",
    ]


def test_from_ratings_defaults_to_probabilities_and_constant_context():
    table = pd.DataFrame({"who": [1, 1, 2], "what": [10, 9, 9], "click": [0.25, 0, 1]})
    dataset = Dataset.from_ratings(table, user="who", item="what", rating="click", unrated="masked")
    assert (convert_to_lists(dataset.rewards), convert_to_lists(dataset.offered)) == (
        [[0, 0.25], [1, 0]],
        [[1, 1], [1, 0]],
    )
    assert (dataset.contexts.tolist(), dataset.arm_names) == ([[1], [1]], ("9", "10"))


def test_from_ratings_reads_arm_names_and_features_from_items(load_ratings):
    items = parse_csv("item,Title,kind\ntea,Pot,drink\njam,Pot,food\nNA,,food\nunsold,Cup,tool\n")
    dataset = load_ratings(items=items)
    assert dataset.arm_names == ("Pot (jam)", "NA", "Pot (tea)")
    assert dataset.arm_features.tolist() == [[0, 1], [0, 1], [1, 0]]
    assert load_ratings(items=items, ignore=["title", "kind"]).arm_names == ("jam", "NA", "tea")
    with pytest.raises(ValueError, match="line 4: item 'NA' is not in the items DataFrame"):
        load_ratings(items=items[:2])


def test_from_ratings_keeps_large_matrices_sparse():
    ids = np.arange(40_000)  # 12 GiB if dense
    table = pd.DataFrame({"user": ids, "item": ids[::-1], "rating": ids % 5 + 1})
    dataset = Dataset.from_ratings(table, threshold=5, unrated="masked")
    assert all(map(issparse, (dataset.rewards, dataset.offered, dataset.ratings)))
    assert (dataset.rewards.nnz, dataset.offered.nnz, dataset.ratings[3, 39_996]) == (
        8000,
        40_000,
        4,
    )


def test_run_reports_mean_rating(load_ratings):
    result = gg.run(
        gym.make("Table-v0", dataset=load_ratings(unrated="masked")), "ucb1", horizon=2000
    )
    assert result.env == "shop"
    assert result.mean_rating == pytest.approx((4 + 4.5 + 3.5) / 3, abs=0.1)


LABELLED_CSV = "user,size,Kind\nann,1,fish\nann,2,Bird\nbob,2,bird\nbob,1,bird\n"


def test_from_labels_builds_expected_arrays():
    dataset = Dataset.from_labels(parse_csv(LABELLED_CSV), "kind", user="user")
    assert (dataset.feature_names, dataset.arm_names) == (("size=1", "size=2"), ("bird", "fish"))
    assert dataset.contexts.tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]]
    assert convert_to_lists(dataset.rewards) == [[0, 1], [1, 0], [1, 0], [1, 0]]
    assert dataset.user_indices.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABELLED_CSV + "cy,1,\n", "row 4: kind is empty"),
        (LABELLED_CSV + LABELLED_CSV, "row 4: kind 'Kind' repeats the header"),
        ("kind,size\na,1\nb,2\nTotal,3\n", "row of totals"),
        ("kind,size\na,1\na,2\n", "has 1 distinct values"),
        ("kind\n" + "\n".join(map(str, range(500))), "has 500 distinct values"),
    ],
)
def test_from_labels_rejects_invalid_labels(text, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_labels(parse_csv(text), "kind")


def test_importers_accept_label_equal_to_header_and_integer_column_names():
    assert Dataset.from_labels(parse_csv("spam,n\nspam,1\nham,2"), "spam").arm_names == (
        "ham",
        "spam",
    )
    table = pd.DataFrame([[5, 0, 1], [6, 1, 0]])
    assert Dataset.from_labels(table, 1, ignore=2).feature_names == ("0=5", "0=6")
    assert convert_to_lists(Dataset.from_ratings(table, user=0, item=1, rating=2).rewards) == [
        [1, 0],
        [0, 0],
    ]


def test_from_labels_binds_ontology_to_features():
    rooms = [str(number) for number in range(150)]
    table = pd.DataFrame({"Room": rooms[::-1], "age": 30, "label": ["a", "b"] * 75})
    dataset = Dataset.from_labels(table, ontology=Ontology({"room": {"house": rooms}}))
    assert dataset.ontology.encode({"room": "149"}).tolist() == [0, *dataset.contexts[0, 1:]]


def test_load_user_dataset_selects_importer_and_validates_options(tmp_path):
    path = tmp_path / "Pets.CSV"
    path.write_text(LABELLED_CSV)
    assert is_data_file(path) and is_data_file("book.xlsx#a.b") and not is_data_file("Table-v0")
    assert (
        repr(load_user_dataset(path, label="kind")) == "Dataset('Pets': 4 rows, 4 features, 2 arms)"
    )
    with pytest.raises(ValueError, match="did you mean threshold"):
        load_user_dataset(path, treshold=4)
    with pytest.raises(ValueError, match="cannot be combined with label"):
        load_user_dataset(path, label="kind", threshold=4)


@pytest.mark.parametrize("similar_id", ["Tea", "tea.", "ｔｅａ"])
def test_from_ratings_rejects_near_duplicate_ids_by_default(load_ratings, similar_id):
    ratings = f"{RATINGS}Zoé,{similar_id},5\n"
    with pytest.raises(ValueError, match=f"line 6: item '{similar_id}' looks like 'tea'"):
        load_ratings(ratings)
    assert load_ratings(ratings, lookalikes="apart").n_arms == 4
    assert (
        load_ratings(ratings, items=pd.DataFrame({"item": ["tea", similar_id, "jam", "NA"]})).n_arms
        == 4
    )


def test_from_ratings_merges_near_duplicate_categories(load_ratings):
    dataset = load_ratings(users="user,drinks\n7,evening\n007,evening.\nZoé,evening\n")
    assert (dataset.feature_names, dataset.contexts.tolist()) == (("drinks=evening",), [[1]] * 3)


def test_from_labels_merges_near_duplicate_labels():
    assert Dataset.from_labels(parse_csv(LABELLED_CSV + "cy,1,fish.\n"), "kind").arm_names == (
        "bird",
        "fish",
    )


def test_from_labels_rejects_missing_label_unless_categorical():
    table = parse_csv(LABELLED_CSV + "cy,1,N/A\n")
    with pytest.raises(ValueError, match="row 4: kind 'N/A' is a missing value"):
        Dataset.from_labels(table, "kind")
    assert Dataset.from_labels(table, "kind", categorical="kind").n_arms == 3


ARTIST_RATINGS = pd.DataFrame({"userID": [1, 1, 2], "artistID": [20, 10, 10], "rating": [1, 0, 1]})


def import_artist_ratings(users, items, **options):
    return Dataset.from_ratings(
        ARTIST_RATINGS, users, items, user="userID", item="artistID", **options
    )


@pytest.mark.parametrize(
    ("user_column", "item_column", "options"),
    [
        ("id", "ID", {}),
        ("user_id", "artist_id", {}),
        ("user", "item id", {}),
        ("member", "code", {"users_key": "member", "items_key": "Code"}),
    ],
)
def test_from_ratings_joins_on_differently_named_keys(user_column, item_column, options):
    users = pd.DataFrame({user_column: [2, 1], "plan": ["paid", "free"]})
    items = pd.DataFrame({item_column: [20, 10], "name": ["Blur", "Abba"]})
    dataset = import_artist_ratings(users, items, **options)
    assert (dataset.feature_names, dataset.arm_names) == (
        ("plan=free", "plan=paid"),
        ("Abba", "Blur"),
    )
    assert dataset.contexts.tolist() == convert_to_lists(dataset.rewards)[::-1] == [[1, 0], [0, 1]]
    assert dataset.arm_features is None


def test_from_ratings_prefers_explicit_key():
    items = pd.DataFrame({"id": [10, 20], "artistID": [20, 10], "name": ["Abba", "Blur"]})
    assert import_artist_ratings(None, items).arm_names == ("Blur", "Abba")
    assert import_artist_ratings(None, items, items_key="id").arm_names == ("Abba", "Blur")


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (pd.DataFrame({"code": [10, 20]}), {}, "Set items_key to the column"),
        (pd.DataFrame({"id": [1, 2]}), {}, "set items_key if its ids are not in the column"),
        (pd.DataFrame({"code": [10, 20]}), {"items_key": "cod"}, "did you mean code"),
        (None, {"users_key": "id"}, "require the users table"),
    ],
)
def test_from_ratings_rejects_unusable_key(items, options, message):
    with pytest.raises(ValueError, match=message):
        import_artist_ratings(None, items, **options)


def test_from_ratings_reads_movielens_1m_layout(tmp_path):
    contents = {
        "ratings.dat": "1::1::5::978300760\n1::2::3::978302109\n2::2::4::978301968\n",
        "users.dat": "1::F::1::48067\n2::M::56::70072\n",
        "movies.dat": "1::Heat (1995)::Action|Crime\n2::Net, The (1995)::Crime|Sci-Fi\n",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    dataset = Dataset.from_ratings(
        *(tmp_path / name for name in contents),
        column_names=["user", "item", "rating", "timestamp"],
        users_column_names=["UserID", "gender", "age", "zip"],
        items_column_names=["id", "title", "genres"],
        ignore="zip",
        threshold=4,
    )
    assert convert_to_lists(dataset.ratings) == [[5, 3], [0, 4]]
    assert dataset.feature_names == ("age=1", "age=56", "gender=F", "gender=M")
    assert dataset.arm_names == ("Heat (1995)", "Net, The (1995)")
    assert dataset.arm_features.tolist() == [[1, 1, 0], [0, 1, 1]]


def test_from_labels_reads_first_row_with_column_names(tmp_path):
    path = tmp_path / "pets.data"
    path.write_text("2,bird\n4,cat\n?,cat\n")
    dataset = Dataset.from_labels(path, column_names=["legs", "label"])
    assert dataset.feature_names == ("legs=2", "legs=4", "legs=(missing)")
    assert convert_to_lists(dataset.rewards) == [[1, 0], [0, 1], [0, 1]]
