"""Plot of Linearized-ε-greedy's click-rate densities, threshold and ε over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gorthaur_agents.situations.calibration import Calibration
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.plotting.style import (
    FIGURE_WIDTH,
    PALETTE,
    TEXT_COLOR,
    format_rounds_axis,
    use_report_style,
)


@use_report_style()
def plot_calibration(calibration: Calibration, rounds: Ints, epsilons: Floats) -> Figure:
    figure = Figure((2 * FIGURE_WIDTH, 3.2), layout="constrained")
    density_axes, epsilon_axes = figure.subplots(1, 2)
    _draw_densities(density_axes, calibration)
    epsilon_axes.plot(rounds, epsilons, color=PALETTE[0])
    epsilon_axes.set(title="ε over time, mean over observed situations", ylim=(-0.02, 1.02))
    epsilon_axes.set_ylabel("probability of exploiting")
    format_rounds_axis(epsilon_axes, int(rounds.max(initial=1)))
    return figure


def _draw_densities(axes: Axes, calibration: Calibration) -> None:
    edges, threshold = calibration.clicked.edges, calibration.threshold
    rates = np.linspace(edges[0], edges[-1], 32 * (len(edges) - 1) + 1)  # includes bin centres
    axes.plot(rates, calibration.clicked(rates), color=PALETTE[0], label="clicked")
    axes.plot(rates, calibration.not_clicked(rates), color=PALETTE[1], label="not clicked")
    axes.axvline(
        threshold, color=TEXT_COLOR, linestyle="--", lw=1, label=f"threshold {threshold:.3g}"
    )
    tail_rates = np.append(threshold, rates[rates > threshold])
    label = f"ε = {calibration.epsilon:.2f}"
    axes.fill_between(
        tail_rates, calibration.clicked(tail_rates), color=PALETTE[0], alpha=0.15, label=label
    )
    axes.set(title="Click rates in this situation", xlabel="click rate", ylabel="density")
    axes.set_ylim(bottom=0)
    axes.legend()
