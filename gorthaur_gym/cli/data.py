"""`gorthaur data`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gorthaur_gym.catalog.sources import SOURCES, get_source
from gorthaur_gym.cli.app import app, create_console
from gorthaur_gym.cli.dataset_options import add_dataset_options, format_option

data_app = typer.Typer()
app.add_typer(data_app, name="data")


@data_app.callback(invoke_without_command=True)
def run_default_command(context: typer.Context) -> None:
    """List, fetch and import the real datasets."""
    if context.invoked_subcommand is None:
        list_datasets()


@data_app.command("list")
def list_datasets() -> None:
    """Show each dataset's status, credit and terms of use."""
    from gorthaur_gym.catalog.downloads import get_data_directory

    create_console().print(
        f"Data directory: {get_data_directory()} (set GORTHAUR_DATA to change it)"
    )
    for name in SOURCES:
        _print_dataset(name)


@data_app.command("fetch")
def fetch_datasets(
    names: Annotated[list[str] | None, typer.Argument(help="Default: all public ones.")] = None,
) -> None:
    """Download datasets from their publishers, and verify their checksums."""
    from gorthaur_gym.catalog.downloads import fetch_files

    for name in names or []:
        get_source(name)  # raises for an unknown name before any download
    for name in names or [
        name for name, source in SOURCES.items() if not source.request_instructions
    ]:
        fetch_files(name)
        _print_dataset(name)


@data_app.command("import")
@add_dataset_options
def import_dataset(
    name: str,
    paths: Annotated[list[Path], typer.Argument(help="Files or directories.")],
    dataset_options: dict[str, Any],
) -> None:
    """Copy a dataset's local files into the data directory.

    Food is read from RATINGS and USERS, or from RS-ASM's three files; the options are for Food.
    """
    from gorthaur_gym.catalog.downloads import import_files
    from gorthaur_gym.catalog.loaders.food import import_food

    if get_source(name) is SOURCES["food"]:
        create_console().print(f"Imported {import_food(paths, **dataset_options)}")
    elif dataset_options:
        option = format_option(next(iter(dataset_options)))
        raise ValueError(f"{option} applies only to food; {name} is copied unmodified")
    else:
        import_files(name, paths)
    _print_dataset(name)


def _print_dataset(name: str) -> None:
    from gorthaur_gym.catalog.downloads import get_status

    source, status = get_source(name), get_status(name)
    create_console().print(f"\n{name} ({status}): {source.title}", style="bold")
    create_console().print(f"  Credit: {source.credit}\n  Terms: {source.terms}")
    if source.request_instructions and status == "missing":
        create_console().print(f"  {source.request_instructions}")
