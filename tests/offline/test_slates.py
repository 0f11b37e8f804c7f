"""Slate estimators, and the paired difference from the logging policy."""

import itertools
import runpy
from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import gorthaur_gym as gg
from gorthaur_agents import EpsilonGreedy, Frozen
from gorthaur_gym.offline.evaluation import train_agent
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.reward_model import RewardModel
from support import ROOT, PythonAgentWrapper, ScriptedAgent

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "replay_coverage.py"))
CLICK_MODELS = "independent", "position", "cascade"
CLICK_RATES = np.array([0.1, 0.5, 0.3, 0.8])
SLATES = np.array(list(itertools.permutations(range(4), 3)))


class RankingPolicy:
    """Selects the first available arm of `ranking`."""

    is_frozen = True

    def __init__(self, ranking):
        self.ranking = ranking

    def reset(self, problem, seed=None):
        pass

    def act(self, context, mask=None):
        return next(arm for arm in self.ranking if mask is None or mask[arm])

    def observe(self, context, action, reward):
        pass


class ExplicitRankingPolicy(RankingPolicy):
    def probabilities(self, context, mask=None):
        return np.eye(len(self.ranking))[self.act(context, mask)]


def compute_mean_rewards(slates, click_model):
    rates = CLICK_RATES[slates]
    if click_model == "cascade":
        first, second, _ = np.moveaxis(1 - rates, -1, 0)
        return rates * np.stack([np.ones_like(first), first, first * second], axis=-1)
    return rates * ([1, 1 / np.log2(3), 0.5] if click_model == "position" else 1)


def make_exact_log(click_model):
    """Return each slate in exact proportion to its probability, with its mean rewards.

    The logging policy selects in proportion to the weights 2, 1, 1, 1. An estimate from this log
    equals the estimator's expectation.
    """
    weights = np.array([2, 1, 1, 1])[SLATES]
    propensities = weights / (5 - weights.cumsum(axis=1) + weights)
    rows = np.repeat(np.arange(len(SLATES)), np.rint(360 * propensities.prod(axis=1)).astype(int))
    assert len(rows) == 360
    rows = np.random.default_rng(0).permutation(rows)
    rewards = compute_mean_rewards(SLATES[rows], click_model)
    return Log(None, SLATES[rows], rewards, propensities[rows], n_arms=4)


def select_rows(table, estimator="inverse-propensity"):
    return table[table.estimator == estimator].set_index("position")


def shorten_slates(log, sizes):
    """Return the slates of `log` once for each of `sizes`, cut to that size."""
    actions = np.vstack([np.where(np.arange(3) < size, log.actions, -1) for size in sizes])
    columns = (np.tile(each, (len(sizes), 1)) for each in (log.rewards, log.propensities))
    return Log(None, actions, *columns, n_arms=4)


@pytest.mark.parametrize("policy_type", [RankingPolicy, ExplicitRankingPolicy])
@pytest.mark.parametrize("click_model", CLICK_MODELS)
def test_estimates_are_unbiased_with_short_slates(click_model, policy_type):
    log = shorten_slates(make_exact_log(click_model), [3, 1, 2, 3])
    table = gg.replay(log, policy_type([3, 1, 0, 2]), click_model=click_model)
    expected = compute_mean_rewards(np.array([3, 1, 0]), click_model)
    rows = select_rows(table)
    assert rows.accuracy[["1", "2", "3"]].tolist() == pytest.approx(expected)
    assert rows.slate_reward["all"] == pytest.approx(expected @ [1, 0.75, 0.5])
    assert table.slate_reward[0] == pytest.approx(log.rewards.sum(axis=1).mean())


@pytest.mark.parametrize("agent", ["random", "thompson-sampling"])  # closed form, and sampled
def test_slate_may_be_short_for_lack_of_available_arms(agent):
    log = make_exact_log("independent")
    actions, masks = log.actions.copy(), np.ones((360, 4), np.int8)
    actions[200, 1:], masks[200] = -1, np.arange(4) == actions[200, 0]
    table = gg.replay(replace(log, actions=actions, available=masks), agent, train=0.1)
    assert select_rows(table).rounds.tolist() == [324, 324, 323, 323]


def test_one_long_slate_does_not_prevent_estimate():
    log = make_exact_log("independent")
    actions = log.actions.copy()
    actions[1:, 2] = -1
    for train in 0, 0.1:
        table = gg.replay(replace(log, actions=actions), "frozen:agent=random", train=train)
        assert select_rows(table).accuracy["all"] == pytest.approx(CLICK_RATES.mean(), abs=0.03)


