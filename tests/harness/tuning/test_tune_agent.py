import optuna
import pytest

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget, LinUCB
from gorthaur_gym.core.registry import get_agent_entry_points
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.tuning.runner import create_studies
from gorthaur_gym.harness.tuning.search import Trial
from gorthaur_gym.harness.tuning.template import AgentTemplate
from tuning_support import FixedArm, make_ladder_env


def get_tuned_names(agent):
    (study,) = create_studies(Grid([make_ladder_env()], [agent], 1, tuning_trials=2))
    return list(study.space.distributions)


def test_tuning_finds_known_optimum_and_starts_with_defaults():
    agent = FixedArm()
    tuned = gg.tune_agent(make_ladder_env(200), agent, trial_count=40)
    assert tuned.agent.arm == 4 and tuned.agent.epsilon < 0.15
    assert vars(tuned.agent) == tuned.settings  # so it is untrained
    assert vars(agent) == {"arm": 1, "epsilon": 0.5}
    assert len(tuned.trials) == 40 and tuned.trials["settings"][0] == "arm=1,epsilon=0.5"
    assert tuned.value in tuned.trials["value"].drop_duplicates().nlargest(3).tolist()


def test_seed_determines_trials_and_larger_budget_extends_them():
    def list_settings(trial_count, seed):
        tuned = gg.tune_agent(make_ladder_env(), FixedArm(), trial_count=trial_count, seed=seed)
        return tuned.trials["settings"].tolist()

    assert list_settings(15, 0)[:11] == list_settings(11, 0) != list_settings(11, 1)


@pytest.mark.parametrize(
    ("metric", "expected"), [("accuracy", 0), ("regret", 0), ("gini", 1), ("diversity", 1)]
)
def test_direction_follows_metric(metric, expected):
    tuned = gg.tune_agent(make_ladder_env(), FixedArm(4), {"epsilon": [0, 1]}, metric, 9)
    assert tuned.settings == {"epsilon": expected}


def test_custom_metric_needs_a_direction():
    def tune(metric, metrics):
        arguments = make_ladder_env(), FixedArm(2, 0), {"arm": [0, 4]}, metric, 9
        return gg.tune_agent(*arguments, metrics=metrics).settings

    functions = {"error_rate": lambda result: 1 - result.accuracy}
    declared = gg.Metric("error_rate", functions["error_rate"], "minimize")
    with pytest.raises(ValueError, match="'error_rate' has no direction"):
        tune("error_rate", functions)
    assert tune("error_rate", [declared]) == tune(declared, [declared]) == {"arm": 4}
    assert tune("error_rate:minimize", functions) == {"arm": 4}
    assert tune("error_rate:maximize", functions) == {"arm": 0}


def test_trial_value_is_mean_of_its_runs():
    env = make_ladder_env()
    tuned = gg.tune_agent(env, FixedArm(), trial_count=1, runs_per_trial=2)
    first, second = (gg.run(env, FixedArm(), seed=10**9 + i).accuracy for i in range(2))
    assert first != second and tuned.value == pytest.approx((first + second) / 2)


def test_best_trial_meets_diversity_target(caplog):
    agent = FixedArm(4)
    agent.diversity_target = 0.6
    tuned = gg.tune_agent(make_ladder_env(300), agent, {"epsilon": [0, 0.8, 1]}, trial_count=13)
    assert tuned.settings == {"epsilon": 0.8} and tuned.agent.diversity_target == 0.6
    assert tuned.trials.query("epsilon == 0")["target_shortfall"].tolist()[0] == pytest.approx(0.6)
    assert not caplog.records


def test_failed_trials_are_recorded():
    class Fragile(FixedArm):
        def __init__(self, arm=1):
            super().__init__(arm + 0, 0)

    tuned = gg.tune_agent(make_ladder_env(), Fragile(9), {"arm": [3, 9, None]}, trial_count=17)
    assert tuned.settings == {"arm": 3} and len(tuned.trials) == 17
    assert set(tuned.trials["error"].dropna().str.split(":").str[0]) == {
        "TypeError",
        "InvalidArmError",
    }
    with pytest.raises(RuntimeError, match="no trial of FixedArm succeeded"):
        gg.tune_agent(make_ladder_env(), FixedArm(), metric="ndcg")


