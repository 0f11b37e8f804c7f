"""The public methods that compiled agents and adapters share."""

import copy
import inspect
from annotationlib import Format

import numpy as np
import pytest
from scipy import sparse

import gorthaur_agents
import gorthaur_gym as gg
from gorthaur_agents import GorthaurEXP3, Pretrained, SB3Agent, load, save
from gorthaur_agents.core.base import BaseAgent
from support import parametrize_agents

CONTEXT = [1, 0]
PREDICTING_NAMES = [
    *("river", "river:policy=UCB", "river:policy=ThompsonSampling", "river:policy=BayesUCB"),
    *("mabwiser", "mabwiser:policy=LinTS", "mabwiser:policy=LinGreedy"),
    *(f"mabwiser:policy={name}" for name in ("ThompsonSampling", "Softmax", "Popularity", "UCB1")),
    pytest.param("vowpal-wabbit:options=--squarecb", marks=pytest.mark.vowpal_wabbit),
]
KINDS = ["ucb1", "gorthaur-exp3:members=[ucb1]", "river:policy=UCB"]


def make_agent(name, arm_count=3, **problem_options):
    agent = gg.make_agent(name)
    agent.reset(gg.Problem(2, arm_count, **problem_options), seed=0)
    return agent


def play_rounds(agent, round_count, best_arm):
    actions = []
    for _ in range(round_count):
        actions.append(agent.act(CONTEXT))
        agent.observe(CONTEXT, actions[-1], float(actions[-1] == best_arm))
    return actions


def test_public_methods_have_equal_parameters():
    def list_parameters(method):
        signature = inspect.signature(method, annotation_format=Format.STRING)
        return [(p.name, p.kind, p.default) for p in signature.parameters.values()]

    classes = [getattr(gorthaur_agents, name) for name in gorthaur_agents.__all__]
    classes = [cls for cls in classes if isinstance(cls, type) and issubclass(cls, BaseAgent)]
    assert SB3Agent in classes
    for name, method in inspect.getmembers(BaseAgent, inspect.isfunction):
        for cls in classes if not name.startswith("_") else ():
            assert list_parameters(getattr(cls, name)) == list_parameters(method), (cls, name)


@pytest.mark.parametrize("name", PREDICTING_NAMES)
def test_adapter_scores_predict_fitted_rewards_without_side_effects(name):
    # Arm 0 pays in one round of 4, arm 1 in three, and arm 2 in two.
    actions, rewards = [0, 1, 2] * 100, [0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0] * 25
    agent, incremental = make_agent(name), make_agent(name)
    untrained_scores = agent.scores(CONTEXT)
    assert untrained_scores.tolist() == [untrained_scores[0]] * 3
    agent.fit([CONTEXT] * 300, actions, rewards)
    for action, reward in zip(actions, rewards, strict=True):
        incremental.observe(CONTEXT, action, reward)
    assert agent.scores(CONTEXT) == pytest.approx([0.25, 0.75, 0.5], abs=0.07)
    assert play_rounds(agent, 20, 0) == play_rounds(incremental, 20, 0)


def test_scaled_mabwiser_model_explores_added_arm():
    agent = make_agent("mabwiser:policy=LinGreedy,epsilon=0.9,scale=true", 2)
    play_rounds(agent, 5, best_arm=0)
    agent.add_arms()
    assert set(play_rounds(agent, 30, best_arm=0)) == {0, 1, 2}


def test_fit_warns_if_adapter_learns_only_from_its_decisions():
    with pytest.warns(UserWarning, match="only from its own decisions"):
        make_agent("river:policy=Exp3").fit([CONTEXT], [0], [1])


@pytest.mark.parametrize("name", [*PREDICTING_NAMES, "river:policy=Exp3,gamma=0.5"])
@pytest.mark.parametrize("has_features", [False, True])
def test_adapter_learns_added_arm(name, has_features, tmp_path):
    agent = make_agent(name, 2, arm_features=np.eye(2) if has_features else None)
    play_rounds(agent, 10, best_arm=1)
    decision, expected_scores = agent.decide(CONTEXT), agent.scores(CONTEXT)
    agent.add_arms(names=["new"], arm_features=[[0, 90]] if has_features else None)
    assert agent.scores(CONTEXT)[:2] == pytest.approx(expected_scores)
    save(agent, tmp_path / "a.agent")
    agent = load(tmp_path / "a.agent", allow_pickle=True)
    agent.observe(CONTEXT, decision.action, 0, decision=decision)
    assert agent.get_state()["pending_decisions"]["entries"] == []
    assert agent.problem.arm_names == ("", "", "new")
    for arm in [0, 1, 2] * 20:
        agent.observe(CONTEXT, agent.act(CONTEXT, np.eye(3)[arm]), float(arm == 2))
    assert agent.scores(CONTEXT).argmax() == 2


