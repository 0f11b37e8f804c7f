"""Gorthaur-Stack: its weights, its exploration, and members of every kind."""

import copy
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import nnls

import gorthaur_gym as gg
from gorthaur_agents import GorthaurStack, GorthaurTarget, LinUCB, MostPopular, load
from gorthaur_gym.core.warm_start import WarmStartData
from gorthaur_gym.report import plot_shares
from support import ROOT, PythonAgentWrapper, ScriptedAgent, make_small_env


class Scorer:
    """Plays the best of the scores that `function` gives a context, and counts its calls."""

    plays_best_score = True

    def __init__(self, function):
        self.function, self.call_counts = function, Counter()

    def reset(self, problem, seed=None):
        pass

    def scores(self, context):
        self.call_counts["scores"] += 1
        return self.function(context)

    def act(self, context, mask=None):
        return int(np.argmax(self.function(context)))

    def observe(self, context, action, reward):
        self.call_counts["observe"] += 1


class Voter:
    """An agent with only the three methods."""

    def __init__(self, agent):
        self.reset, self.act, self.observe = agent.reset, agent.act, agent.observe


def make_noise_scorer(arm_count, seed=0):
    rng = np.random.default_rng(seed)
    return Scorer(lambda context: rng.random(arm_count))


def make_column_stack(column_count, transform=lambda value, column: value):
    """Return a stack whose member i scores the only arm with the context's column i."""
    members = [Scorer(lambda x, i=i: [transform(float(x[i]), i)]) for i in range(column_count)]
    stack = GorthaurStack(members)
    stack.reset(gg.Problem(column_count, 1, context_type="real"), seed=0)
    return stack


def test_weights_approximate_non_negative_least_squares():
    contexts = np.random.default_rng(0).random((3000, 3))
    rewards = contexts @ [0.6, 0.2, -0.1] + 0.15
    expected = nnls(contexts - contexts.mean(axis=0), rewards - rewards.mean())[0]
    # The L1 penalty is one standard error, and the discounted count of n rewards is n·0.3/1.3.
    expected = (expected - rewards.std() / contexts.std() / (3000 * 0.3 / 1.3) ** 0.5).clip(0)
    stack = make_column_stack(3).fit(contexts, [0] * 3000, rewards)
    assert stack.member_weights == pytest.approx(expected / expected.sum(), abs=0.02)
    assert stack.scores([1, 0.5, 1]) == pytest.approx([stack.member_weights @ [1, 0.5, 1]])


def test_offset_and_scale_of_scores_do_not_matter():
    contexts = np.random.default_rng(0).random((3000, 2))
    stack = make_column_stack(2, lambda value, column: [value, 1000 * value - 5000][column])
    stack.fit(contexts, [0] * 3000, contexts.mean(axis=1))
    gains = [stack.scores(row) - stack.scores([0, 0]) for row in np.eye(2)]
    assert gains[0] == pytest.approx(gains[1], rel=0.1)


def test_dormant_member_gets_few_calls_and_wakes_after_drift():
    rng, stack = np.random.default_rng(0), make_column_stack(2)
    call_counts = stack.members[1].call_counts

    def fit_column(column, round_count):
        contexts = rng.random((round_count, 2))
        stack.fit(contexts, [0] * round_count, contexts[:, column])

    fit_column(0, 2500)
    call_counts.clear()
    fit_column(0, 1600)
    assert stack.member_weights.tolist() == [1, 0]
    assert call_counts == pytest.approx({"scores": 100, "observe": 100}, abs=5)
    fit_column(1, 4000)
    assert stack.member_weights[1] > 0.8


def test_useless_members_cost_little():
    env = gym.make("Control-v0", horizon=3000)
    useless_members = [make_noise_scorer(4), "random", Voter(gg.make_agent("random"))]
    stack = GorthaurStack([*useless_members, "linucb"])
    assert gg.run(env, stack).accuracy > gg.run(env, "linucb").accuracy - 0.01
    assert stack.member_weights[-1] > 0.9


