"""Environment options that `run` and `bench` share. None keeps the environment's value."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from gorthaur_gym.cli.dataset_options import add_options

ArrivalOrderOption = Annotated[
    str | None,
    typer.Option(help="Order of the rows: sample, shuffle or time. Default: the environment's."),
]
ExposeUserIdOption = Annotated[
    bool | None, typer.Option(help="Pass each user's id to the agent. Default: the environment's.")
]
_PROTOCOL_OPTIONS: dict[str, tuple[Any, ...]] = {
    "allow_repeats": (
        bool,
        "Whether a user may be shown an item again.",
        "--allow-repeats/--no-repeats",
    ),
    "slate_size": (int, "Number of distinct items per round."),
    "click_model": (str, "How users examine a slate: independent, cascade or position."),
    "episode_length": (int, "Maximum number of consecutive rounds of a user."),
    "fatigue": (str, "WINDOW,MAX_REPEATS, as in 4,1: users leave when a category repeats."),
    "warm_start_fraction": (float, "Fraction of users who form the warm-start data."),
    "split": (str, "Users who arrive, given a warm start: test, validation or train."),
}


def add_protocol_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to `command`, whose `protocol_options` receives those that are set."""
    return add_options(command, "protocol_options", _PROTOCOL_OPTIONS)


def drop_unset(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
