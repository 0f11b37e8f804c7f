import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gorthaur_gym.core.metrics import compute_diversity
from gorthaur_gym.harness import statistics


def make_runs(**accuracies_by_agent):
    """Return the runs of one environment, given each agent's accuracy per seed."""
    return pd.DataFrame(
        {"env": "e", "agent": agent, "seed": seed, "accuracy": value, "diversity": 0.5}
        for agent, values in accuracies_by_agent.items()
        for seed, value in enumerate(values)
    ).assign(regret=lambda runs: 100 * (1 - runs["accuracy"]))


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    seed_effects = rng.normal(0, 0.05, 8)
    means = {"a": 0.5, "b": 0.6, "c": 0.51}
    return {name: mean + seed_effects + rng.normal(0, 0.01, 8) for name, mean in means.items()}


def test_leaderboard_is_sorted_and_matches_scipy_intervals(samples):
    leaderboard = statistics.leaderboard(make_runs(**samples))
    assert leaderboard["agent"].tolist() == ["b", "c", "a"]
    assert leaderboard["rank"].tolist() == [1, 2, 3]
    for row in leaderboard.itertuples():
        interval = stats.ttest_1samp(samples[row.agent], 0).confidence_interval()
        assert (row.accuracy_low, row.accuracy_high) == pytest.approx(interval)
    assert statistics.leaderboard(make_runs(**samples), "regret")["agent"][0] == "b"


def test_paired_tests_match_scipy_for_shuffled_rows(samples):
    tests = statistics.paired_tests(make_runs(**samples).sample(frac=1, random_state=0))
    assert len(tests) == 3
    for row in tests.itertuples():
        expected = stats.ttest_rel(samples[row.agent], samples[row.other])
        assert row.p == pytest.approx(expected.pvalue)
        assert (row.low, row.high) == pytest.approx(expected.confidence_interval())
        assert row.difference > 0
    tests = tests.sort_values("p")
    assert tests["p_holm"].tolist() == pytest.approx((tests["p"] * [3, 2, 1]).cummax().tolist())


def test_holm_correction_matches_known_values():
    corrected = statistics.apply_holm_correction([0.01, 0.04, 0.03, 0.005, np.nan])
    assert corrected == pytest.approx([0.03, 0.06, 0.06, 0.02, np.nan], nan_ok=True)
    assert statistics.apply_holm_correction([0.6, 0.7]).tolist() == [1, 1]


def test_paired_tests_control_familywise_error_rate():
    rng = np.random.default_rng(0)
    runs = pd.MultiIndex.from_product(
        [range(200), list("abcde"), range(5)], names=["env", "agent", "seed"]
    ).to_frame(index=False)
    tests = statistics.paired_tests(runs.assign(accuracy=rng.random(len(runs))))
    assert tests.groupby("env")["significant"].any().mean() <= 0.07
    assert (tests["p"] < 0.05).groupby(tests["env"]).any().mean() > 0.2


def test_paired_tests_exclude_seed_of_failed_run():
    runs = make_runs(a=[0.5, 0.7, 0.9, 0.6], b=[0.4, np.nan, 0.7, 0.55])
    (test,) = statistics.paired_tests(runs).itertuples()
    assert test.seeds == 3
    assert test.p == pytest.approx(stats.ttest_rel([0.5, 0.9, 0.6], [0.4, 0.7, 0.55]).pvalue)
    assert statistics.leaderboard(runs)["seeds"].tolist() == [4, 3]


@pytest.mark.filterwarnings("error")
def test_paired_tests_handle_degenerate_samples():
    runs = make_runs(a=[0.9], b=[0.1])
    assert statistics.leaderboard(runs)["accuracy_low"].isna().all()
    assert statistics.paired_tests(runs)["p"].isna().all()
    assert not statistics.paired_tests(runs)["significant"].any()
    assert statistics.paired_tests(make_runs(a=[0.5, 0.6], b=[0.5, 0.6]))["p"].tolist() == [1]
    assert statistics.paired_tests(make_runs(a=[0.5, 0.6])).empty


def test_paired_tests_find_constant_difference_but_no_rounding_error():
    (test,) = statistics.paired_tests(make_runs(a=[1.0] * 5, b=[0.0] * 5)).itertuples()
    assert (test.p, test.significant, test.low, test.high) == (0, True, 1, 1)
    assert statistics.paired_tests(make_runs(a=[0.5, 0.7, 0.3], b=[0.4, 0.6, 0.2]))["p"][0] < 1e-9
    assert statistics.paired_tests(make_runs(a=[0.1 + 0.2] * 9, b=[0.3] * 9))["p"].tolist() == [1]