def test_optuna_distributions_are_accepted():
    space = {
        "arm": optuna.distributions.CategoricalDistribution([2, 3]),
        "epsilon": optuna.distributions.FloatDistribution(0, 0.3, step=0.1),
    }
    trials = gg.tune_agent(make_ladder_env(), FixedArm(), space, trial_count=12).trials[1:]
    assert set(trials["arm"]) == {2, 3} and set(trials["epsilon"]) <= {0, 0.1, 0.2, 0.3}


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("linucb", ["alpha", "ridge"]),
        ("linucb:ridge=1", ["alpha"]),  # fixed, although it is the default
        (LinUCB(alpha=1), ["ridge"]),
        (FixedArm(epsilon=0.1), ["arm"]),
        ({"kind": "linucb:alpha=1", "search_space": {"alpha": [2]}}, ["alpha"]),
        ({"kind": "linucb", "search_space": {}}, []),
        (
            "lee:members=[linucb:ridge=1,ucb1,linucb]",
            ["linucb.alpha", "ucb1.alpha", "linucb-2.alpha", "linucb-2.ridge", "eta"],
        ),
        ({"kind": "lee", "search_space": {"lints": {"v": [1]}}}, ["lints.v"]),
        (GorthaurTarget(members=[LinUCB(ridge=3)]), ["linucb.alpha"]),
    ],
)
def test_default_space_excludes_fixed_settings(agent, expected):
    assert get_tuned_names(agent) == expected


def test_default_members_of_gorthaur_target_are_tuned():
    env = make_ladder_env()
    (study,) = create_studies(Grid([env], [GorthaurTarget(0.5)], 1, tuning_trials=2))
    settings = {"personal.alpha": 0.123}
    assert settings.keys() <= study.space.distributions.keys()
    agent = study.build_agent(Trial(1, settings, settings))
    agent.reset(gg.Problem.of(env))
    assert agent.members[0].alpha == 0.123
    assert agent.diversity == 0.5


def test_every_built_in_space_builds_agents():
    adapters = {"frozen", "saved", "sb3", "river", "mabwiser", "vowpal-wabbit"}
    adapters |= {"implicit", "gorthaur-stack", "gorthaur-target"}
    names = sorted(get_agent_entry_points().keys() - adapters)
    for study in create_studies(Grid([make_ladder_env()], names, 1, tuning_trials=2)):
        template = AgentTemplate(study.agent.instance, {})
        settings = {name: getattr(d, "high", 0) for name, d in study.space.distributions.items()}
        settings = study.space.to_settings(settings)
        rebuilt = AgentTemplate(template.build(settings), {})
        assert {name: rebuilt.get_value(name) for name in settings} == settings


def test_plain_class_is_constructed_again():
    class Derived(FixedArm):
        def __init__(self, level=1, offset=0):
            super().__init__(level + offset, 0)
            self.offset = offset

    tuned = gg.tune_agent(make_ladder_env(), Derived(offset=2), {"level": [0, 2]}, trial_count=9)
    assert (tuned.agent.arm, tuned.agent.offset) == (4, 2)
    with pytest.raises(ValueError, match=r"constructor arguments \['level'\] are unknown"):
        gg.tune_agent(make_ladder_env(), Derived(level=3), {"offset": [0, 1]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"search_space": {"alpah": [1]}}, "alpah"),
        ({"search_space": {"lints.v": [1]}}, "member of linucb"),
        ({"search_space": {"alpha": []}}, r"search_space\['alpha'\]"),
        ({"search_space": {"alpha": {"low": 0, "high": 1, "log": True}}}, "low"),
        ({"search_space": ["alpha"]}, "must map setting names"),
        ({"metric": "acuracy"}, "metric .acuracy"),
        ({"metric": "new_user_accuracy"}, "requires a positive holdout"),
        ({"trial_count": 0}, "trial_count"),
    ],
)
def test_invalid_arguments_raise_before_any_output(arguments, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gg.tune_agent(make_ladder_env(), "linucb", out=tmp_path, **arguments)
    assert not list(tmp_path.iterdir())
