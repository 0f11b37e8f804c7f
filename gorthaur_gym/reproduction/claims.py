"""The paper's five claims, each tested as a set of paired comparisons."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gorthaur_gym.harness.statistics import apply_holm_correction, run_t_tests
from gorthaur_gym.reproduction.published import (
    ENVS,
    EXP3,
    JESTER,
    SENSOR_LOSS_ENVS,
    STATIONARY_ENVS,
    VARIANT_ENVS,
    WHEELS,
    Portfolio,
    convert_to_paper_accuracy,
    load_published_values,
)

CLAIMS = {
    1: "Gorthaur-EXP3 beats the Wheel in accuracy and diversity on stationary contextual data. "
    "On Jester it is more diverse and less accurate.",
    2: "Without sharing, it also wins on all four RS-ASM variants.",
    3: "With sharing, it wins on Sparse and Season, and the Wheel wins under sensor loss.",
    4: "With sharing, the Wheel leads before round 10,000.",
    5: "Sharing raises accuracy for both on contextual data, except for Gorthaur-EXP3 under "
    "sensor loss, which it hurts.",
}
_OUTCOMES = ("confirmed", "undecided", "not run", "reversed")
_METRICS = ["accuracy", "diversity"]
_EARLY_ACCURACY = "early accuracy"  # cumulative accuracy, averaged over the start of a run
_EARLY_FRACTION = 0.2  # up to round 10,000 of 50,000, where the sensors fail


class Comparison(NamedTuple):
    """A hypothesis of `claim`: on `env`, agent `higher` exceeds agent `lower` in `metric`."""

    claim: int
    env: str
    metric: str
    higher: str
    lower: str


def list_comparisons(wheel: str) -> list[Comparison]:
    """Return the hypotheses of all claims for the Wheel variant `wheel`."""

    def compare_selectors(
        claim: int, env: str, metric: str, share_rewards: bool, exp3_wins: bool
    ) -> Comparison:
        labels = [Portfolio(selector, share_rewards).label for selector in (EXP3, wheel)]
        return Comparison(claim, env, metric, *(labels if exp3_wins else labels[::-1]))

    def compare_sharing(env: str, selector: str) -> Comparison:
        sharing_wins = not (selector == EXP3 and env in SENSOR_LOSS_ENVS)
        higher, lower = Portfolio(selector, sharing_wins), Portfolio(selector, not sharing_wins)
        return Comparison(5, env, "accuracy", higher.label, lower.label)

    comparisons = [
        compare_selectors(1, env, metric, share_rewards, (env, metric) != (JESTER, "accuracy"))
        for env, share_rewards, metric in product(STATIONARY_ENVS, (False, True), _METRICS)
    ]
    for env, metric in product(VARIANT_ENVS, _METRICS):
        comparisons.append(compare_selectors(2, env, metric, False, exp3_wins=True))
        comparisons.append(compare_selectors(3, env, metric, True, env not in SENSOR_LOSS_ENVS))
    comparisons += [
        compare_selectors(4, env, _EARLY_ACCURACY, True, exp3_wins=False) for env in VARIANT_ENVS
    ]
    comparisons += [
        compare_sharing(env, selector)
        for env, selector in product(ENVS, (EXP3, wheel))
        if env != JESTER
    ]
    return sorted(comparisons, key=lambda comparison: comparison.claim)


def run_comparisons(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """Return one row per comparison and Wheel variant, with its paired test and `outcome`.

    A positive `difference` agrees with the claim. Holm's correction is applied per claim and
    Wheel variant.
    """
    table = pd.DataFrame(
        {"wheel": wheel, **comparison._asdict()}
        for wheel in WHEELS
        for comparison in list_comparisons(wheel)
    )
    table = table.assign(**run_t_tests(_compute_differences(_pivot_seeds(runs, curves), table).T))
    table["p_holm"] = table.groupby(["wheel", "claim"])["p"].transform(apply_holm_correction)
    is_significant = table["p_holm"] < 0.05
    table["outcome"] = np.select(
        [table["seeds"] == 0, is_significant & (table["difference"] > 0), is_significant],
        ["not run", "confirmed", "reversed"],
        "undecided",
    )
    published = load_published_values().query("member == 'portfolio'").set_index(["env", "agent"])
    table["published"] = _compute_differences(published[_METRICS].stack(), table)
    return table


def summarize_claims(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Return one row per claim and Wheel variant, with its `verdict` and outcome counts."""
    return pd.DataFrame(
        {
            "claim": claim,
            "wheel": wheel,
            "verdict": _get_verdict(rows),
            "tally": _format_counts(rows),
        }
        for (claim, wheel), rows in comparisons.groupby(["claim", "wheel"])
    )


def _get_verdict(comparisons: pd.DataFrame) -> str:
    outcomes = set(comparisons["outcome"])
    if "reversed" in outcomes:
        return "fails in part" if "confirmed" in outcomes else "fails"
    if "undecided" in outcomes:
        return "undecided"
    return "holds" if "confirmed" in outcomes else "not tested"


def _format_counts(comparisons: pd.DataFrame) -> str:
    """Return the count of each outcome, followed by the reversed comparisons."""
    counts = comparisons["outcome"].value_counts()
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in _OUTCOMES if outcome in counts)
    reversed_rows = comparisons[comparisons["outcome"] == "reversed"]
    labels = (reversed_rows["metric"] + " on " + reversed_rows["env"]).unique()
    return f"{text}: {', '.join(labels)}" if len(labels) else text


def _pivot_seeds(runs: pd.DataFrame, curves: pd.DataFrame) -> pd.DataFrame:
    """Return a table indexed by environment, agent and metric, with one column per seed."""
    keys = ["env", "agent", "seed"]
    metrics = convert_to_paper_accuracy(runs).set_index(keys)[_METRICS]
    horizon = curves.groupby("env", observed=True)["round"].transform("max")
    early = curves[curves["round"] <= _EARLY_FRACTION * horizon].astype({"env": str, "agent": str})
    metrics[_EARLY_ACCURACY] = early.groupby(keys)["accuracy"].mean()
    return metrics.stack().unstack("seed")


def _compute_differences(values: pd.DataFrame | pd.Series, comparisons: pd.DataFrame) -> Any:
    """Return `higher` minus `lower` per comparison; `values` is indexed by env, agent, metric."""
    higher, lower = (
        values.reindex(pd.MultiIndex.from_frame(comparisons[["env", side, "metric"]])).to_numpy()
        for side in ("higher", "lower")
    )
    return higher - lower