def test_replay_omits_estimate_if_slates_end_at_their_click():
    log = make_exact_log("independent")
    clicks = np.random.default_rng(0).random(log.actions.shape) < log.rewards
    actions = np.where(clicks.cumsum(axis=1) - clicks == 0, log.actions, -1)
    table = gg.replay(replace(log, actions=actions, rewards=clicks), "frozen:agent=random")[4:]
    assert table.accuracy.isna().all() and table.note.str.contains("ends with a click").all()


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("click_model", CLICK_MODELS)
def test_slate_estimators_are_unbiased(click_model, is_declared):
    log, ranking = make_exact_log(click_model), [3, 0, 1, 2]
    options = {"click_model": click_model if is_declared else None}
    table = gg.replay(log, ExplicitRankingPolicy(ranking), **options)
    values = compute_mean_rewards(np.array(ranking[:3]), click_model)
    expected = np.r_[values.mean(), values]
    for estimator in "inverse-propensity", "self-normalised", "doubly-robust":
        rows = select_rows(table, estimator)
        tolerance = 0.01 if estimator == "doubly-robust" else 1e-9  # its model differs by fold
        assert rows.index.tolist() == ["all", "1", "2", "3"]
        assert rows.accuracy.tolist() == pytest.approx(expected, abs=tolerance)
        assert rows.slate_reward["all"] == pytest.approx(values.sum(), abs=3 * tolerance)
        logged = np.r_[log.rewards.mean(), log.rewards.mean(axis=0)]
        assert rows.difference.tolist() == pytest.approx(expected - logged, abs=tolerance)


@pytest.mark.parametrize("click_model", CLICK_MODELS)
def test_sampled_slates_match_closed_form(click_model):
    log = make_exact_log(click_model)
    explicit, sampled = (
        gg.replay(log, policy([3, 0, 1, 2]), click_model=click_model).drop(columns="agent")
        for policy in (ExplicitRankingPolicy, RankingPolicy)
    )
    assert_frame_equal(explicit, sampled)


@pytest.mark.parametrize("click_model", CLICK_MODELS)
def test_stochastic_compiled_policy_matches_enumeration(click_model):
    log = make_exact_log(click_model)
    rows = select_rows(gg.replay(log, "frozen:agent=random", click_model=click_model))
    expected = compute_mean_rewards(SLATES, click_model).mean(axis=0)
    assert rows.accuracy[1:].tolist() == pytest.approx(expected, abs=0.015)


def test_slate_sampling_is_identical_in_both_loops():
    log, agent = make_exact_log("cascade").slice_rows(0, 60), gg.make_agent("thompson-sampling")
    wrapped = PythonAgentWrapper(agent)
    wrapped.is_frozen = True
    compiled, python = (gg.replay(log, each) for each in (Frozen(agent), wrapped))
    assert_frame_equal(compiled.drop(columns="agent"), python.drop(columns="agent"))


def test_custom_examination_probabilities_rescale_rewards():
    log, examination = make_exact_log("independent"), [0.9, 0.3, 0.2]
    log, policy = replace(log, rewards=log.rewards * examination), RankingPolicy([3, 0, 1, 2])
    rows = select_rows(gg.replay(log, policy, click_model="position", examination=examination))
    assert rows.accuracy[1:].tolist() == pytest.approx([0.72, 0.03, 0.1])


def test_marginal_propensities_are_unbiased_with_and_without_slates():
    log, policy = make_exact_log("position"), RankingPolicy([3, 0, 1, 2])
    marginals = (log.actions[:, None] == log.actions).mean(axis=1)
    slates = replace(log, propensities=marginals, marginal=True)
    columns = (each.ravel() for each in (log.actions, log.rewards, marginals))
    slots = Log(None, *columns, n_arms=4, positions=np.tile([0, 1, 2], len(log)))
    expected = compute_mean_rewards(np.array([3, 0, 1]), "position")
    for each in slates, slots:
        rows = select_rows(gg.replay(each, policy))
        assert rows.accuracy.tolist() == pytest.approx([expected.mean(), *expected])
        rows = select_rows(gg.replay(each, policy, click_model="cascade"))
        assert rows.accuracy.isna().all() and rows.note.str.contains("conditional").all()


def test_replay_omits_estimate_if_log_contradicts_click_model():
    table = gg.replay(
        make_exact_log("cascade"), RankingPolicy([3, 0, 1, 2]), click_model="independent"
    )[4:]
    assert table.accuracy.isna().all() and (table.low == 0).all() and (table.high == 1).all()
    assert table.note.str.contains("contradict click_model='independent'").all()


