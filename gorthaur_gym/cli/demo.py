"""`gorthaur demo`."""

from pathlib import Path
from typing import Annotated

import typer

from gorthaur_gym.cli.app import app, create_console, print_table

_ENV_ID = "sim/RSASM-Season-v0"
_MEMBERS = "linucb", "sw-linucb", "lints", "ucb1", "thompson-sampling", "exp3"
_AGENTS = {
    "gorthaur-stack": f"gorthaur-stack:members=[{','.join(_MEMBERS)}]",
    **{name: name for name in ("gorthaur-exp3", "gorthaur-wheel", *_MEMBERS)},
}
_COLUMNS = {"accuracy": "accuracy", "diversity": "diversity", "new users": "new_user_accuracy"}


@app.command("demo")
def run_demo(
    out: Annotated[Path, typer.Option(help="Output directory.")] = Path("gorthaur-demo"),
    seeds: Annotated[int, typer.Option(help="Runs per agent.")] = 5,
    horizon: Annotated[int, typer.Option(help="Rounds per run.")] = 30_000,
) -> None:
    """Compare the stack with the paper's portfolios and members under drift, on simulated data."""
    from gorthaur_gym.harness.benchmark import describe_failures, run_grid
    from gorthaur_gym.report import plot_accuracy, write_report
    from gorthaur_gym.report.pages import format_interval, write_figure
    from gorthaur_gym.report.view import build_view
    from gorthaur_gym.report.winners import find_winners

    # One process: starting workers would take longer than the runs.
    results = run_grid(_ENV_ID, _AGENTS, seeds=seeds, horizon=horizon, holdout=0.2, jobs=1, out=out)
    if len(results.failures):
        raise RuntimeError(describe_failures(results))
    view, output = build_view(results), create_console()
    print_table(
        (
            {"agent": agent}
            | {
                heading: format_interval(row[name], row[f"{name}_high"] - row[name])
                for heading, name in _COLUMNS.items()
            }
            for agent, row in view.leaderboard.iterrows()
        ),
        f"{view.title}: preferences change halfway through {horizon:,} rounds.\n"
        f"Means over {seeds} seeds ± the half-width of their 95% interval.",
    )
    for winner in find_winners(view).values():
        output.print(
            f"{winner.comparison}: {winner.agent or 'no winner'}. {winner.reason}", *winner.caveats
        )
    out = out.expanduser()
    write_figure(plot_accuracy(view), out / "demo.png")
    output.print(f"\nPlot:   {out / 'demo.png'}", soft_wrap=True)
    output.print(f"Report: {write_report(results, out / 'report.html')}", soft_wrap=True)
