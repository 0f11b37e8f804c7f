"""Execution of the paper's experiment grid, and the comparison of its results with the paper."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gorthaur_gym.catalog.downloads import MissingDataError
from gorthaur_gym.core.atomic import atomic_replace
from gorthaur_gym.core.registry import make_env
from gorthaur_gym.core.validation import check_choice, check_count
from gorthaur_gym.envs.ids import SIMULATED_PREFIX
from gorthaur_gym.harness.benchmark import describe_failures, run_grid
from gorthaur_gym.harness.results.tables import Results
from gorthaur_gym.report.pages import FigureWriter, embed_figure, write_page
from gorthaur_gym.report.view import EnvironmentView, build_views
from gorthaur_gym.reproduction import claims
from gorthaur_gym.reproduction.cells import LARGE_DEVIATION, compute_cells, select_core_cells
from gorthaur_gym.reproduction.figures import plot_panels
from gorthaur_gym.reproduction.published import (
    CITATION,
    CONTROL,
    ENVS,
    FITTED_SETTINGS,
    MOVIELENS,
    STATIONARY_ENVS,
    VARIANT_ENVS,
    make_paper_agents,
)

FIGURE_ENVS = {2: STATIONARY_ENVS, 3: VARIANT_ENVS}
_MIN_HORIZON = 100


@dataclass(frozen=True, eq=False)
class Reproduction:
    """The runs of the paper's grid, compared with the published results.

    Attributes:
        results: The runs, labelled with their environment ids, including any `sim/` prefix.
        missing: The error message for each environment id whose dataset is missing.
        simulated: Whether the runs used the `sim/` environments.
        horizon: The number of rounds, or None for the paper's.
    """

    results: Results
    missing: dict[str, str]
    simulated: bool = False
    horizon: int | None = None

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Tables 5–8, with one row per portfolio and member.

        `share`, `accuracy` and `diversity` are the measured means. Each also has a column with the
        suffix `_half` (its margin of error), `_published` and `_gap` (measured minus published).
        `far_off` marks a large deviation.
        """
        runs, members = map(_strip_simulated_prefix, (self.results.runs, self.results.members))
        cells = compute_cells(runs, members)
        cells["far_off"] &= self.is_comparable
        return self._label_simulated_rows(cells)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """One row per paired test of a claim, with its `difference`, `p_holm` and `outcome`."""
        runs, curves = map(_strip_simulated_prefix, (self.results.runs, self.results.curves))
        return self._label_simulated_rows(claims.run_comparisons(runs, curves))

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """The `verdict` and `tally` of each claim and Wheel variant.

        A claim "holds" if all tests that were run confirm it, and is "undecided" if some are not
        significant and none is reversed. With a reversal it "fails", or "fails in part" if another
        test confirms it.
        """
        return claims.summarize_claims(self.comparisons)

    @property
    def is_comparable(self) -> bool:
        """Whether the runs used real data and the paper's horizon."""
        return not self.simulated and self.horizon is None

    @property
    def summary(self) -> str:
        """The mean absolute deviation from the published values, or why there is none."""
        if self.simulated:
            return "These runs use simulated data. They neither confirm nor refute the paper."
        if self.horizon is not None:
            return (
                f"These runs have a custom horizon of {self.horizon:,} rounds, not the paper's. "
                "They neither confirm nor refute it."
            )
        core = select_core_cells(self.cells)
        if core.empty:
            return "Neither Control nor RS-ASM was run, so there is no mean deviation."
        gaps = core[["accuracy_gap", "diversity_gap"]].abs().mean()
        return (
            f"Over {len(core)} portfolio cells of Control and RS-ASM, Gorthaur-EXP3 and the "
            f"fitted Wheel differ from the published values by a mean of {gaps.iloc[0]:.3f} "
            f"in accuracy and {gaps.iloc[1]:.3f} in diversity."
        )

    def figure(self, number: int) -> Figure:
        """Draw a figure of the paper.

        Args:
            number: 2 or 3.

        Returns:
            A Matplotlib figure.

        Raises:
            ValueError: No environment of that figure was run.
        """
        check_count("number", number, 2, 3)
        if not (views := self._get_figure_views(number)):
            raise ValueError(f"no environment of Figure {number} was run")
        return plot_panels(views)

    def write(self, output_directory: str | os.PathLike[str], figures: str | None = None) -> Path:
        """Write the HTML page and the CSV tables.

        Args:
            output_directory: Created if it does not exist.
            figures: "pdf", "png" or "svg" also writes Figures 2 and 3 as files.

        Returns:
            The path of the page.
        """
        directory = Path(output_directory).expanduser()
        writer, images = FigureWriter(directory, figures), {}
        for number in FIGURE_ENVS:
            if views := self._get_figure_views(number):
                images[number] = [embed_figure(plot_panels([view]), view.title) for view in views]
                if figures:
                    writer.write(plot_panels(views), f"figure {number}")
        for name, table in (("tables", self.cells), ("claims", self.comparisons)):
            with atomic_replace(directory / f"{name}.csv") as temporary_path:
                table.to_csv(temporary_path, index=False)
        return write_page(
            "reproduction.html",
            directory / "reproduction.html",
            reproduction=self,
            images=images,
            claims=claims.CLAIMS,
            citation=CITATION,
            fitted_settings=FITTED_SETTINGS,
            deviation_limits=LARGE_DEVIATION,
            movielens=MOVIELENS,
        )

    @cached_property
    def _views(self) -> dict[str, EnvironmentView]:
        return {
            env.removeprefix(SIMULATED_PREFIX): view
            for env, view in build_views(self.results).items()
        }

    def _get_figure_views(self, number: int) -> list[EnvironmentView]:
        return [self._views[env] for env in FIGURE_ENVS[number] if env in self._views]

    def _label_simulated_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Restore the `sim/` prefix in the `env` column, and add the `simulated` column."""
        ids = table["env"].map(lambda env: _get_env_id(env, self.simulated))
        return table.assign(env=ids, simulated=self.simulated | (ids == CONTROL))


def reproduce(
    envs: Iterable[str] | None = None,
    *,
    simulated: bool = False,
    seeds: int | Iterable[int] = 10,
    horizon: int | None = None,
    **options: object,
) -> Reproduction:
    """Run the Gorthaur-EXP3 paper's experiments with its preset.

    Args:
        envs: A subset of the paper's ids. Default: all. Ids with a missing dataset are skipped.
        simulated: Use the synthetic `sim/` environments, which need no dataset.
        seeds: A count, or the seeds themselves.
        horizon: The number of rounds, at least 100. Default: the paper's.
        **options: Further arguments of `benchmark`, such as `jobs`, `out` and `scheduler`.

    Returns:
        The runs, with their comparison to the published results.

    Raises:
        MissingDataError: The datasets of all requested ids are missing.
        RuntimeError: A run failed.
    """
    requested = [envs] if isinstance(envs, str) else list(envs or ENVS)
    for env in requested:
        check_choice("environment of the paper", env, ENVS)
    if horizon is not None:
        check_count("horizon", horizon, _MIN_HORIZON)
    env_ids = [_get_env_id(env, simulated) for env in ENVS if env in requested]
    available, missing = _make_envs(env_ids)
    if not available:
        raise MissingDataError(next(iter(missing.values())))
    arguments: dict[str, Any] = {"seeds": seeds, "horizon": horizon, **options}
    results = run_grid(available, make_paper_agents(), **arguments)
    if len(results.failures):
        raise RuntimeError(describe_failures(results))
    return Reproduction(results, missing, simulated, horizon)


def _make_envs(env_ids: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the available environments and the error messages of the others, both by id."""
    available, missing, dataset_errors = {}, {}, dict[str, str]()
    for env_id in env_ids:
        dataset = env_id.partition("-")[0]  # one download attempt for all RS-ASM ids
        if dataset not in dataset_errors:
            try:
                available[env_id] = make_env(env_id)
                continue
            except MissingDataError as error:
                dataset_errors[dataset] = error.reason
        missing[env_id] = dataset_errors[dataset]
    return available, missing


def _get_env_id(env: str, simulated: bool) -> str:
    return SIMULATED_PREFIX + env if simulated and env != CONTROL else env


def _strip_simulated_prefix(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(env=table["env"].str.removeprefix(SIMULATED_PREFIX))
