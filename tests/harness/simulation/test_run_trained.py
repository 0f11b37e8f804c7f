"""For a trained agent, `run` aligns features and arms and omits the new-user accuracy."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import gorthaur_gym as gg
from gorthaur_agents import Frozen, GorthaurEXP3, GorthaurWheel, LinUCB, Pretrained, save
from gorthaur_gym.envs.table import TableEnv
from support import PythonAgentWrapper, make_small_env, run_cli


def train_agent(env):
    agent = LinUCB()
    gg.run(env, agent)
    return agent


def make_age_table(min_age):
    ages = np.tile(np.arange(min_age, min_age + 40), 10)
    return pd.DataFrame({"age": ages, "label": np.where(ages < 40, "games", "garden")})


def make_age_env(min_age, **options):
    dataset = gg.Dataset.from_labels(make_age_table(min_age))
    return gym.make("Table-v0", dataset=dataset, horizon=1000, **options)


def make_named_env(arm_names, **options):
    rewards = [[name == "tea" for name in arm_names]]
    return TableEnv(gg.Dataset(None, rewards, arm_names=arm_names), 100, **options)


def declare_pretrained(agent):
    adapter = PythonAgentWrapper(agent)
    adapter.is_pretrained = True
    return adapter


@pytest.mark.parametrize(
    "wrap",
    [
        Pretrained,
        Frozen,
        declare_pretrained,
        lambda agent: PythonAgentWrapper(Frozen(agent)),
        lambda agent: GorthaurEXP3(["ucb1", GorthaurWheel([Frozen(agent)])]),
        lambda agent: Frozen(GorthaurEXP3([declare_pretrained(agent)])),
    ],
)
def test_run_omits_new_user_accuracy_of_trained_agent(wrap):
    result = gg.run(make_small_env(), wrap(train_agent(make_small_env())), holdout=0.2)
    assert result.new_user_accuracy is None
    assert list(result.omitted_metrics) == ["new_user_accuracy"]
    assert "was trained" in result.omitted_metrics["new_user_accuracy"]


@pytest.mark.parametrize("agent", [LinUCB(), PythonAgentWrapper(LinUCB()), Pretrained("linucb")])
def test_run_reports_new_user_accuracy_only_after_reset(agent):
    expected = gg.run(make_small_env(), agent, holdout=0.2).new_user_accuracy
    assert gg.run(make_small_env(), agent, holdout=0.2, reset=False).new_user_accuracy is None
    assert gg.run(make_small_env(), agent, holdout=0.2).new_user_accuracy == expected > 0


@pytest.mark.parametrize("agent", [Frozen("random"), GorthaurEXP3([Pretrained("ucb1")])])
def test_run_wrapped_untrained_agent_has_new_user_accuracy(agent):
    result = gg.run(make_small_env(), agent, holdout=0.5)
    assert result.new_user_accuracy > 0
    assert result.summary()["omitted_metrics"] is None


def test_summary_groups_omitted_metrics_by_reason():
    result = replace(
        gg.run(make_small_env(), "random"), omitted_metrics={"a": "x", "b": "y", "c": "x"}
    )
    assert result.summary()["omitted_metrics"] == "a, c: x; b: y"


@pytest.mark.parametrize("wrap", [Frozen, lambda agent: GorthaurEXP3([Frozen(agent)])])
@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 200}])
def test_run_encodes_data_with_agent_encoder(wrap, options):
    agent = wrap(train_agent(make_age_env(20)))
    assert gg.run(make_age_env(30, **options), agent).accuracy == 1


def test_run_without_reset_uses_agent_encoder():
    agent = train_agent(make_age_env(20))
    assert gg.run(make_age_env(30), agent, reset=False).accuracy > 0.99


def test_run_command_aligns_file_and_prints_omission(tmp_path):
    save(train_agent(make_age_env(20)), tmp_path / "jan.agent")
    make_age_table(30).to_csv(tmp_path / "feb.csv", index=False)
    arguments = "run feb.csv frozen:agent=jan.agent --label label --holdout 0.2 --horizon 500"
    summary = json.loads(run_cli(*arguments.split(), "--json", cwd=tmp_path).stdout)
    assert (summary["accuracy"], summary["new_user_accuracy"]) == (1, None)
    assert summary["omitted_metrics"] in run_cli(*arguments.split(), cwd=tmp_path).stdout


def test_run_matches_arms_by_name():
    agent = Frozen(train_agent(make_named_env(["tea", "jam"])))
    result = gg.run(make_named_env(["jam", "tea"]), agent)
    assert (result.accuracy, result.regret) == (1, 0)
    with pytest.raises(ValueError, match="oil"):
        gg.run(make_named_env(["oil", "tea"]), agent)
    with pytest.raises(ValueError, match="drift RewardShift"):
        gg.run(make_named_env(["jam", "tea"], drifts="reward-shift"), agent)


def test_run_alignment_keeps_drifts_that_name_no_changed_feature():
    agent = Frozen(train_agent(make_age_env(20)))
    for drift in ("sensor-loss:at=0.5,features=age", "reward-shift"):
        result = gg.run(make_age_env(30, drifts=drift), agent)
        assert (result.marks, result.rewards[:500].mean()) == ([500], 1)
    for drift in (
        gg.drifts.SensorLoss(features=0),
        gg.drifts.PopulationShift(after="age=60 to 69"),
    ):
        with pytest.raises(ValueError, match=f"drift {type(drift).__name__}"):
            gg.run(make_age_env(30, drifts=drift), agent)


def test_run_rejects_alignment_inside_wrapper():
    agent = Frozen(train_agent(make_age_env(20)))
    with pytest.raises(ValueError, match="inside a wrapper"):
        gg.run(gym.wrappers.RecordEpisodeStatistics(make_age_env(30)), agent)


def test_run_rejects_members_with_different_encoders():
    members = [Frozen(train_agent(make_age_env(min_age))) for min_age in (20, 25)]
    with pytest.raises(ValueError, match=r"a member of .* knows feature 0 as 'age=20"):
        gg.run(make_age_env(30), GorthaurEXP3(members))


def test_pretrained_reset_rejects_other_names_or_encoder():
    problem, other = (gg.Problem.of(make_age_env(min_age)) for min_age in (20, 30))
    agent = Pretrained(train_agent(make_age_env(20)))
    for mismatched, message in [
        (other, "knows 'age=30 to 39' as feature 1"),
        (replace(problem, arm_names=("games", "books")), "knows arm 1 as 'garden'"),
        (replace(problem, encoder=other.encoder), "another encoder"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.reset(mismatched)


def test_pretrained_accepts_unnamed_problem_and_added_arms():
    agent = train_agent(make_named_env(["tea", "jam"]))
    unnamed_env = TableEnv(gg.Dataset([[1]], [[1, 0]]), 100)
    assert gg.run(unnamed_env, Frozen(agent)).accuracy == 1
    agent.add_arms(1)
    assert gg.run(make_named_env(["tea", "jam", "oil"]), Pretrained(agent)).accuracy > 0.9
