"""Log files: parsing, alignment with trained agents, and `gorthaur replay`."""

import json
import os
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gorthaur_gym as gg
from gorthaur_agents import Frozen, GorthaurEXP3, save
from gorthaur_gym.offline.events import read_log
from gorthaur_gym.offline.matching import align_logs
from gorthaur_gym.situations.ontology import Ontology
from support import run_cli

CITIES, DISHES = ["Angers", "Lyon", "Nantes"], ["soup", "cake", "salad"]
ROW_COUNT = 600


@pytest.fixture
def clicks():
    """A uniform log in which the reward is 1 if the city and the dish have the same index."""
    cities, dishes = np.random.default_rng(0).integers(3, size=(2, ROW_COUNT))
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2024-01-01", periods=ROW_COUNT, freq="3h"),
            "city": np.take(CITIES, cities),
            "action": np.take(DISHES, dishes),
            "reward": (cities == dishes) * 1,
            "propensity": 1 / 3,
        }
    )


def train_frozen_agent(dataset):
    agent = gg.make_agent("linucb")
    gg.run(gym.make("Table-v0", dataset=dataset), agent, horizon=500)
    return Frozen(agent)


@pytest.fixture
def named_agent():
    """An optimal frozen agent with named arms and features."""
    return train_frozen_agent(
        gg.Dataset.from_labels(pd.DataFrame({"city": CITIES, "label": DISHES}))
    )


@pytest.fixture
def unnamed_agent():
    """An optimal frozen agent with unnamed arms and features."""
    return train_frozen_agent(gg.Dataset(np.eye(3), np.eye(3)))


def one_hot_encode_city(clicks, names):
    indicators = {name: (clicks.city == city) * 1 for name, city in zip(names, CITIES, strict=True)}
    return clicks.drop(columns="city").assign(**dict(reversed(indicators.items())))


def estimate_accuracy(log, agent, **options):
    return gg.replay(log, agent, **options).set_index("estimator").accuracy["self-normalised"]


def write_nonstandard_csv(clicks, path):
    table = clicks.rename(columns={"action": " Item ID", "reward": "CLICK", "propensity": "Prob"})
    table["CLICK"] = table.CLICK.map({1: "TRUE", 0: "FALSE"})
    text = table[::-1].to_csv(sep=";", decimal=",", index=False, date_format="%d/%m/%Y %H:%M")
    path.write_text(f"Clicks in 2024\n\n{text};;;;\n", "utf-8-sig", newline="\r\n")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.csv", pd.DataFrame.to_csv),
        ("log.parquet", pd.DataFrame.to_parquet),
        ("log.xlsx", pd.DataFrame.to_excel),
        ("log.csv", write_nonstandard_csv),
    ],
)
def test_replay_is_independent_of_file_format(clicks, tmp_path, name, write):
    write(clicks, tmp_path / name)
    assert_frame_equal(gg.replay(tmp_path / name, "linucb"), gg.replay(clicks, "linucb"))


def test_replay_requires_uniform_without_propensities(clicks):
    no_propensities = clicks.drop(columns="propensity")
    with pytest.raises(ValueError, match="no propensities"):
        gg.replay(no_propensities, "ucb1")
    assert_frame_equal(gg.replay(no_propensities, "ucb1", uniform=True), gg.replay(clicks, "ucb1"))
    with pytest.raises(ValueError, match="is not uniform"):
        gg.replay(
            no_propensities[(no_propensities.action == "soup") | (no_propensities.index < 200)],
            "ucb1",
            uniform=True,
        )


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        ("reward", "4", "reward '4' is not a reward from 0 to 1"),
        ("reward", "", "reward is empty"),
        ("propensity", "0", "propensity '0' is not a probability"),
        ("propensity", "33", "propensity '33' is not a probability"),
        ("action", "", "action is empty"),
        ("action", "Soup.", "action 'Soup.' looks like 'soup'"),
        ("timestamp", "soon", "timestamp 'soon' is not a date"),
    ],
)
def test_read_log_reports_line_of_invalid_value(clicks, tmp_path, column, text, message):
    clicks = clicks.astype(str)
    clicks.loc[5, column] = text
    clicks.to_csv(tmp_path / "log.csv")
    with pytest.raises(ValueError, match=f"line 7: {message}"):
        read_log(tmp_path / "log.csv")