def test_stack_beats_members_that_each_know_half():
    contexts = np.random.default_rng(0).random((3000, 8))
    rewards = (contexts[:, :4] + contexts[:, 4:]) / 2
    env = gym.make("Table-v0", dataset=gg.Dataset(contexts, rewards), horizon=3000)
    members = [Scorer(lambda context: context[:4]), Scorer(lambda context: context[4:])]
    regrets = [gg.run(env, agent).regret for agent in (*members, GorthaurStack(members))]
    assert regrets[2] < 0.15 * min(regrets[:2])


@pytest.mark.parametrize("delay", [0, 30])
@pytest.mark.parametrize("stack_class", [GorthaurStack, GorthaurTarget])
def test_member_without_scores_leads_by_its_votes(stack_class, delay):
    stack = stack_class(members=["ucb1", ScriptedAgent(lambda context, _: int(context.argmax()))])
    assert gg.run("Control-v0", stack, horizon=2000, delay=delay).accuracy > 0.95
    assert stack.member_weights.argmax() == 1
    assert stack.decide([1, 0, 0, 0]).probability is None
    with pytest.raises(NotImplementedError, match="votes or explores"):
        stack.probabilities([1, 0, 0, 0])


def test_on_policy_member_learns_only_from_its_own_choices():
    member, actions = Scorer(lambda context: [0.1, 0, 0, 0]), []
    member.learns_from_others = False
    member.observe = lambda context, action, reward: actions.append(action)
    result = gg.run("Control-v0", GorthaurStack([member, "linucb"]), horizon=500)
    assert actions == [0] * result.pulls[0]


@pytest.mark.parametrize("member", ["linucb", "thompson-sampling", "lints", "exp3"])
def test_stack_of_one_member_plays_like_the_member(member):
    env = gym.make("Table-v0", dataset=gg.Dataset([[1]], [[0.3, 0.4, 0.6]]), horizon=2000)
    stack_results, member_results = (
        [gg.run(env, agent, seed=seed) for seed in range(10)]
        for agent in (GorthaurStack([member]), member)
    )
    expected = np.mean([result.accuracy for result in member_results])
    assert np.mean([result.accuracy for result in stack_results]) == pytest.approx(
        expected, abs=0.02
    )


def test_stack_of_randomized_members_explores():
    env = gym.make("Table-v0", dataset=gg.Dataset([[1]], [[0.6, 0.65, 0.7, 0.9]]), horizon=2000)
    for seed in range(10):
        stack = GorthaurStack(["thompson-sampling", PythonAgentWrapper(gg.make_agent("lints"))])
        assert gg.run(env, stack, seed=seed).pulls.argmax() == 3


def test_python_member_equals_compiled_member_without_predict_kernel():
    def make_stack(wrap):
        member = wrap(gg.make_agent("epsilon-greedy"))
        return GorthaurStack([member, "linucb", "linucb:alpha=0.3", "personal"])

    env = make_small_env(masked=True)
    stacks = make_stack(PythonAgentWrapper), make_stack(lambda member: member)
    python_result, compiled_result = (gg.run(env, stack, delay=3) for stack in stacks)
    assert (python_result.engine, compiled_result.engine) == ("step", "compiled")
    assert python_result.actions.tolist() == compiled_result.actions.tolist()


def test_copy_with_pending_votes_resumes_exactly():
    stack = GorthaurStack(["linucb", ScriptedAgent(lambda context, count: count % 4)])
    stack.reset(gg.Problem(2, 4), seed=0)
    actions = [stack.act([index % 2, 1]) for index in range(32)]
    clone = copy.deepcopy(stack)
    for agent in stack, clone:
        for index, action in enumerate(actions):
            agent.observe([index % 2, 1], action, index % 2)
    assert stack.member_weights.tolist() == clone.member_weights.tolist() != [0.5, 0.5]


