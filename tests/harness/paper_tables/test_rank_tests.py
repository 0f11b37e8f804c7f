import numpy as np
import pytest
from scipy import stats

from gorthaur_gym.harness.paper_tables import run_friedman_test, run_wilcoxon_tests
from gorthaur_gym.harness.paper_tables.comparison import build_comparison
from gorthaur_gym.harness.statistics import leaderboard, mean_ranks
from paper_table_support import make_random_runs, make_runs

CLASSIFIERS = ["C4.5", "C4.5+m", "C4.5+cf", "C4.5+m+cf"]
# AUC in thousandths, from Table 6 of Demšar (2006). The paper ranks the two values printed as
# 0.975 in the 13th row 2nd and 3rd, so the first of them is raised by a rounding error.
DEMSAR_AUC = [
    *([763, 768, 771, 798], [599, 591, 590, 569], [954, 971, 968, 967], [628, 661, 654, 657]),
    *([882, 888, 886, 898], [936, 931, 916, 931], [661, 668, 609, 685], [583, 583, 563, 625]),
    *([775, 838, 866, 875], [1000] * 4, [940, 962, 965, 962], [619, 666, 614, 669]),
    *([972, 981, 975.1, 975], [957, 978, 946, 970]),
]


def make_matrix_runs(rows, agents="abcd"):
    return make_runs(
        {f"e{index}": dict(zip(agents, row, strict=False)) for index, row in enumerate(rows)}
    )


@pytest.fixture(scope="module")
def demsar_runs():
    return make_matrix_runs(np.array(DEMSAR_AUC) / 1000, CLASSIFIERS)


@pytest.mark.parametrize("metric", ["accuracy", "regret"])
def test_friedman_test_matches_demsar(demsar_runs, metric):
    result = run_friedman_test(demsar_runs, metric)
    assert result.mean_ranks[CLASSIFIERS].round(3).tolist() == [3.143, 2.000, 2.893, 1.964]
    assert result.critical_difference == pytest.approx(1.25, abs=0.005)
    # The published 9.28 has no tie correction. Three pairs and one quadruple give Σ(t³ − t) = 78.
    assert result.statistic * (1 - 78 / (14 * 4 * 15)) == pytest.approx(9.28, abs=0.005)
    assert 0.01 < result.p < 0.025  # between the χ²(3) quantiles 9.35 and 11.34


@pytest.mark.parametrize("metric", ["accuracy", "regret"])
def test_wilcoxon_test_matches_demsar(demsar_runs, metric):
    runs = demsar_runs[demsar_runs["agent"].isin(CLASSIFIERS[:2])]
    (row,) = run_wilcoxon_tests(runs, metric).itertuples()
    assert (row.agent, row.wins, row.ties, row.losses) == ("C4.5+m", 10, 2, 2)
    assert (row.statistic, row.significant) == (12, True)


def test_wilcoxon_tests_are_exact_and_corrected():
    rows = [[0.1, 0.2 + index / 100, 0.5 + index / 20] for index in range(7)]
    tests = run_wilcoxon_tests(make_matrix_runs(rows))
    assert (tests["agent"] + tests["other"]).tolist() == ["cb", "ca", "ba"]
    assert tests["p"].tolist() == pytest.approx([2 / 2**7] * 3)
    assert tests["p_holm"].tolist() == pytest.approx([3 * 2 / 2**7] * 3)
    assert tests["significant"].all()

    table = build_comparison(make_matrix_runs(rows[:6]), "accuracy").wilcoxon
    assert table.notes == ["Too few environments: no pair can be significant with fewer than 7."]


def test_wilcoxon_tests_stay_exact_with_a_tie():
    rows = np.random.default_rng(0).uniform(0.1, 0.5, (14, 12))
    rows[:, 0] = [rows[0, 1], *[0.9] * 13]
    tests = run_wilcoxon_tests(make_matrix_runs(rows[:, :2]))
    assert tests[["wins", "ties", "p"]].to_numpy().tolist() == [[13, 1, 2 / 2**13]]
    rows[0] = 0.5
    tests = run_wilcoxon_tests(make_matrix_runs(rows, "abcdefghijkl")).query("agent == 'a'")
    assert tests["p_holm"].round(3).tolist() == [0.016] * 11