def test_only_pooled_estimator_supports_late_positions_of_large_catalog():
    rng, policy = np.random.default_rng(0), ExplicitRankingPolicy(range(60))
    actions = rng.random((600, 60)).argsort(axis=1)[:, :4]
    propensities = np.tile(1 / np.arange(60, 56, -1), (600, 1))
    log = Log(None, actions, 1 - actions / 60, propensities, n_arms=60)
    last = select_rows(gg.replay(log, policy), "self-normalised").loc[["all", "4"]]
    assert last.accuracy.isna().all() and last.note.str.startswith("no estimate").all()
    assert (last.low < 0.95).all() and (last.high > 0.975).all()
    pooled = select_rows(gg.replay(log, policy, click_model="independent"), "self-normalised")
    assert pooled.accuracy[1:].tolist() == pytest.approx(1 - np.arange(4) / 60)


def test_learning_agent_needs_train_for_slates():
    log = make_exact_log("independent")
    row = gg.replay(log, "ucb1").iloc[-1]
    assert np.isnan(row.accuracy) and "set train" in row.note
    table = gg.replay(log, EpsilonGreedy(epsilon=0), train=0.5, click_model="independent")
    assert select_rows(table, "self-normalised").accuracy[1:].tolist() == pytest.approx(
        [0.8, 0.5, 0.3]
    )


@pytest.mark.parametrize(("click_model", "slot_count"), [("cascade", 2), ("independent", 3)])
def test_training_skips_slots_after_cascade_click(click_model, slot_count):
    log = Log(None, [[2, 0, 1]], [[0, 1, 0]], [[0.5, 0.5, 1]], n_arms=3)
    agent = ScriptedAgent(lambda *_: 2)
    agent.reset(log.build_problem(1))
    train_agent(agent, log, np.random.default_rng(0), click_model)
    assert agent.feedback == [(2, 0), (0, 1), (1, 0)][:slot_count]


def test_reward_model_excludes_whole_slate_from_its_predictions():
    log = make_exact_log("independent")
    changed = replace(log, rewards=np.r_[[[1, 1, 1]], log.rewards[1:]])
    first, second = (RewardModel(each).predict(slice(1)) for each in (log, changed))
    assert first == pytest.approx(second, abs=1e-12)


def test_difference_interval_is_paired():
    rng = np.random.default_rng(0)
    actions = rng.random(20_000) < 0.55
    rewards = rng.random(20_000) < np.where(actions, 0.6, 0.4)
    log = Log(None, actions, rewards, np.where(actions, 0.55, 0.45), n_arms=2)
    row = gg.replay(log, "frozen:agent=random").iloc[1]
    differences = (0.5 / log.propensities - 1) * rewards
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(expected, abs=1e-4)
    assert row.difference_high < 0 and row.high - row.low > 5 * np.ptp(expected)


@pytest.mark.parametrize(
    ("click_model", "slate_size"), [("independent", 1), *((each, 3) for each in CLICK_MODELS)]
)
def test_slate_intervals_cover_true_values(click_model, slate_size):
    logger = "uniform" if click_model == "cascade" else "skewed"  # prefixes need more overlap
    table = BENCHMARK["measure_slate_coverage"](logger, click_model, slate_size, 2000, range(20))
    assert table.covered.mean() >= 93 and table.difference_covered.mean() >= 93
    assert table.estimated.mean() > 90 and table.width.median() < 0.25


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [[0, 0]]}, "repeats an arm"),
        ({"actions": [[-1, 0]]}, "has −1 before its end"),
        ({"actions": [[0, -1]]}, "−1 in every row"),
        ({"rewards": [0]}, r"shape \(1, 2\)"),
        ({"positions": [0]}, "one action per round"),
        ({"actions": [[[0, 1]]]}, "a vector or a matrix"),
    ],
)
def test_log_rejects_invalid_slates(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(Log(None, [[0, 1]], [[0, 1]], [[0.5, 1]], n_arms=2), **changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"click_model": "cascades"}, "did you mean cascade"),
        ({"examination": [1, 1, 1]}, "needs click_model='position'"),
        ({"click_model": "position", "examination": [1, 0.5]}, "must have 3 probabilities"),
        ({"click_model": "position", "examination": [1, 0.5, 0]}, "must have 3 probabilities"),
    ],
)
def test_replay_rejects_invalid_click_model(options, message):
    with pytest.raises(ValueError, match=message):
        gg.replay(make_exact_log("position"), "frozen:agent=random", **options)
