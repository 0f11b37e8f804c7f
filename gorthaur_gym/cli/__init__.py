"""The `gorthaur` command. Each module of this package adds its commands to `app`."""

import io
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from gorthaur_gym.cli.app import app, global_options


def main() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page lacks Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.path.append(str(Path.cwd()))  # so that module:Class resolves in the working directory
    try:
        app(prog_name="gorthaur")
    except Exception as error:
        if global_options["traceback"]:
            raise
        is_expected = isinstance(error, ValueError | OSError | RuntimeError | ImportError)
        prefix = "" if is_expected else f"{type(error).__name__}: "
        sys.exit(f"error: {prefix}{' '.join(str(error).split())}")
