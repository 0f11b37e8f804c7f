"""The options for reading a data file, and a decorator that adds options to a command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

_OPTIONS: dict[str, tuple[Any, str]] = {
    "column_names": (str, "All column names of a file without a header, as in user,item,rating."),
    "users": (str, "File with one row per user, which provides the context."),
    "items": (str, "File with one row per item, which provides arm names and features."),
    "threshold": (float, "Ratings: minimum for reward 1. Default: ratings are probabilities."),
    "event_rewards": (str, "Read an event log: the reward of each type, as in view=0,click=1."),
    "context_columns": (str, "Columns with the situation of each rating or event, as in day,city."),
    "unrated": (str, "Handling of unrated items: zero (reward 0, default) or masked."),
    "repeats": (str, "Ratings: for duplicates: error (default), first, last, mean, max or sum."),
    "unlisted": (str, "Ids not in the users or items file: error (default) or missing."),
    "incomplete": (str, "Rows without a user, item, rating or label: error (default) or skip."),
    "lookalikes": (str, "Similar ids, such as Tea and tea: error (default) or apart."),
    "user": (str, "Column of user ids. Default: user."),
    "item": (str, "Column of item ids. Default: item."),
    "rating": (str, "Column of ratings, or '' if each listed pair has reward 1. Default: rating."),
    "event": (str, "Column of event types. Default: event."),
    "timestamp": (str, "Column of times, or '' for none. Default: timestamp, if it exists."),
    "users_key": (str, "Id column of the users file, if its name differs."),
    "items_key": (str, "Id column of the items file, if its name differs."),
    "users_column_names": (str, "All column names of a users file without a header."),
    "items_column_names": (str, "All column names of an items file without a header."),
    "label": (str, "Read a classification dataset: this column names the arm with reward 1."),
    "bins": (int, "Maximum number of bins for a numeric column. Default: 4."),
    "numeric_encoding": (str, "Encoding of numbers and dates: bins (default) or standardize."),
    "ignore": (list[str], "Column to exclude from the features. Repeatable."),
    "categorical": (list[str], "Column to encode as categorical. Repeatable."),
    "tags": (list[str], "Column of tag lists, such as 11,24. Repeatable."),
    "encoding": (str, "Code page of the text files, such as cp1251. Default: Unicode or cp1252."),
    "decimal": (str, "Decimal separator, . or , for ambiguous numbers such as 1,234."),
    "ontology": (str, "Ontology file. Columns named after its trees contain its concepts."),
    "simulated": (bool, "Label the data as simulated in the output."),
}


def format_option(parameter_name: str) -> str:
    return f"--{parameter_name.replace('_', '-')}"


def add_dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to `command`. Its parameter `dataset_options` receives those that are set."""
    return add_options(command, "dataset_options", _OPTIONS)


def add_options(
    command: Callable[..., None], parameter_name: str, definitions: dict[str, tuple[Any, ...]]
) -> Callable[..., None]:
    """Replace a parameter of `command` by options, each defined as (type, help, *flags)."""

    @functools.wraps(command)
    def call_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in definitions}
        options = {name: value for name, value in values.items() if value not in (None, [])}
        command(**arguments, **{parameter_name: options})

    parameters = dict(inspect.signature(command).parameters)
    del parameters[parameter_name]
    for name, (value_type, help_text, *flags) in definitions.items():
        option = typer.Option(*flags or [format_option(name)], help=help_text)
        parameters[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[value_type | None, option],
        )
    # Typer reads a command's options from these two attributes.
    call_command.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
    call_command.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return call_command