@pytest.mark.vowpal_wabbit
def test_vowpal_wabbit_keeps_its_interactions_when_arms_are_added():
    agent = make_agent("vowpal-wabbit:max_degree=2", 128, arm_features=np.ones((128, 1)))
    agent.fit([CONTEXT] * 2, [0, 1], [0, 1])
    expected_scores = agent.scores(CONTEXT)
    agent.add_arms(3000)
    assert copy.deepcopy(agent).scores(CONTEXT)[:128] == pytest.approx(expected_scores)


def test_portfolio_adds_arms_to_adapter_unless_its_library_cannot():
    agent = make_agent(GorthaurEXP3(["ucb1", "river"]))
    agent.add_arms(2)
    assert [len(member.scores(CONTEXT)) for member in agent.members] == [5, 5]
    agent = make_agent(GorthaurEXP3(["ucb1", "river", "sb3:buffer_size=10"]))
    with pytest.raises(NotImplementedError, match="one output for each arm"):
        agent.members[2].add_arms()
    with pytest.raises(TypeError, match=r"sb3.* does not support add_arms"):
        agent.add_arms()
    assert [member.problem.n_arms for member in agent.members] == [3, 3, 3]


def test_adapter_estimates_probabilities_by_sampling():
    agent = make_agent("river:policy=EpsilonGreedy,epsilon=0.6")
    agent.fit([CONTEXT], [1], [1])
    reference = copy.deepcopy(agent)
    decision = agent.decide(CONTEXT, sample_count=1000)
    assert decision.action == reference.act(CONTEXT)
    assert decision.probability == pytest.approx(0.6 if decision.action == 1 else 0.2, abs=0.05)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("names", [["new", "sku-a"], ["new", "new"], ["7", 7]])
def test_add_arms_refuses_duplicate_name(name, names):
    agent = make_agent(name, 2, arm_names=("sku-a", "sku-b"))
    with pytest.raises(ValueError, match=f"two arms the name '{names[1]}'"):
        agent.add_arms(2, names)
    agent.add_arms(2, ["", ""])
    assert agent.problem.arm_names == ("sku-a", "sku-b", "", "")


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("step", ["load", "deepcopy", "set_state", "add_arms"])
def test_withdraw_cancels_decision_after_state_is_rebuilt(name, step, tmp_path):
    agent = make_agent(name)
    decision = agent.decide(CONTEXT)
    if step == "load":
        save(agent, tmp_path / "a.agent")
        agent = load(tmp_path / "a.agent", allow_pickle=True)
    elif step == "deepcopy":
        agent = copy.deepcopy(agent)
    elif step == "set_state":
        agent.set_state(agent.get_state())
    else:
        agent.add_arms(5)
    agent.withdraw()
    with pytest.raises(ValueError, match="rewarded before"):
        agent.observe(CONTEXT, decision.action, 1, decision=decision)
    if name.startswith("gorthaur"):
        assert agent.state.selector.round_count == 0


@pytest.mark.parametrize("name", ["linucb", "mabwiser"])
@pytest.mark.parametrize("sparse_class", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
@pytest.mark.parametrize(("context_type", "value"), [("binary", 1), ("real", -2.5)])
def test_fit_on_sparse_contexts_equals_dense(name, sparse_class, context_type, value):
    contexts, log = np.array([[value, 0], [0, 0], [value, value]]), ([0, 1, 0], [1, 1, 0])
    agent, dense_agent = (make_agent(name, context_type=context_type) for _ in range(2))
    with pytest.raises(ValueError, match="contexts must contain"):
        agent.fit(sparse_class(contexts * [1, np.nan]), *log)
    agent.fit(sparse_class(contexts), *log)
    assert np.array_equal(agent.scores(CONTEXT), dense_agent.fit(contexts, *log).scores(CONTEXT))


@pytest.mark.parametrize("name", KINDS)
def test_slate_larger_than_available_arms_opens_no_decision(name):
    agent = make_agent(name, 6)
    agent.retire_arms([0, 1, 2])
    for wrapper in agent, Pretrained(agent):
        for method in wrapper.recommend, wrapper.decide_slate:
            for slate_size, mask in (4, None), (2, [1, 1, 1, 1, 0, 0]):
                with pytest.raises(ValueError, match="available arms"):
                    method(CONTEXT, slate_size, mask)
    assert np.ravel(agent.get_state()["pending_decisions"]["last_id"]) == 0


@pytest.mark.kernels
@parametrize_agents
def test_agent_without_available_arms_chooses_nothing_and_recovers(make):
    agent = make_agent(make())
    first, _ = agent.decide_slate(CONTEXT, 2)
    agent.retire_arms(range(3))
    context = np.array(CONTEXT, np.int8)
    for method in agent.act, agent.decide, agent.estimate_probabilities:
        with pytest.raises(ValueError, match="no arm is available"):
            method(context)
    for method in agent.recommend, agent.decide_slate:
        with pytest.raises(ValueError, match="no arm is available"):
            method(context, 1)
    agent.withdraw()
    agent.observe(context, first.action, 1, decision=first)
    agent.fit([context], [0], [1]).end_episode(True)
    assert np.isfinite(agent.scores(context)).all()
    agent.add_arms(2)
    assert sorted(copy.deepcopy(agent).recommend(context, 2)) == [3, 4]