@pytest.mark.parametrize("seed", range(3))
def test_wilcoxon_test_with_tied_ranks_matches_enumeration(seed):
    differences = np.random.default_rng(seed).integers(-2, 5, 9)
    runs = make_matrix_runs([[0.1 * (3 + value), 0.3] for value in differences])
    expected = stats.wilcoxon(differences, zero_method="zsplit", method=stats.PermutationMethod())
    (row,) = run_wilcoxon_tests(runs).itertuples()
    assert (row.statistic, row.p) == pytest.approx(tuple(expected))


def test_wilcoxon_test_of_many_environments_matches_normal_approximation():
    rows = np.random.default_rng(0).random((210, 2))
    (p,) = run_wilcoxon_tests(make_matrix_runs(rows))["p"]
    assert p == pytest.approx(stats.wilcoxon(*rows.T, method="asymptotic").pvalue)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_rounding_error_is_a_tie_in_every_ranking(scale):
    runs = make_matrix_runs([[(0.1 + 0.7) * scale, 0.8 * scale, 0.1]] * 3).assign(diversity=0.5)
    assert run_friedman_test(runs).mean_ranks.tolist() == [1.5, 1.5, 3]
    assert mean_ranks(runs)["mean_rank"].tolist() == [1.5, 1.5, 3]
    assert run_wilcoxon_tests(runs)["ties"].tolist() == [3, 0, 0]
    assert leaderboard(runs)["rank"].tolist() == [1, 1, 3] * 3
    assert leaderboard(runs)["on_front"].tolist() == [True, True, False] * 3


def test_wilcoxon_tests_use_common_environments():
    rows = [[0.9, 0.5, 0.1], [0.8, 0.5, None], [0.7, 0.5, None]]
    tests = run_wilcoxon_tests(make_matrix_runs(rows))
    assert tests["envs"].tolist() == [3, 1, 1]
    assert tests["p_holm"].tolist() == pytest.approx([0.25, np.nan, np.nan], nan_ok=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_count", [2, 14])
def test_rank_tests_accept_identical_agents(env_count):
    runs = make_matrix_runs([[0.5] * 3] * env_count)
    assert run_friedman_test(runs).p == 1
    assert run_wilcoxon_tests(runs)["p"].tolist() == [1, 1, 1]


def test_friedman_test_excludes_rare_agent_and_incomplete_environment():
    runs = make_random_runs("123456", "abcd")
    runs = runs.query("not (agent == 'b' and env > '2') and not (agent == 'c' and env == '1')")
    result = run_friedman_test(runs)
    assert (result.excluded_agents, result.excluded_envs) == (["b"], ["1"])
    assert result.ranks.shape == (5, 3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0.1, 0.2, 0.3]], "at least 2 environments, not 1"),
        ([[0.1, 0.2]] * 3, "at least 3 agents, not 2"),
        ([[0.1, 0.2, 0.3], [0.1, 0.2, None]], "the same 3 agents have results, not 1"),
    ],
)
def test_friedman_test_names_missing_data(rows, message):
    with pytest.raises(ValueError, match=message):
        run_friedman_test(make_matrix_runs(rows))


def test_diagram_connects_ranks_within_critical_difference():
    # Ranks 1 to 4 in 10 environments: 2.569 × √(20 / 60) = 1.48 separates all but neighbours.
    (axes,) = build_comparison(
        make_matrix_runs([[0.1, 0.4, 0.3, 0.2]] * 10), "accuracy"
    ).diagram.axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels == ["b (1.00)", "c (2.00)", "d (3.00)", "a (4.00)"]
    points = [line.get_xydata() for line in axes.lines]
    elbows = [(line[1, 0], line[1, 1]) for line in points if len(line) == 3]
    assert elbows == list(zip([1, 2, 3, 4], axes.get_yticks(), strict=True))
    spans = [line[:, 0].round(2).tolist() for line in points if len(line) == 2]
    assert spans == [[1, 2], [2, 3], [3, 4], [1, 2.48]]


def test_comparison_limits_diagram_and_pairs_for_many_agents():
    comparison = build_comparison(make_random_runs("12", [*map(str, range(101))], 1), "accuracy")
    assert comparison.omissions == ["Diagram omitted: it shows at most 50 agents."]
    assert len(comparison.wilcoxon.rows) == 100
