"""Comparisons with the reference lines: uniform play and the best single arm."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from gorthaur_gym.harness.results.user_residuals import decode_user_residuals
from gorthaur_gym.harness.simulation.metric_table import REFERENCE_LINES
from gorthaur_gym.harness.statistics.inference import (
    CONFIDENCE_LEVEL,
    compute_tolerance,
    compute_user_variance,
)

_FAMILYWISE_ERROR_RATE = 0.001  # of exceeds_reference, over the agents of one environment


def compute_baseline(diversity: ArrayLike, uniform: ArrayLike, best_arm: ArrayLike) -> Any:
    """Compute the accuracy of a mixture of uniform play and the best single arm.

    A mixture with weight u on uniform play has diversity u. With action masks, `best_arm` can be
    below `uniform`; the baseline is then `uniform`, so that uniform play never exceeds it. The
    mixture may then be infeasible, and the formula is a convention.

    Args:
        diversity: The diversity of the mixture.
        uniform: The accuracy of uniform play.
        best_arm: The accuracy of the best arm; under drift, of one arm for the whole run.

    Returns:
        The accuracy, in the broadcast shape of the arguments.

    >>> float(compute_baseline(0.5, uniform=0.25, best_arm=0.75))
    0.5
    """
    return uniform + np.subtract(1, diversity) * np.maximum(np.subtract(best_arm, uniform), 0)


def compute_mix(runs: pd.DataFrame) -> pd.Series:
    """Compute each run's accuracy minus the baseline at its diversity.

    Args:
        runs: A row per run.

    Returns:
        A value per run; NaN without reference lines.
    """
    inputs = runs.reindex(columns=["diversity", "uniform", "best_arm"])
    return runs["accuracy"] - compute_baseline(**inputs)


def exceeds_reference(runs: pd.DataFrame, reference: pd.Series) -> pd.Series:
    """Test whether each agent's accuracy significantly exceeds a reference.

    A reward in [0, 1] with mean m has a variance of at most m(1 − m). This bounds the sampling
    noise of a policy whose expected accuracy is `reference`, even for a single seed, with a
    family-wise false-positive rate per environment of about 0.1%. The 95% margin for the users
    that the seeds share is added in quadrature.

    Args:
        runs: A row per run.
        reference: An accuracy for each run.

    Returns:
        For each run, the outcome for its environment and agent.
    """
    variance = (reference * (1 - reference)).clip(lower=0) / runs["rounds"]
    terms = pd.DataFrame({"gain": runs["accuracy"] - reference, "variance": variance})
    groups = terms.groupby([runs["env"], runs["agent"]], observed=True)
    totals, user_margins = groups.transform("sum"), np.zeros(len(runs))
    for indices in groups.indices.values() if "user_residuals" in runs else ():
        residuals = decode_user_residuals(runs["user_residuals"].array[indices], ["accuracy"])
        users = compute_user_variance(residuals[:, 0], len(indices))
        quantile = special.stdtrit(users.degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)
        user_margins[indices] = np.nan_to_num(len(indices) * quantile * np.sqrt(users.shared))
    agent_count = runs.groupby("env", observed=True)["agent"].transform("nunique")
    margins = special.ndtri(_FAMILYWISE_ERROR_RATE / agent_count) * np.sqrt(totals["variance"])
    return totals["gain"] > np.hypot(margins, user_margins) + compute_tolerance(reference)


def compute_reference_lines(runs: pd.DataFrame) -> dict[str, float]:
    """Average the reference lines, with equal weight per seed.

    Args:
        runs: The runs of one environment.

    Returns:
        The accuracy of each known line, by name.
    """
    lines = runs.reindex(columns=REFERENCE_LINES).groupby(runs["seed"]).mean()
    return lines.mean().dropna().to_dict()