def test_read_log_does_not_alias_source_table(clicks):
    # An already parsed table is the input that `read_table` does not convert again.
    for source in (clicks, read_log(clicks).table):
        events, expected = read_log(source), read_log(source.copy())
        for column in ("city", "action", "reward"):
            source.loc[source.index[:100], column] = source[column].iloc[-1]
        assert_frame_equal(events.table, expected.table)
        assert np.array_equal(events.rewards, expected.rewards)


@pytest.mark.parametrize("name", ["actions", "rewards", "propensities"])
def test_events_arrays_are_read_only_copies(clicks, name):
    events = read_log(clicks)
    array = getattr(events, name).copy()
    stored = getattr(replace(events, **{name: array}), name)
    assert not np.shares_memory(stored, array) and not stored.flags.writeable


def test_read_log_requires_names_of_ambiguous_columns(clicks):
    with pytest.raises(ValueError, match="ambiguous; set action to action or item"):
        read_log(clicks.assign(item="x"))
    renamed = clicks.rename(columns={"reward": "bought"})
    with pytest.raises(ValueError, match="set reward to one of"):
        read_log(renamed)
    assert read_log(renamed, reward="Bought").rewards.sum() == clicks.reward.sum()
    with pytest.raises(ValueError, match="cannot be part of the context"):
        read_log(clicks, context=["city", "reward"])


def test_rows_without_user_id_are_independent_guests(clicks):
    visitors = ["ann", *["", "NULL"] * 299, None]
    events = read_log(clicks.assign(visitor=visitors), user="visitor")
    assert events.user_ids.tolist() == ["ann"] + [None] * 599
    assert_frame_equal(gg.replay(events, "ucb1"), gg.replay(clicks, "ucb1"))


def test_read_log_accepts_encoding_and_tags(clicks, tmp_path):
    table = clicks.assign(
        action=clicks.action.replace({"soup": "суп"}), topics=["11,24", "11", "3"] * 200
    )
    table.drop(columns="city").to_csv(tmp_path / "log.csv", index=False, encoding="cp1251")
    events = read_log(tmp_path / "log.csv", encoding="cp1251", tags="topics")
    assert events.labels == ["cake", "salad", "суп"]
    [log] = align_logs(events, [gg.make_agent("random")])
    assert log.contexts[:3].sum(axis=1).tolist() == [2, 1, 1]


def test_read_log_excludes_leaking_columns(clicks):
    rng = np.random.default_rng(0)
    events = read_log(
        clicks.assign(
            price=clicks.action.map({"soup": 4, "cake": 3, "salad": 4}),
            dwell=clicks.reward * rng.integers(30, size=ROW_COUNT),
            age=rng.integers(18, 80, ROW_COUNT),
            time=rng.choice(["noon", "night"], ROW_COUNT),
        )
    )
    assert events.context == ["city", "age", "time"]
    assert events.left_out == {"price": "follows from the action", "dwell": "leaks the reward"}


def test_replay_omits_estimate_if_context_leaks_action(clicks):
    table = gg.replay(clicks.assign(hint=clicks.action), "linucb", train=0.5, context="hint")
    assert table.accuracy[1:].isna().all()


@pytest.mark.parametrize("column", ["action", "reward"])
def test_read_log_shuffles_rows_sorted_by_outcome(clicks, column):
    clicks = clicks.drop(columns="timestamp")
    assert read_log(clicks).order == "in input order"
    assert estimate_accuracy(clicks.sort_values(column), "linucb", train=0.3) == 1


def test_align_logs_passes_ontology_to_agents(clicks):
    trees = pd.DataFrame({"tree": "city", "concept": CITIES, "parent": "France"})
    (log,) = align_logs(
        read_log(clicks, ontology=Ontology.from_file(trees)), [gg.make_agent("ucb1")]
    )
    assert log.build_problem(1).ontology.encode({"city": clicks.city[0]}).tolist() == [
        *log.contexts[0]
    ]