@pytest.mark.filterwarnings("error")
def test_run_t_tests_handles_different_sample_sizes():
    differences = np.random.default_rng(0).normal(0.5, 1, (6, 7))
    differences[np.triu_indices(6, 1, 7)] = np.nan  # column j keeps its last 6 − j values
    tests = statistics.run_t_tests(differences)
    expected = [stats.ttest_1samp(differences[j:, j], 0).pvalue for j in range(5)]
    assert tests["seeds"].tolist() == [6, 5, 4, 3, 2, 1, 0]
    assert tests["p"] == pytest.approx([*expected, np.nan, np.nan], nan_ok=True)


@pytest.mark.parametrize("uniform_share", [0, 0.3, 1])
def test_mix_is_zero_for_uniform_play_mixed_with_best_arm(uniform_share):
    arm_means = np.array([0.8, 0.5, 0.2, 0.1])
    shares = uniform_share / 4 + (1 - uniform_share) * np.eye(4)[0]
    runs = make_runs(mixture=[shares @ arm_means], better=[shares @ arm_means + 0.1])
    runs = runs.assign(diversity=compute_diversity(1000 * shares), uniform=0.4, best_arm=0.8)
    assert statistics.leaderboard(runs, "mix")["mix"].tolist() == pytest.approx([0.1, 0])


def test_mix_of_uniform_play_is_zero_if_masks_weaken_best_arm():
    runs = make_runs(random=[0.6]).assign(uniform=0.6, best_arm=0.1)
    assert statistics.compute_mix(runs).tolist() == [0]


def test_exceeds_reference_separates_gain_from_noise():
    rng = np.random.default_rng(0)
    runs = pd.MultiIndex.from_product([range(500), list("abcde")], names=["env", "agent"])
    runs = runs.to_frame(index=False).assign(rounds=1000, uniform=0.3)
    runs["accuracy"] = rng.binomial(1000, np.where(runs["agent"] == "a", 0.42, 0.3)) / 1000
    exceeds = statistics.exceeds_reference(runs, runs["uniform"])
    assert exceeds[runs["agent"] == "a"].all()
    assert exceeds[runs["agent"] != "a"].sum() <= 2


def test_leaderboard_omits_recovery_of_uniform_play():
    runs = make_runs(random=[0.25, 0.26], learner=[0.8, 0.9])
    runs = runs.assign(uniform=0.25, rounds=1000, rounds_to_recover=[0, 0, 50, 70])
    leaderboard = statistics.leaderboard(runs, "rounds_to_recover")
    assert leaderboard["agent"].tolist() == ["learner", "random"]
    assert leaderboard["rounds_to_recover"].tolist() == pytest.approx([60, np.nan], nan_ok=True)


def test_paired_tests_above_agent_limit_are_conservative(monkeypatch):
    rng = np.random.default_rng(0)
    runs = make_runs(**{f"a{i}": i / 200 + rng.normal(0, 0.01, 6) for i in range(101)})
    best_pairs = statistics.paired_tests(runs)
    monkeypatch.setattr(statistics.rankings, "MAX_AGENTS_FOR_ALL_PAIRS", 101)
    all_pairs = statistics.paired_tests(runs)
    assert (len(best_pairs), len(all_pairs)) == (100, 5050)
    assert (best_pairs["p_holm"] >= all_pairs["p_holm"][:100]).all()
    assert best_pairs["significant"].any()


def test_mean_ranks_share_ties_and_skip_incomplete_environments():
    runs = pd.concat(
        [
            make_runs(a=[0.9], b=[0.5], c=[0.1]).assign(env="one"),
            make_runs(a=[0.5], b=[0.5], c=[0.1]).assign(env="two"),
            make_runs(b=[0.1], c=[0.9]).assign(env="incomplete"),
        ]
    )
    assert statistics.mean_ranks(runs).to_numpy().tolist() == [
        ["a", 1.25, 2],
        ["b", 1.75, 2],
        ["c", 3.0, 2],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_pareto_front_matches_brute_force(seed):
    points = np.random.default_rng(seed).integers(6, size=(12, 2)) / 6
    runs = make_runs(**{str(i): [x] for i, (x, _) in enumerate(points)}).assign(
        diversity=points[:, 1]
    )
    expected = {
        str(i)
        for i, point in enumerate(points)
        if not any(all(other >= point) and any(other > point) for other in points)
    }
    assert set(statistics.pareto_front(runs)["agent"]) == expected


def test_leaderboard_rejects_duplicate_rows_and_unknown_metric():
    runs = make_runs(a=[0.5, 0.6])
    with pytest.raises(ValueError, match="duplicate rows for env 'e', agent 'a' and seed 0"):
        statistics.leaderboard(pd.concat([runs, runs]))
    with pytest.raises(ValueError, match="did you mean accuracy"):
        statistics.leaderboard(runs, "acuracy")
