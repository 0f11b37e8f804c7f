"""The recommendation metrics, against hand-computed cases, enumeration, SciPy and scikit-learn."""

import pickle
from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import pdist
from sklearn.metrics import ndcg_score

import gorthaur_gym as gg
from gorthaur_agents import Pretrained
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.harness.results.rows import make_result_row
from gorthaur_gym.harness.simulation import evaluation, recommendation_metrics

CATEGORIES = np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]])
PROBABILITIES = np.random.default_rng(0).random((5, 6)).round(1)


class CyclingAgent:
    def __init__(self, *arms, **metric_targets):
        self.arms, self.metric_targets = arms, metric_targets

    def reset(self, problem, seed=None):
        self.index = -1

    def act(self, context, mask=None):
        self.index += 1
        return self.arms[self.index % len(self.arms)]

    def observe(self, context, action, reward):
        pass


class RecordingAgent(CyclingAgent):
    """Plays uniformly, and records the row and the mask of each slot."""

    def reset(self, problem, seed=None):
        self.rng, self.rows, self.masks = np.random.default_rng(seed), [], []

    def act(self, context, mask=None):
        self.rows.append(context[:5].argmax())
        self.masks.append(np.ones(6) if mask is None else mask.copy())
        return int(self.rng.choice(np.flatnonzero(self.masks[-1])))


class PassThrough(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)


def make_env(horizon=60, rewards=PROBABILITIES, offered=None, users=None, **options):
    tables = {"arm_categories": CATEGORIES, "offered": offered, "users": users}
    return TableEnv(gg.Dataset(np.eye(5), rewards, **tables), horizon, **options)


def make_uniform_env(horizon, **options):
    """Return an environment in which all users like the arms 0 and 3 only."""
    return make_env(horizon, np.tile([1.0, 0, 0, 1, 0, 0], (5, 1)), **options)


def assert_metrics(result, **expected):
    summary = result.summary()
    assert {name: summary[name] for name in expected} == pytest.approx(expected)


def test_summary_matches_hand_computed_case():
    dataset = gg.Dataset(None, [[1, 0, 0, 1, 1]], offered=[[1, 1, 1, 1, 0]])
    result = gg.run(TableEnv(dataset, 4), CyclingAgent(0, 0, 1, 0))
    assert_metrics(
        result,
        coverage=2 / 4,
        gini=(1 * 1 + 3 * 3) / 16,
        entropy=stats.entropy([3, 1], base=4),
        novelty=(3 * 0 + 1) / 4,
        user_diversity=2 / 4,
        repeat_rate=2 / 4,
        first_time_accuracy=1 / 2,
        **dict.fromkeys(["ndcg", "intra_list_diversity", "hits_at_5", "episode_return", "notes"]),
    )


@pytest.mark.parametrize("max_dense_pairs", [0, 1000])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("slate_size", [1, 3])
def test_user_metrics_match_replay(monkeypatch, max_dense_pairs, convert, slate_size):
    monkeypatch.setattr(recommendation_metrics, "_MAX_DENSE_PAIRS", max_dense_pairs)
    monkeypatch.setattr(recommendation_metrics, "_CHUNK_SIZE", 7)
    agent, users = RecordingAgent(), np.array([7, 7, 3, 9, 3])
    rewards = PROBABILITIES * (PROBABILITIES > 0.5)
    result = gg.run(make_env(16, convert(rewards), users=users, slate_size=slate_size), agent)
    slot_users, actions = users[agent.rows], result.actions.ravel()
    slot_rewards = result.rewards if slate_size == 1 else result.slot_rewards.ravel()
    pairs = list(zip(slot_users, actions, strict=True))
    is_first = np.array([pair not in pairs[:index] for index, pair in enumerate(pairs)])
    shown = [actions[slot_users == user] for user in set(slot_users)]
    positive_counts = sum(rewards[users == user].any(axis=0).astype(int) for user in set(users))
    pulls = np.bincount(actions, minlength=6)
    assert_metrics(
        result,
        repeat_rate=1 - is_first.mean(),
        first_time_accuracy=slot_rewards[is_first].mean(),
        user_diversity=np.mean([len(set(arms)) / min(len(arms), 6) for arms in shown]),
        novelty=-np.log2((positive_counts[actions] + 1) / 4).mean(),
        gini=abs(pulls[:, None] - pulls).mean() / (2 * pulls.mean()),
        entropy=stats.entropy(pulls, base=6),
    )


def compute_clicks(values, click_model):
    if click_model == "cascade":
        return 1 - np.prod(1 - values)
    return values.sum() if click_model == "independent" else values @ (1 / np.log2([2, 3, 4]))


