"""Vowpal Wabbit's action-dependent features."""

import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import VowpalWabbitAgent, load
from support import ROOT

pytestmark = pytest.mark.vowpal_wabbit

ARM_FEATURES = np.tile(np.eye(2), (3, 1))  # even arms are in category 0, odd arms in category 1
PROBLEM = gg.Problem(2, 6, arm_features=ARM_FEATURES)


def train_agent(agent, problem=PROBLEM):
    """Teach `agent` that context i prefers category i, with feedback on arms 0 to 3 only."""
    agent.reset(problem, seed=0)
    for _, group, arm in np.ndindex(30, 2, 4):
        agent.observe(np.eye(2)[group], arm, arm % 2 == group)
    return agent


def select_new_arms(agent):
    """Return, for each context, the set of actions among the two arms without feedback."""
    return [{agent.act(context, [0, 0, 0, 0, 1, 1]) for _ in range(20)} for context in np.eye(2)]


@pytest.mark.parametrize("arm_features", [ARM_FEATURES, 1990 + 30 * ARM_FEATURES[:, :1]])
def test_arm_features_generalize_to_new_arms(arm_features):
    agent = VowpalWabbitAgent("--epsilon 0")
    train_agent(agent, replace(PROBLEM, arm_features=arm_features))
    assert select_new_arms(agent) == select_new_arms(copy.deepcopy(agent)) == [{4}, {5}]


def test_use_arm_features_false_equals_problem_without_arm_features():
    models = [
        train_agent(VowpalWabbitAgent(use_arm_features=False)).get_state()["model"],
        train_agent(VowpalWabbitAgent(), gg.Problem(2, 6)).get_state()["model"],
    ]
    assert models[0] == models[1]


@pytest.mark.parametrize("options", ["--epsilon 0.2", "--cover 3", "--bag 3", "--squarecb"])
def test_reused_examples_equal_text_examples(options):
    from vowpalwabbit import Workspace

    rng, agent = np.random.default_rng(0), VowpalWabbitAgent(options)
    agent.reset(replace(PROBLEM, context_type="real"), seed=0)
    seed = np.random.default_rng(0).integers(2**31)
    reference = Workspace(
        f"--cb_explore_adf --noconstant --quiet --random_seed {seed} -q si -q sa {options}"
    )
    for context in rng.normal(size=(60, 2)).astype(np.float32):
        arms = np.sort(rng.choice(6, 4, replace=False))
        lines = [f"shared |c c |s f0:{context[0]} f1:{context[1]}"]
        lines += [f"|a a{arm} |i f{arm % 2}" for arm in arms]
        action, reward = agent.act(context, np.isin(range(6), arms)), rng.random()
        index = arms.searchsorted(action)
        propensity = reference.predict(lines)[index]
        *_, (actual_propensity, _) = agent.get_state()["pending_decisions"]["entries"][-1]
        assert actual_propensity == pytest.approx(propensity, abs=1e-3)
        agent.observe(context, action, reward)
        if options == "--squarecb":
            lines, index, propensity = [lines[0], lines[1 + index]], 0, 1
        lines[1 + index] = f"0:{1 - reward}:{propensity} {lines[1 + index]}"
        reference.learn(lines)


@pytest.mark.parametrize("arguments", [("--squarecb -q ss",), ("--squarecb", "id")])
def test_context_interactions_stay_specific_to_each_arm(arguments):
    contexts, rewards = [[0, 0], [1, 1], [0, 1], [1, 0]], np.eye(2)[[0, 0, 1, 1]]
    dataset = gg.Dataset(contexts, rewards, arm_features=np.ones((2, 1)), simulated=True)
    env = gym.make("Table-v0", dataset=dataset, horizon=3000)
    assert gg.run(env, VowpalWabbitAgent(*arguments)).rewards[-500:].mean() > 0.9


def test_initial_model_determines_use_of_arm_features(tmp_path):
    path = tmp_path / "model.vw"
    path.write_bytes(train_agent(VowpalWabbitAgent("--epsilon 0")).get_state()["model"])
    agent = VowpalWabbitAgent(f"--epsilon 0 -i '{path}'")
    agent.reset(PROBLEM, seed=0)
    assert select_new_arms(agent) == [{4}, {5}]
    with pytest.raises(ValueError, match="needs arm_features"):
        agent.reset(gg.Problem(2, 6))

    trained = train_agent(VowpalWabbitAgent("--epsilon 0"), gg.Problem(2, 6))
    path.write_bytes(trained.get_state()["model"])
    agent = VowpalWabbitAgent(f"--epsilon 0 -i '{path}'")
    agent.reset(PROBLEM, seed=0)
    assert [agent.act(context, [1, 1, 0, 0, 0, 0]) for context in np.eye(2)] == [0, 1]
    assert "uses_arm_features" not in agent.get_state()


def test_format1_agent_ignores_arm_features_of_its_problem():
    path = ROOT / "tests" / "fixtures" / "agents-v1-resumed" / "pickled-vowpal-wabbit.agent"
    original, modified = (load(path, allow_pickle=True) for _ in range(2))
    problem = original.problem
    modified.problem = replace(problem, arm_features=np.eye(problem.n_arms))
    contexts = np.random.default_rng(0).integers(2, size=(50, problem.n_features))
    assert list(map(copy.deepcopy(modified).act, contexts)) == list(map(original.act, contexts))
