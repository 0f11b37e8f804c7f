"""The estimators and the replay loops, on `Log` arrays."""

import copy
import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gorthaur_gym as gg
from gorthaur_agents import UCB1, Frozen, GorthaurEXP3, LinUCB
from gorthaur_gym.offline.evaluation import run_rejection_sampling, train_agent
from gorthaur_gym.offline.intervals import estimate_weighted_mean
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.reward_model import RewardModel
from support import ROOT, make_small_dataset, make_small_env, parametrize_agents

COVERAGE_BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "replay_coverage.py"))
DATASET = make_small_dataset()
SKEWED_PROPENSITIES = np.array([0.5, 0.2, 0.1, 0.1, 0.1])


def make_small_log(row_count=400, propensities=SKEWED_PROPENSITIES, seed=0):
    return COVERAGE_BENCHMARK["draw_log"](
        DATASET, np.tile(propensities, (DATASET.n_rows, 1)), row_count, seed
    )


class SamplingPolicy:
    """A user-defined fixed policy without a `probabilities` method."""

    is_frozen = True

    def __init__(self, get_probabilities):
        self.get_probabilities = get_probabilities

    def reset(self, problem, seed=None):
        self.rng = np.random.default_rng(seed)

    def act(self, context, mask=None):
        return int(np.searchsorted(np.cumsum(self.get_probabilities(context)), self.rng.random()))

    def observe(self, context, action, reward):
        raise AssertionError("observe must not be called on a frozen agent")


class ExplicitPolicy(SamplingPolicy):
    def probabilities(self, context):
        return self.get_probabilities(context)


class RecordingAgent:
    """Selects the arms in round-robin order, and records the calls that it receives."""

    def reset(self, problem, seed=None):
        self.problem, self.act_count, self.withdraw_count, self.observations = problem, 0, 0, []

    def act(self, context, mask=None):
        self.act_count += 1
        return self.act_count % self.problem.n_arms

    def withdraw(self):
        self.withdraw_count += 1

    def observe(self, context, action, reward):
        self.observations.append((action, reward))


def force_python_loop(agent):
    """Override `observe` on `agent`, so that it runs in the Python loop."""
    base = type(agent)
    agent.__class__ = type(base.__name__, (base,), {"observe": lambda *args: base.observe(*args)})
    return agent


def reset_and_replay(agent, log, run_loop=run_rejection_sampling):
    agent.reset(log.build_problem(100), seed=0)
    return run_loop(agent, log, np.random.default_rng(0))


def test_replay_matches_worked_example():
    columns = [0, 1, 0, 1], [1, 0, 0.5, 1], [0.5, 0.5, 0.8, 0.2]
    log = Log(None, *np.tile(columns, 3), n_arms=2)
    table = gg.replay(log, ExplicitPolicy(lambda _: [0.8, 0.2])).set_index("estimator")
    # The weights are 1.6, 0.4, 1 and 1.
    assert table.accuracy["observed"] == 0.625
    assert table.accuracy["inverse-propensity"] == pytest.approx(3.1 / 4)
    assert table.effective_size["inverse-propensity"] == pytest.approx(3 * 16 / 4.72)

    table = gg.replay(log.slice_rows(4), ExplicitPolicy(lambda _: [0.8, 0.2]))[1:]
    assert table.accuracy.isna().all() and table.difference.isna().all()
    assert (table.note == "no estimate: the effective sample size is below 10").all()


def test_estimators_match_reference_formulas():
    def get_probabilities(context):
        return [0.1, 0.1, 0.6, 0.2, 0] if context[0] else [0, 0.5, 0, 0, 0.5]

    log = make_small_log()
    policy, rows = np.array([get_probabilities(x) for x in log.contexts]), np.arange(len(log))
    weights, rewards = policy[rows, log.actions] / log.propensities, log.rewards
    predictions = RewardModel(log).predict(slice(None))
    residuals = rewards - predictions[rows, log.actions]
    doubly_robust = (policy * predictions).sum(axis=1) + weights * residuals
    table = gg.replay(log, ExplicitPolicy(get_probabilities))[1:]
    assert table.accuracy.tolist() == pytest.approx(
        [np.mean(weights * rewards), weights @ rewards / weights.sum(), doubly_robust.mean()]
    )
    assert table.effective_size.tolist() == pytest.approx(
        [weights.sum() ** 2 / (weights @ weights)] * 3
    )

    sampled = gg.replay(log, SamplingPolicy(get_probabilities))[1:]
    assert sampled.accuracy.tolist() == pytest.approx(table.accuracy.tolist(), abs=0.03)