@pytest.mark.parametrize("click_model", ["independent", "position", "cascade"])
@pytest.mark.parametrize("allow_repeats", [True, False])
def test_slate_metrics_match_enumeration(monkeypatch, click_model, allow_repeats):
    monkeypatch.setattr(evaluation, "_BLOCK_SLOTS", 12)
    agent, offered = RecordingAgent(), 1 - np.eye(5, 6) * [1, 1, 0, 0, 0, 0]
    options = {"click_model": click_model, "allow_repeats": allow_repeats, "reward_noise": 0.1}
    result = gg.run(make_env(20, offered=offered, slate_size=3, **options), agent)
    masks = np.array(agent.masks[::3])
    values = (0.1 + 0.8 * PROBABILITIES[agent.rows[::3]]) * masks
    clicks = [
        [compute_clicks(row[list(s)], click_model) for s in permutations(np.flatnonzero(mask), 3)]
        for row, mask in zip(values, masks, strict=True)
    ]
    played = np.take_along_axis(values, result.actions, 1)
    scores = np.zeros_like(values)
    np.put_along_axis(scores, result.actions, [3, 2, 1], 1)
    assert result.actions.shape == result.examined.shape == (20 if allow_repeats else 8, 3)
    np.testing.assert_array_equal(result.rewards, result.slot_rewards.sum(axis=1))
    assert_metrics(
        result,
        rounds=len(masks),
        accuracy=result.slot_rewards.mean(),
        regret=sum(map(max, clicks)) - sum(compute_clicks(row, click_model) for row in played),
        ceiling=np.mean(list(map(max, clicks))) / 3,
        uniform=np.mean(list(map(np.mean, clicks))) / 3,
        ndcg=ndcg_score(values, scores, k=3),
        intra_list_diversity=np.mean([pdist(CATEGORIES[s], "jaccard") for s in result.actions]),
    )
    if click_model == "cascade":
        assert set(result.omitted_metrics) == {"best_arm"}
    else:
        slates = map(list, permutations(range(6), 3))
        best_clicks = max(compute_clicks(values.mean(axis=0)[s], click_model) for s in slates)
        assert_metrics(result, best_arm=best_clicks / 3)


def test_slate_regret_is_conditional_on_context_but_ndcg_is_per_user():
    dataset = gg.Dataset(None, [[1, 0, 0]] * 3 + [[0, 1, 0]] * 2 + [[0, 0, 1]])
    result = gg.run(TableEnv(dataset, slate_size=2, arrival_order="shuffle"), CyclingAgent(0, 1))
    assert_metrics(result, regret=0, ceiling=5 / 12, ndcg=(3 + 2 / np.log2(3)) / 6)


def test_episode_metrics_match_hand_computed_case():
    result = gg.run(make_uniform_env(24, episode_length=12), CyclingAgent(0, 1, 1, 3))
    expected = {"hits_at_5": 3, "hits_at_10": 5, "hits_at_20": None, "hits_at_40": None}
    assert_metrics(result, **expected, episode_return=6, episode_length=12, regret=12)


def test_fatigue_shortens_episodes_and_is_labelled():
    env = make_uniform_env(9, episode_length=9, fatigue=gg.Fatigue(4, 1))
    result = gg.run(env, CyclingAgent(0, 0, 0, 3, 0, 1, 4, 2, 3))
    assert result.episode_starts.tolist() == [0, 3, 8]
    assert_metrics(result, episode_return=6 / 3, episode_length=3, notes="leaving is simulated")
    assert "leaving is simulated" in repr(result)


def test_slate_phases_curves_and_members_count_slots():
    env = make_env(200, slate_size=3, drifts=["reward-shift:at=0.5"])
    result = gg.run(env, "gorthaur-exp3:members=[ucb1,random]")
    assert (result.marks, result.phases["rounds"].tolist()) == ([100], [100, 100])
    assert result.phases["accuracy"][1] == pytest.approx(result.slot_rewards[100:].mean())
    assert result.members["share"] @ result.members["accuracy"] == pytest.approx(result.accuracy)
    row = make_result_row(result)
    assert row["curve_round"][-1] == 200
    assert row["curve_accuracy"][-1] == pytest.approx(result.accuracy)
    assert row["curve_diversity"][-1] == pytest.approx(result.diversity)
    assert row["member_shares"].reshape(2, -1).sum(axis=0) == pytest.approx(1)


