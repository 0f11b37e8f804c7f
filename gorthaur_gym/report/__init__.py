"""The HTML report, and each of its plots as a function that returns a Matplotlib figure.

A plot function takes a results directory or the result of `load_results`, then an environment
label, which is optional if there is only one. The figure is 5 inches wide, labels are literal, and
Matplotlib's settings stay unchanged. A notebook needs `%matplotlib inline`.

Unless `agents` lists labels, a plot shows 8 agents, or 15 where each has a row: the winners first,
then the rest by mix, with one agent from each sweep before a second. `plot_shares` pools the
smallest members beyond 10. The page has at most 4 portfolio plots and 4 sweep plots per
environment.

Matplotlib's default font lacks some scripts, such as Chinese. The page displays them regardless;
for PDF and PNG, set `font.family` in `matplotlibrc`.
"""

from gorthaur_gym.report.arms import plot_arms, plot_coverage, plot_exposure
from gorthaur_gym.report.benchmark_page import write_report
from gorthaur_gym.report.curves import plot_accuracy, plot_diversity, plot_shares
from gorthaur_gym.report.episodes import plot_episode_return, plot_hits
from gorthaur_gym.report.history import plot_history
from gorthaur_gym.report.plane import plot_plane, plot_sweep
from gorthaur_gym.report.rankings import plot_critical_difference, plot_leaderboard, plot_new_users

__all__ = [
    "plot_accuracy",
    "plot_arms",
    "plot_coverage",
    "plot_critical_difference",
    "plot_diversity",
    "plot_episode_return",
    "plot_exposure",
    "plot_history",
    "plot_hits",
    "plot_leaderboard",
    "plot_new_users",
    "plot_plane",
    "plot_shares",
    "plot_sweep",
    "write_report",
]
