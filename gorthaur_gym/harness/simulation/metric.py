"""The declaration of a metric, and the selection of one to rank by."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from gorthaur_gym.core.validation import check_choice, check_count

DIRECTIONS = ("maximize", "minimize")


@dataclass(frozen=True)
class Metric:
    """A number that describes a run, and the direction in which it improves.

    Args:
        name: The key in `Result.summary()`, and the column in tables.
        function: Maps a `Result` to a number, or to None if the metric does not apply. None
            declares a column that a table of runs already has.
        direction: "maximize" or "minimize". Ranking or tuning by a metric requires one.
        heading: The column heading in the report. Default: `name`.
        decimals: The number of decimals in leaderboards.
        per_round: Whether `function` returns an array with a value for each round or slot. The
            metric is then its mean, and its intervals and tests cover users as well as seeds.

    Raises:
        ValueError: A parameter is invalid.

    >>> import gorthaur_gym as gg
    >>> metric = Metric("error_rate", lambda result: 1 - result.accuracy, "minimize")
    >>> gg.run("Control-v0", "linucb", horizon=1000, metrics=[metric]).summary()[metric.name] < 0.05
    True
    """

    name: str
    function: Callable[[Any], Any] | None = None
    direction: Literal["maximize", "minimize"] | None = None
    _: KW_ONLY
    heading: str = ""
    decimals: int = 3
    per_round: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.heading, str)):
            raise ValueError(
                f"metrics need a string name and heading, not {self.name!r} and {self.heading!r}"
            )
        if not (self.function is None or callable(self.function)):
            raise ValueError(f"metrics[{self.name!r}] needs a function, not {self.function!r}")
        if self.direction is not None:
            check_choice("direction", self.direction, DIRECTIONS)
        check_count("decimals", self.decimals, 0, 15)

    @property
    def sign(self) -> int:
        """-1 if lower values are better, otherwise 1."""
        return -1 if self.direction == "minimize" else 1


@dataclass(frozen=True, kw_only=True)
class MetricSpec(Metric):
    """A row of the metric table.

    Attributes:
        requires: The keys of `metric_table.REQUIREMENTS` that `function` needs.
        user_totals: Maps a `Result` to numerators and denominators by user index. To first order,
            the metric depends on the sample of users as the ratio of their sums does.
        section: The report's table that shows the metric; None if none does.
        short_heading: The heading in Markdown and LaTeX leaderboards; empty if they omit it.
        in_terminal: Whether the leaderboard of `gorthaur bench` shows the metric too.
    """

    requires: tuple[str, ...] = ()
    user_totals: Callable[[Any], Any] | None = None
    section: str | None = None
    short_heading: str = ""
    in_terminal: bool = False


def select_metric[M: Metric](metric: str | Metric, metrics: Mapping[str, M]) -> M:
    """Return the entry of `metrics` to rank or tune by, which has a direction.

    `metric` is a name, "NAME:maximize", "NAME:minimize" or a `Metric`.

    Raises:
        ValueError: The name is unknown, or no direction is declared.
    """
    direction: Any = None
    if isinstance(metric, Metric):
        direction, metric = metric.direction, metric.name
    elif metric not in metrics and str(metric).endswith(tuple(f":{d}" for d in DIRECTIONS)):
        metric, _, direction = metric.rpartition(":")
    check_choice("metric", metric, metrics)
    if not (direction := direction or metrics[metric].direction):
        raise ValueError(
            f"metric {metric!r} has no direction, so nothing can be ranked or tuned by it; pass "
            f"'{metric}:minimize' or '{metric}:maximize' as the metric, or declare it with "
            f"metrics=[gg.Metric({metric!r}, function, direction='minimize')]"
        )
    return replace(metrics[metric], direction=direction)