def test_regret_follows_drift_phases():
    env = make_env(40, episode_length=3, drifts=["reward-shift:at=0.5"])
    result = gg.run(env, agent := RecordingAgent())
    values = [env.scenario.get_phase(t)[0].rewards[row] for t, row in enumerate(agent.rows)]
    regrets = [row.max() - row[arm] for row, arm in zip(values, result.actions, strict=True)]
    assert result.regret == pytest.approx(sum(regrets))


def test_wrapper_that_changes_no_round_keeps_every_metric():
    options = {"slate_size": 2, "episode_length": 4, "offered": np.tile([1, 1, 1, 1, 1, 0], (5, 1))}
    envs = [wrapper(make_env(**options)) for wrapper in (gym.Wrapper, PassThrough)]
    expected, result = (gg.run(env, RecordingAgent()) for env in envs)
    assert not expected.omitted_metrics
    assert result.summary() == expected.summary()


def test_time_limit_keeps_record_of_truncated_episodes():
    env = gym.wrappers.TimeLimit(make_env(episode_length=9, arrival_order="shuffle"), 2)
    result = gg.run(env, agent := RecordingAgent())
    values = PROBABILITIES[agent.rows]
    regrets = values.max(axis=1) - values[np.arange(len(values)), result.actions]
    assert_metrics(result, rounds=10, episode_length=2, regret=regrets.sum())


def test_result_pickles_without_dataset():
    result = gg.run(make_env(), RecordingAgent())
    assert b"Dataset" not in (payload := pickle.dumps(result))
    assert pickle.loads(payload).summary() == result.summary()


def test_trained_agent_gets_note_under_cold_start():
    env, agent = make_env(warm_start_fraction=0.6), gg.make_agent("random")
    assert not gg.run(env, agent).notes
    assert "trained before" in gg.run(env, Pretrained(agent)).summary()["notes"]


@pytest.mark.parametrize(
    ("arms", "targets", "horizon", "slate_size", "expected"),
    [
        ((0, 1, 2), {"gini": 0.495}, 60, 1, "met"),
        ((0, 1, 2), {"gini": 0.48}, 60, 1, "missed"),
        ((0, 1, 2), {"gini": 0.48}, 3, 1, "impossible"),
        ((0,), {"gini": 0.9, "user_diversity": 0.5}, 60, 1, "missed"),
        ((0,), {"intra_list_diversity": 0.5}, 60, 1, "impossible"),
        ((0, 2), {"intra_list_diversity": 0.5}, 60, 2, "met"),
        ((0, 2), {"intra_list_diversity": 1.0}, 60, 2, "missed"),
        (range(5), {"intra_list_diversity": 0.95}, 60, 5, "impossible"),
    ],
)
def test_target_status_covers_metric_targets(caplog, arms, targets, horizon, slate_size, expected):
    agent = Pretrained(CyclingAgent(*arms, **targets))
    agent.original.reset(None)
    result = gg.run(make_env(horizon, slate_size=slate_size), agent)
    assert (result.target_status, result.metric_targets) == (expected, targets)
    assert (list(targets)[-1] in caplog.text) == (expected != "met")


def test_target_is_missed_if_users_leave_before_it_is_feasible():
    env = make_env(episode_length=9, fatigue=gg.Fatigue(4, 0), arrival_order="shuffle")
    result = gg.run(env, CyclingAgent(0, gini=0.0))  # 10 rounds on 6 arms cannot be even
    assert (len(result.actions), result.target_status) == (10, "missed")


def test_custom_metric_receives_result():
    metrics = {"clicks": lambda result: result.rewards.sum(), "absent": lambda result: None}
    result = gg.run(make_uniform_env(10), CyclingAgent(0, 1), metrics=metrics)
    assert_metrics(result, clicks=5, absent=None)


def test_custom_metric_rejects_every_summary_key_before_run():
    targets = dict.fromkeys(["gini", "user_diversity", "intra_list_diversity"], 0.5)
    env = TableEnv(gg.Dataset(None, [[1, 0]], segments={"all": [1]}), 4)
    for name in [*gg.run(env, CyclingAgent(0, **targets)).summary(), "mix", "gini_low"]:
        with pytest.raises(ValueError, match=f"'{name}' in metrics is a built-in column"):
            gg.run(env, CyclingAgent(), metrics={name: len})


@pytest.mark.parametrize("metrics", [[len], {"a": 1}, {1: len}, {"a": repr}])
def test_custom_metric_rejects_invalid_values(metrics):
    with pytest.raises(ValueError, match="metrics"):
        gg.run(make_env(), CyclingAgent(0), metrics=metrics)