def test_warm_start_weights_do_not_reward_memorization():
    """`Personal` would predict the warm-start users perfectly, but knows nothing of new ones."""
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=300)
    rewards = 1.0 * (rng.random((300, 6)) < np.where(groups[:, None] == np.arange(6) % 2, 0.8, 0.2))
    data = WarmStartData(np.eye(2)[groups], rewards, user_ids=list(range(300)))
    problem = gg.Problem(2, 6, episode_length=6, warm_start_data=data)
    member = MostPopular()
    stack = GorthaurStack(["personal:features=false,trust=0.99", LinUCB(), member])
    stack.reset(problem, seed=0)
    assert stack.member_weights[1] > max(0.5, 2 * stack.member_weights[0])
    assert member.scores([1, 0]) == pytest.approx((rewards.sum(axis=0) + 1) / 302)


@pytest.mark.parametrize(
    "spec",
    [
        "river:policy=LinUCBDisjoint",
        "mabwiser:policy=LinUCB",
        pytest.param("vowpal-wabbit", marks=pytest.mark.vowpal_wabbit),
    ],
)
def test_adapter_earns_weight_through_its_scores(spec):
    stack = GorthaurStack(["ucb1", spec])
    assert gg.run("Control-v0", stack, horizon=300).rewards[-100:].mean() > 0.85
    assert stack.member_weights.argmax() == 1


@pytest.mark.parametrize(
    ("name", "released_scores"),
    [
        ("agents-v2/gorthaur-target-live", [-0.201319, -0.322057, 0.623807, -0.069406]),
        ("agents-v2/squarecb-live", [0.821966, 0.087803, 0.877975, 0.894777]),
        ("agents-v1-resumed/pickled-catalogue", [0.989365, 1.270055, 1.099003, 1.227139]),
    ],
)
def test_saved_target_with_selector_keeps_its_scores(name, released_scores):
    agent = load(ROOT / "tests" / "fixtures" / f"{name}.agent", allow_pickle=True)
    scores = agent.scores([1] * agent.problem.n_features, user_id=1)
    assert scores[:4] == pytest.approx(released_scores, abs=1e-6)


@pytest.mark.parametrize("engine", ["compiled", "step"])
def test_result_has_weights_from_start_to_end(engine):
    stack = GorthaurStack(["ucb1", "linucb"])
    result = gg.run("Control-v0", stack, horizon=800, engine=engine)
    assert result.member_weights.shape == (401, 2)
    assert result.member_weights[0].tolist() == [0.5, 0.5]
    assert result.members.weight.tolist() == stack.member_weights.tolist()
    halfway = gg.run("Control-v0", GorthaurStack(["ucb1", "linucb:alpha=1"]), horizon=400)
    longer = gg.run("Control-v0", GorthaurStack(["ucb1", "linucb:alpha=1"]), horizon=800)
    assert longer.member_weights[200].tolist() == halfway.member_weights[-1].tolist()


def test_stored_curves_and_plot_have_weights_only_for_stack(tmp_path):
    agents = {"stack": "gorthaur-stack:members=[ucb1,linucb]", "lee": "lee:members=[ucb1,linucb]"}
    gg.benchmark(["Control-v0"], agents, seeds=1, horizon=400, jobs=1, out=tmp_path)
    curves = gg.load_results(tmp_path).member_curves
    assert curves[curves.agent == "lee"].weight.isna().all()
    expected = gg.run("Control-v0", agents["stack"], horizon=400).member_weights[10::10]
    stored = curves[curves.agent == "stack"].weight.to_numpy().reshape(2, -1).T
    assert stored == pytest.approx(expected, abs=1e-6)
    labels = [plot_shares(tmp_path, agent=name).axes[0].get_ylabel() for name in agents]
    assert labels == ["weight", "share of the rounds"]