@pytest.mark.parametrize("row_count", [25, 400])  # the dual and the primal solver
def test_reward_model_matches_out_of_fold_ridge_regression(row_count):
    log = make_small_log(row_count)
    model, features = RewardModel(log), np.c_[log.contexts, np.ones(row_count)]
    for row in range(5):
        is_training = model._folds != model._folds[row]
        mean = (log.rewards[is_training].sum() + 0.5) / (is_training.sum() + 1)
        for arm in range(5):
            x, r = (part[is_training & (log.actions == arm)] for part in (features, log.rewards))
            theta = np.linalg.solve(x.T @ x + 9 * (1 - mean) / mean * np.eye(7), x.T @ (r - mean))
            expected = np.clip(mean + features[row] @ theta, 0, 1)
            assert model.predict(slice(row, row + 1))[0, arm] == pytest.approx(expected)


@pytest.mark.parametrize(("click_count", "row_count"), [(0, 500), (1, 10), (38, 10_000), (7, 7)])
def test_interval_is_clopper_pearson_for_equal_weights(click_count, row_count):
    estimate = estimate_weighted_mean(
        (np.arange(row_count) < click_count) * 1.0, np.ones(row_count), 1.0
    )
    assert estimate[1:] == pytest.approx(stats.binomtest(click_count, row_count).proportion_ci())


def test_rejection_sampling_matches_reference_replay_on_uniform_log():
    log, agent, accepted_rewards = (
        make_small_log(propensities=np.full(5, 0.2)),
        UCB1(ties="first"),
        [],
    )
    agent.reset(log.build_problem(80), seed=0)
    for context, action, reward in zip(log.contexts, log.actions, log.rewards, strict=True):
        if agent.act(context) == action:
            agent.observe(context, action, reward)
            accepted_rewards.append(reward)
    row = gg.replay(log, agent, seeds=1).iloc[1]
    assert (row.accuracy, row.rounds) == (
        pytest.approx(np.mean(accepted_rewards)),
        len(accepted_rewards),
    )


def test_rejection_sampling_accepts_actions_uniformly_on_skewed_log():
    recorder = RecordingAgent()
    _, accepted = reset_and_replay(recorder, make_small_log(10_000))
    assert [action for action, _ in recorder.observations] == accepted.tolist()
    assert np.bincount(accepted) == pytest.approx([200] * 5, rel=0.2)
    assert recorder.withdraw_count == 10_000 - len(accepted)


def test_training_uses_rejected_rows_if_agent_learns_from_others():
    log, recorder = make_small_log(), RecordingAgent()
    reset_and_replay(recorder, log, train_agent)
    assert recorder.observations == list(zip(log.actions, log.rewards, strict=True))
    recorder.learns_from_others = False
    reset_and_replay(recorder, log, train_agent)
    assert len(recorder.observations) == len(reset_and_replay(RecordingAgent(), log)[1]) < 100


def test_replay_evaluates_trained_agent_on_test_rows_only():
    actions = np.arange(400) % 2
    rewards = np.where(np.arange(400) < 200, actions, 1 - actions)  # the best arm changes
    log = Log(None, actions, rewards, np.full(400, 0.5), n_arms=2)
    table = gg.replay(log, "ucb1", train=0.5)
    assert (table.accuracy[1:3].tolist(), table.rounds.tolist()) == ([0, 0], [200] * 4)