def test_replay_aligns_trained_agent_by_name(clicks, named_agent, tmp_path):
    save(named_agent, tmp_path / "trained.agent")
    assert (
        estimate_accuracy(clicks.assign(other=clicks.index), str(tmp_path / "trained.agent")) == 1
    )
    assert estimate_accuracy(clicks.assign(action=clicks.action.str.upper()), named_agent) == 1
    assert (
        estimate_accuracy(
            one_hot_encode_city(clicks, [f"city={city}" for city in CITIES]), named_agent
        )
        == 1
    )
    assert estimate_accuracy(clicks, Frozen(GorthaurEXP3([named_agent]))) == 1

    # Without cake, the log's label indices differ from the agent's arm indices.
    subset = clicks[(clicks.action != "cake") & (clicks.city != "Lyon")].assign(propensity=0.5)
    assert estimate_accuracy(subset, named_agent) == 1


def test_replay_rejects_log_incompatible_with_trained_agent(clicks, named_agent):
    one_based = clicks.action.map({"cake": 1, "salad": 2, "soup": 3})
    for log, message in [
        (clicks.replace({"cake": "pie"}), "the action pie is not among its arms"),
        (clicks.assign(action=one_based), "set arms to"),
        (clicks.rename(columns={"city": "town"}), "is missing the column city"),
        (clicks.assign(city=clicks.city.str[0]), "most values of city"),
    ]:
        for agent in (named_agent, GorthaurEXP3([named_agent, "ucb1"])):
            with pytest.raises(ValueError, match=message):
                gg.replay(log, agent)
    assert estimate_accuracy(clicks.assign(action=one_based), named_agent, arms=[1, 2, 3]) == 1
    with pytest.raises(ValueError, match="another order"):
        gg.replay(clicks, named_agent, arms=DISHES)


def test_replay_requires_indices_or_explicit_order_for_unnamed_agent(clicks, unnamed_agent):
    numbered = one_hot_encode_city(clicks, ["x9", "x10", "x11"])
    assert (
        estimate_accuracy(numbered.assign(action=clicks.action.map(DISHES.index)), unnamed_agent)
        == 1
    )
    with pytest.raises(ValueError, match="set arms to"):
        gg.replay(numbered, unnamed_agent)
    with pytest.raises(ValueError, match="3 arms, but arms lists 4"):
        gg.replay(numbered, unnamed_agent, arms=[*DISHES, "pie"])

    unnumbered = one_hot_encode_city(clicks, ["west", "east", "coast"])
    with pytest.raises(ValueError, match="set context to its features in their order"):
        gg.replay(unnumbered, unnamed_agent, arms=DISHES)
    with pytest.raises(ValueError, match="3 features, but the log has 2"):
        gg.replay(unnumbered, unnamed_agent, arms=DISHES, context=["west", "east"])
    assert (
        estimate_accuracy(unnumbered, unnamed_agent, arms=DISHES, context=["west", "east", "coast"])
        == 1
    )
    assert (
        estimate_accuracy(
            clicks, unnamed_agent, arms=DISHES, encoder=gg.Encoder.fit(clicks[["city"]])
        )
        == 1
    )


def test_replay_command_prints_table_json_and_errors(clicks, named_agent, tmp_path):
    clicks.assign(dwell=clicks.reward).to_csv(tmp_path / "log.csv")
    clicks.drop(columns="propensity").to_csv(tmp_path / "no_propensities.csv")
    save(named_agent, tmp_path / "trained.agent")

    output = run_cli("replay", "log.csv", "linucb", "trained.agent", cwd=tmp_path).stdout
    assert "600 rounds in order of timestamp, 3 actions" in output
    assert "excluded (leaks the reward): dwell" in output
    assert all(word in output for word in ("rejection", "doubly-robust", "95% interval"))

    options = "--uniform", "--train", "0.5", "--context", "city", "--json"
    rows = json.loads(
        run_cli("replay", "no_propensities.csv", "linucb", *options, cwd=tmp_path).stdout
    )
    assert_frame_equal(
        pd.DataFrame(rows), gg.replay(clicks, "linucb", train=0.5), check_dtype=False
    )

    process = run_cli("replay", "no_propensities.csv", "linucb", cwd=tmp_path)
    assert process.returncode != 0
    assert process.stderr.count("\n") == 1 and "no propensities" in process.stderr


