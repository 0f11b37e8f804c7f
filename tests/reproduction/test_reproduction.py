"""`gorthaur reproduce`: the paper's tables, claims and figures."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gorthaur_gym as gg
from browser import assert_valid_page, open_page
from gorthaur_agents import GorthaurWheel
from gorthaur_gym.catalog.downloads import MissingDataError
from gorthaur_gym.harness.benchmark import run_grid
from gorthaur_gym.reproduction import Reproduction, claims, experiment, reproduce
from gorthaur_gym.reproduction.cells import select_core_cells
from gorthaur_gym.reproduction.published import (
    CORE_ENVS,
    ENVS,
    FITTED_WHEEL,
    PORTFOLIOS,
    PRINTED_WHEEL,
    load_published_values,
)
from support import run_cli


@pytest.fixture(scope="module")
def reproduction():
    return reproduce(simulated=True, seeds=2, horizon=100, jobs=1)


@pytest.fixture(scope="module")
def cli_output(tmp_path_factory):
    """Run the command with an empty data directory. Food is never downloaded, so it is missing."""
    directory = tmp_path_factory.mktemp("reproduction")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GORTHAUR_DATA", str(directory / "data"))
        options = ["--env", "Control-v0", "--env", "Food-v0", "--seeds", 2, "--jobs", 1]
        process = run_cli("reproduce", *options, "--out", directory, "--figures", "svg")
    assert process.returncode == 0, process.stderr
    return directory, process.stdout


def make_published_runs(noise):
    """Return the published values plus noise as runs, and curves in which the Wheel leads early."""
    rng = np.random.default_rng(0)
    runs = (
        load_published_values()
        .query("member == 'portfolio'")
        .merge(pd.DataFrame({"seed": range(10)}), "cross")
    )
    runs[["accuracy", "diversity"]] += rng.normal(0, noise, (len(runs), 2))
    runs["mean_rating"] = runs.accuracy
    is_wheel = runs.agent.str.startswith("Wheel")
    early = runs.assign(round=10_000, accuracy=0.4 + 0.05 * is_wheel)
    return runs, pd.concat([early, runs.assign(round=50_000, accuracy=1.0 - is_wheel)])


def test_claims_hold_on_published_values_except_ties():
    comparisons = claims.run_comparisons(*make_published_runs(noise=0.0))
    assert not (comparisons.outcome == "reversed").any()
    unconfirmed = comparisons[comparisons.outcome != "confirmed"]
    # The paper reports equal values for these comparisons.
    assert set(unconfirmed.env) == {"Control-v0"}
    assert (unconfirmed.published == 0).all()
    verdicts = claims.summarize_claims(comparisons).query("wheel == @FITTED_WHEEL").verdict
    assert list(verdicts) == ["undecided", "holds", "holds", "holds", "undecided"]


def test_claim_fails_only_for_wheel_with_reversed_test():
    runs, curves = make_published_runs(noise=0.001)
    cell = (runs.env == "RSASM-Season-v0") & (runs.agent == "Wheel (printed), no sharing")
    runs.loc[cell, "diversity"] += 0.2
    comparisons = claims.run_comparisons(runs, curves)
    verdicts = claims.summarize_claims(comparisons).set_index(["claim", "wheel"])
    assert verdicts.verdict[2].to_dict() == {FITTED_WHEEL: "holds", PRINTED_WHEEL: "fails in part"}
    assert (
        verdicts.tally[2, PRINTED_WHEEL] == "7 confirmed, 1 reversed: diversity on RSASM-Season-v0"
    )
    exp3 = runs.query("env == 'RSASM-Season-v0' and agent == 'Gorthaur-EXP3, no sharing'")
    (p,) = comparisons.query("claim == 2 and outcome == 'reversed'").p
    assert np.log(p) == pytest.approx(
        np.log(stats.ttest_rel(exp3.diversity, runs.diversity[cell])[1])
    )


def test_cells_equal_mean_of_runs_with_paper_preset(reproduction):
    env, agent = "sim/RSASM-Season-v0", GorthaurWheel.paper(False, subtract_worst=True)
    results = [gg.run(env, agent, seed=seed, horizon=100) for seed in range(2)]
    cells = reproduction.cells.set_index(["env", "agent", "member"]).sort_index()
    cell = cells.loc[env, "Wheel (printed), no sharing"]
    assert cell.accuracy["portfolio"] == pytest.approx(np.mean([r.accuracy for r in results]))
    assert cell.accuracy_published["portfolio"] == 0.53
    thompson = np.mean([result.members.accuracy[1] for result in results])
    assert cell.accuracy["TS"] == pytest.approx(thompson)


def test_reproduce_simulated_fills_and_labels_all_tables(reproduction):
    cells = reproduction.cells.query("member == 'portfolio'")
    assert len(cells) == len(ENVS) * len(PORTFOLIOS)
    assert cells.accuracy.notna().all()
    assert list(cells.accuracy > 1) == list(cells.env == "sim/MovieLens-Rated-v0")
    assert cells.simulated.all()
    assert not cells.far_off.any()
    assert "neither confirm nor refute" in reproduction.summary
    assert not (reproduction.comparisons.outcome == "not run").any()
    for number, panel_count in [(2, 5), (3, 4)]:
        titles = [axes.get_title("left") for axes in reproduction.figure(number).axes]
        assert len(titles) == panel_count
        assert all("simulated data" in title and "fitted" in title for title in titles)


def test_command_lists_missing_datasets_and_fitted_settings(cli_output):
    directory, output = cli_output
    assert "Missing: Food-v0." in output
    assert "Over 4 portfolio cells" in output
    assert re.search(r"Fitted to the published \w+: Gorthaur-EXP3's η = 0\.025", output)
    assert output.count("not tested") == 6  # claims 2 to 4, against both Wheels
    cells = pd.read_csv(directory / "tables.csv").query("member == 'portfolio'")
    assert set(cells.dropna(subset="accuracy").env) == {"Control-v0"}
    assert cells.query("form == 'Gorthaur-EXP3'").accuracy_gap.abs().max() < 0.035
    assert (directory / "figure-2.svg").exists()


def test_page_shows_claims_and_missing_datasets(cli_output):
    with open_page(cli_output[0] / "reproduction.html") as page:
        assert_valid_page(page)
        assert page.locator(".warning").inner_text().startswith("Food-v0 is missing.")
        assert page.locator("#claims .card").count() == 10
        groups = page.locator("#table-5 .group").all_inner_texts()
        assert groups[1:3] == ["RSASM-v0 not run", "Food-v0 missing"]


def test_reproduce_requests_missing_dataset_once(monkeypatch):
    requested_ids = []

    def make_env(env_id):
        requested_ids.append(env_id)
        raise MissingDataError(f"no file for {env_id}.")

    monkeypatch.setattr(experiment, "make_env", make_env)
    with pytest.raises(MissingDataError, match="no file for RSASM-v0"):
        reproduce(["RSASM-v0", "RSASM-Season-v0", "Jester-v0"])
    assert requested_ids == ["RSASM-v0", "Jester-v0"]


def test_reproduce_rejects_unknown_env_id():
    with pytest.raises(ValueError, match="did you mean MovieLens-Rated-v0"):
        reproduce("MovieLens-v0")


@pytest.mark.real_data
def test_core_cells_approximate_published_values():
    agents = {p.label: p.make() for p in PORTFOLIOS if p.selector != PRINTED_WHEEL}
    core = select_core_cells(Reproduction(run_grid(CORE_ENVS, agents, seeds=2, jobs=1), {}).cells)
    assert len(core) == 24
    assert core.accuracy_gap.abs().mean() < 0.035
    assert core.diversity_gap.abs().mean() < 0.06