@parametrize_agents
def test_rejection_sampling_is_identical_in_both_loops(make):
    log = make_small_log()
    results = []
    for agent in make(), force_python_loop(make()):
        reset_and_replay(agent, log, train_agent)
        weights, _ = run_rejection_sampling(agent, log, np.random.default_rng(1))
        results.append((weights.weights.tolist(), weights.pull_counts.tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize("name", ["linucb", "thompson-sampling", "gorthaur-exp3"])
def test_frozen_evaluation_is_identical_in_both_loops(name):
    log, agent = make_small_log(100), gg.make_agent(name)
    gg.run(make_small_env(), agent)
    compiled, interpreted = (
        gg.replay(log, Frozen(agent)),
        gg.replay(log, Frozen(force_python_loop(agent))),
    )
    pd.testing.assert_frame_equal(compiled.drop(columns="agent"), interpreted.drop(columns="agent"))


def test_rejected_decision_is_closed_and_excluded_from_warmup():
    recorder, inner = RecordingAgent(), GorthaurEXP3(["ucb1", "exp3"], warmup=1000)
    agent = GorthaurEXP3([inner, recorder], warmup=1000, share_rewards=False)
    _, accepted = reset_and_replay(agent, make_small_log())
    assert agent.state.selector.selection_counts.tolist() == [
        (len(accepted) + 1) // 2,
        len(accepted) // 2,
    ]
    assert inner.state.selector.round_count[0] == (len(accepted) + 1) // 2
    assert (
        recorder.act_count - recorder.withdraw_count
        == len(recorder.observations)
        == len(accepted) // 2
    )
    assert len(agent._get_local_state()["pending_decisions"]["ids"]) == 0


def test_replay_is_deterministic_and_does_not_modify_agent():
    agent, log = LinUCB(), make_small_log()
    gg.run(make_small_env(), agent)
    original = copy.deepcopy(agent)
    pd.testing.assert_frame_equal(gg.replay(log, agent), gg.replay(log, "linucb"))
    assert gg.replay(log, agent, seed=9).accuracy[1] != gg.replay(log, agent).accuracy[1]
    assert agent.scores(log.contexts[0]).tolist() == original.scores(log.contexts[0]).tolist()


@pytest.mark.parametrize("seed", [0, 3])  # the first run's seed, and a later run's
@pytest.mark.parametrize("is_simulated", [False, True])
def test_estimate_is_unaffected_by_log_served_with_same_seed(seed, is_simulated):
    logger = gg.make_agent("random")
    logger.reset(gg.Problem(1, 5), seed=seed)
    snapshot = Frozen(logger)
    if is_simulated:
        actions = (np.random.default_rng(seed).random(3000) * 5).astype(int)
    else:
        actions = np.array([logger.act([1]) for _ in range(3000)])
    log = Log(None, actions, actions == 0, np.full(3000, 0.2), n_arms=5)
    table = gg.replay(log, ["random", snapshot, SamplingPolicy(lambda _: [0.2] * 5)])
    assert table.accuracy.tolist() == pytest.approx([0.2] * 8, abs=0.04)
    assert table.rounds[1] == pytest.approx(600, rel=0.1)


def test_replay_widens_interval_for_unlogged_arm():
    log = make_small_log(4000, propensities=np.array([0.25, 0.25, 0.25, 0.25, 0]))
    partly_covered = gg.replay(log, ExplicitPolicy(lambda _: [0.98, 0, 0, 0, 0.02]))[1:]
    fully_covered = gg.replay(log, ExplicitPolicy(lambda _: [1, 0, 0, 0, 0]))[1:]
    assert partly_covered.uncovered.tolist() == pytest.approx([0.02] * 3)
    assert (
        (partly_covered.high - partly_covered.low)
        > (fully_covered.high - fully_covered.low) + 0.015
    ).all()

    table = gg.replay(log, [ExplicitPolicy(lambda _: [0, 0, 0, 0, 1]), "ucb1"])[1:]
    assert table.accuracy.isna().all()
    assert (table.low < 0.01).all() and (table.high > 0.99).all()
    assert table.note.str.contains("outside the log's support").all()


@pytest.mark.parametrize("condition", ["feature on", "feature off", "row range"])
def test_replay_detects_partial_support_violation(condition):
    rng, rows = np.random.default_rng(0), np.arange(5000)
    is_unavailable = (
        (rows >= 1000) & (rows < 1400) if condition == "row range" else rng.random(5000) < 0.08
    )
    feature = {"feature on": is_unavailable, "feature off": ~is_unavailable, "row range": rows % 2}[
        condition
    ]
    available_counts = 10 - is_unavailable
    log = Log(
        feature[:, None], rng.integers(available_counts), rows % 2, 1 / available_counts, n_arms=10
    )
    for is_frozen in (True, False):
        last, first = (
            ExplicitPolicy(lambda _: np.eye(10)[9]),
            ExplicitPolicy(lambda _: np.eye(10)[0]),
        )
        last.is_frozen, last.observe = is_frozen, lambda *_: None
        table = gg.replay(log, [last, first], seeds=1)
        assert table.uncovered[1] == pytest.approx(is_unavailable.mean(), abs=0.01)
        assert np.isnan(table.accuracy[1]) and table.uncovered.iloc[-1] == 0


@pytest.mark.parametrize("seed", range(3))
def test_uniform_log_supports_arms_that_it_never_shows(seed):
    rng = np.random.default_rng(seed)
    actions = rng.integers(1000, size=1000)  # about 370 arms are missing
    log = Log(None, actions, rng.random(1000) < 0.3, np.full(1000, 0.001), n_arms=1000)
    missing_arm = np.setdiff1d(range(1000), actions)[0]
    policies = np.full(1000, 0.001), np.eye(1000)[missing_arm]
    table = gg.replay(log, [ExplicitPolicy(lambda _, each=each: each) for each in policies])
    assert not table.uncovered.any()
    assert table.accuracy[1:3].tolist() == pytest.approx([log.rewards.mean()] * 2)
    assert table.note[4:].str.contains("the sample is too small").all()


@pytest.mark.parametrize("is_frozen", [True, False])
def test_arm_with_low_propensity_in_a_context_is_a_small_sample(is_frozen):
    # As under SquareCB, the best arm of each context has nearly all the probability. Arm 0 has
    # 1,500 impressions, and by chance none in context 1, where 1.5 are expected.
    contexts = np.arange(3000)[:, None] % 2
    actions, propensities = contexts[:, 0].copy(), np.full(3000, 0.998)
    actions[[100, 1001]], propensities[[100, 1001]] = 2, 0.001
    policy = ExplicitPolicy(lambda _: [1, 0, 0])
    policy.is_frozen, policy.observe = is_frozen, lambda *_: None
    log = Log(contexts, actions, np.zeros(3000), propensities, n_arms=3)
    table = gg.replay(log, policy, seeds=1)[1:]
    assert not table.uncovered.any() and (table.high > 0.5).all()
    assert table.note.str.contains("the sample is too small: 50%").all()


def test_chance_deficit_of_matches_in_uniform_log_is_a_small_sample():
    actions = np.arange(1692) % 79 + 1
    actions[np.linspace(100, 1600, 7).astype(int)] = 0  # 21 are expected
    log = Log(None, actions, np.zeros(1692), np.full(1692, 1 / 80), n_arms=80)
    table = gg.replay(log, ExplicitPolicy(lambda _: np.eye(80)[0]))[1:]
    assert not table.uncovered.any() and table.note.str.contains("sample size is below").all()


def test_weight_deficit_of_large_sample_is_a_support_violation():
    # Arm 2 is withheld where the two features differ, which no threshold on one feature shows.
    rng = np.random.default_rng(0)
    contexts = rng.integers(2, size=(2000, 2))
    counts = 3 - (contexts[:, 0] != contexts[:, 1])
    log = Log(contexts, rng.integers(counts), np.ones(2000), 1 / counts, n_arms=3)
    table = gg.replay(log, ExplicitPolicy(lambda _: [0, 0, 1]))
    assert table.uncovered[1] == pytest.approx(0.5, abs=0.06)


def test_deterministic_log_supports_only_logging_policy():
    contexts = np.random.default_rng(0).integers(2, size=(500, 1))
    log = Log(contexts, contexts[:, 0], np.ones(500), np.ones(500), n_arms=2)
    same_policy, other_policy = (
        ExplicitPolicy(lambda x: np.eye(2)[x[0]]),
        ExplicitPolicy(lambda _: [1, 0]),
    )
    assert gg.replay(log, same_policy).accuracy.tolist() == pytest.approx([1] * 4)
    table = gg.replay(log, other_policy)[1:]
    assert table.accuracy.isna().all() and table.note.str.contains("is deterministic").all()
    assert (table.low < 1 - contexts.mean()).all() and (table.high == 1).all()


def test_replay_omits_estimate_for_understated_propensities():
    log = make_small_log(2000)
    invalid_log = Log(log.contexts, log.actions, log.rewards, log.propensities / 2, n_arms=5)
    table = gg.replay(invalid_log, ["frozen:agent=random", "ucb1"])[1:]
    assert table.accuracy.isna().all() and table.note.str.contains("too low").all()


def test_upper_bound_is_positive_without_clicks():
    log = make_small_log(1000)
    zero_reward_log = Log(log.contexts, log.actions, np.zeros(1000), log.propensities, n_arms=5)
    table = gg.replay(zero_reward_log, ExplicitPolicy(lambda _: [0, 0, 1, 0, 0]))[1:]
    assert (table.high > 3 / np.sum(log.actions == 2)).all()  # the rule of three


@pytest.mark.parametrize(
    "env", ["sim/RSASM-v0", pytest.param("RSASM-v0", marks=pytest.mark.real_data)]
)
@pytest.mark.parametrize("logging_policy", ["uniform", "skewed"])
def test_intervals_have_at_least_90_percent_coverage(env, logging_policy):
    logging_policy += ", rare clicks" if env.startswith("sim/") else ""
    table = COVERAGE_BENCHMARK["measure_coverage"](env, logging_policy, 5000, range(100), ["ucb1"])
    assert len(table) == 4 and (table.covered >= 90).all()
    assert (table.difference_covered >= 90).all()
    assert (table.width < 0.5).all()


def test_intervals_allow_for_returning_users():
    rng, tables = np.random.default_rng(0), []
    for _ in range(60):
        rates, users = rng.beta(0.5, 0.5, (20, 2)), np.arange(1000) % 20  # the mean is 0.5
        actions = rng.integers(2, size=1000)
        rewards = rng.random(1000) < rates[users, actions]
        log = Log(None, actions, rewards, np.full(1000, 0.5), n_arms=2, user_ids=users)
        tables.append(gg.replay(log, ExplicitPolicy(lambda _: [1, 0])))
    table = pd.concat(tables)
    assert 0.9 <= ((table.low < 0.5) & (table.high > 0.5)).mean() < 1
    assert ((table.difference_low <= 0) & (table.difference_high >= 0)).mean() >= 0.9


@pytest.mark.parametrize("dtype", [np.int8, np.bool_, np.intp, np.float64])
@pytest.mark.parametrize("as_input", [np.asarray, np.ndarray.view, memoryview])
def test_log_does_not_alias_arguments(dtype, as_input):
    arrays = {name: np.ones(3, dtype) for name in ("actions", "rewards", "propensities")}
    arrays["contexts"] = np.ones((3, 2), dtype)
    log = Log(**{name: as_input(array) for name, array in arrays.items()}, n_arms=2)
    for name, array in arrays.items():
        array[:] = 0
        assert (getattr(log, name) == 1).all()


def test_log_does_not_alias_read_only_view_of_writable_array():
    contexts = np.ones((2, 2), np.int8)
    log = Log(np.broadcast_to(contexts, (2, 2)), [0, 1], [0, 1], [1, 1], n_arms=2)
    contexts[:] = 0
    assert log.contexts.all()


@pytest.mark.parametrize("name", ["contexts", "actions", "rewards", "propensities"])
def test_log_and_its_slices_are_read_only(name):
    log = make_small_log()
    subset = log.slice_rows(100, 300)
    assert np.array_equal(getattr(subset, name), getattr(log, name)[100:300])
    assert not getattr(log, name).flags.writeable and not getattr(subset, name).flags.writeable


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"actions": [0, 2]}, "actions must be in \\[0, 1]"),
        ({"actions": [0, 0.5]}, "must be integers"),
        ({"rewards": [0, np.nan]}, "row 1 has nan"),
        ({"rewards": [0]}, "shape"),
        ({"propensities": [0, 1]}, "propensities must be in"),
        ({"contexts": np.array([[0], [-1]], np.int8), "context_type": "binary"}, "only 0 and 1"),
        ({"contexts": [0, 1]}, "2 rows"),
    ],
)
def test_log_rejects_invalid_arrays(overrides, message):
    arrays = {"contexts": None, "actions": [0, 1], "rewards": [0, 1], "propensities": [1, 1]}
    with pytest.raises(ValueError, match=message):
        Log(**arrays | overrides, n_arms=2)


@pytest.mark.parametrize(
    ("agents", "options", "message"),
    [
        ([], {}, "at least one agent"),
        ("ucb1", {"train": 1}, "400 of the 400 rows"),
        ("ucb1", {"seeds": 0}, "seeds"),
        ("ucb1", {"uniform": True}, "already parsed"),
        (ExplicitPolicy(lambda _: [0.5, 0.5]), {}, "5 numbers"),
        (SamplingPolicy(lambda _: [0] * 5 + [1]), {}, "played an invalid arm"),
    ],
)
def test_replay_rejects_invalid_arguments(agents, options, message):
    with pytest.raises(ValueError, match=message):
        gg.replay(make_small_log(), agents, **options)
