"""Environment options that `run` and `bench` share. None keeps the environment's value."""

from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any, get_args, get_type_hints

import typer

from gorthaur_gym.cli.dataset_options import add_options
from gorthaur_gym.envs.protocol import Protocol

ArrivalOrderOption = Annotated[
    str | None,
    typer.Option(help="Order of the rows: sample, shuffle, time or visits."),
]
ProtocolOption = Annotated[
    str | None,
    typer.Option(
        help="For a data file: history, cold-start, paper, or auto (history if it has times, else "
        "cold-start). Default: auto, or paper with another protocol option, --drift or --holdout."
    ),
]
ExposeUserIdOption = Annotated[
    bool | None, typer.Option(help="Pass each user's id to the agent. Default: the environment's.")
]


def _define_option(option: Field[Any]) -> tuple[Any, ...]:
    """Return the definition for `add_options`. `Protocol` itself parses any other type as text."""
    annotation = get_type_hints(Protocol)[option.name]
    value_type = (get_args(annotation) or [annotation])[0]  # without `| None`
    flags = option.metadata.get("flags", ())
    return value_type if value_type in (bool, int, float) else str, option.metadata["help"], *flags


def add_protocol_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to `command`, whose `protocol_options` receives those that are set."""
    definitions = {option.name: _define_option(option) for option in fields(Protocol)}
    return add_options(command, "protocol_options", definitions)


def drop_unset(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
