"""Confidence intervals, paired tests, ranks and Pareto fronts of benchmark runs.

`runs` is a table with one row per run: the result of `benchmark`, or `Results.runs`. Failed runs
have no metrics and are excluded. Environments keep their order in `runs`.

`metric` is the metric to rank by: a name, "NAME:minimize", "NAME:maximize" or a `gg.Metric`. By
default, each environment is ranked by its primary metric.

All seeds of an environment evaluate the users of one dataset, so more seeds cannot reduce the
uncertainty that comes from that sample. Intervals and tests therefore cover "seeds and users"
where the column `user_residuals` has the metric, and "seeds" otherwise.
"""

from gorthaur_gym.harness.statistics.inference import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    compute_margin_of_error,
    estimate_mean,
    run_t_tests,
)
from gorthaur_gym.harness.statistics.rankings import (
    compute_means,
    is_pareto_optimal,
    leaderboard,
    mean_ranks,
    paired_tests,
    pareto_front,
)
from gorthaur_gym.harness.statistics.references import (
    compute_baseline,
    compute_mix,
    compute_reference_lines,
    exceeds_reference,
)
from gorthaur_gym.harness.statistics.runs import get_metric_columns, has_repeats, prepare_runs

__all__ = [
    "SIGNIFICANCE_LEVEL",
    "apply_holm_correction",
    "compute_baseline",
    "compute_margin_of_error",
    "compute_means",
    "compute_mix",
    "compute_reference_lines",
    "estimate_mean",
    "exceeds_reference",
    "get_metric_columns",
    "has_repeats",
    "is_pareto_optimal",
    "leaderboard",
    "mean_ranks",
    "paired_tests",
    "pareto_front",
    "prepare_runs",
    "run_t_tests",
]