@pytest.mark.real_data
@pytest.mark.parametrize(("policy", "click_count"), [("random", 38), ("bts", 42)])
def test_replay_reads_unmodified_open_bandit_dataset(policy, click_count):
    path = Path(os.environ["GORTHAUR_DATA"], "obd", policy, "all.csv")
    raw = pd.read_csv(path)
    observed, weighted, *others = gg.replay(path, "frozen:agent=random").itertuples()
    assert observed.accuracy == click_count / 10_000
    assert weighted.accuracy == pytest.approx((raw.click / 80 / raw.propensity_score).mean())
    # The uniform logging policy recorded 38 clicks in 10,000 rounds.
    assert all(row.low < 0.0038 < row.high for row in (weighted, *others))


@pytest.mark.parametrize(
    ("column", "date_format"),
    [
        ("datetime", "%m/%d/%Y %I:%M %p"),
        ("created_at", "%d/%m/%y %H:%M"),
        ("Event Time", "%b %d, %Y %H:%M"),
        ("Time (UTC)", "%Y-%m-%dT%H:%MZ"),
        ("click_time", "%d-%b-%Y %H:%M"),
        ("ts", None),
        ("time", None),
    ],
)
def test_read_log_sorts_by_usual_time_columns(clicks, column, date_format):
    times = clicks.pop("timestamp")
    clicks[column] = times.dt.strftime(date_format) if date_format else times.astype("int64")
    events = read_log(clicks[::-1])
    assert (events.context, events.rewards.tolist()) == (["city"], clicks.reward.tolist())


def test_read_log_sorts_by_date_and_clock_time(clicks):
    times = clicks.pop("timestamp").dt
    clicks = clicks.assign(date=times.strftime("%d.%m.%Y"), time=times.strftime("%I:%M %p"))
    events = read_log(clicks[::-1])
    assert (events.context, events.rewards.tolist()) == (["city"], clicks.reward.tolist())


def test_read_log_keeps_user_dates_and_hours_in_context(clicks):
    times = clicks.pop("timestamp").dt
    click_time = times.date.where(clicks.reward == 1)
    events = read_log(clicks.assign(signup_date=times.date, time=times.hour, click_time=click_time))
    assert events.left_out == {"click_time": "leaks the reward"}
    assert events.context == ["city", "signup_date", "time"]


def test_read_log_rejects_dates_only_if_their_order_is_ambiguous(clicks):
    clicks = clicks.drop(columns="timestamp")[:2]
    events = read_log(clicks.assign(date=["02/02/2024 09:00", "01/02/2024 10:00"]))
    assert events.table.index.tolist() == [1, 0]
    with pytest.raises(ValueError, match="may have its day or its month first"):
        read_log(clicks.assign(date=["01/02/2024", "02/01/2024"]))
    with pytest.raises(ValueError, match="is not a date"):
        read_log(clicks.assign(date=["27 juillet 2024", "1 août 2024"]))


def test_replay_reads_log_without_header(clicks, tmp_path):
    clicks.to_csv(tmp_path / "clicks.log", sep="|", header=False, index=False)
    with pytest.raises(ValueError, match=r"the header is missing.*column_names="):
        read_log(tmp_path / "clicks.log")
    options = "--column-names", ",".join(clicks), "--json"
    rows = json.loads(run_cli("replay", "clicks.log", "ucb1", *options, cwd=tmp_path).stdout)
    assert (rows[0]["rounds"], rows[0]["accuracy"]) == (
        ROW_COUNT,
        pytest.approx(clicks.reward.mean()),
    )
