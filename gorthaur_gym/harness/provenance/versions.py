"""The versions of the code that a run uses."""

import hashlib
import platform
import sys
import sysconfig
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np

_PROJECT_PACKAGES = ("gorthaur_gym", "gorthaur_agents")
# Changes to these files and directories cannot affect a run.
_UNHASHED_SOURCES = {
    *("cli", "export.py", "paper_tables", "plotting", "report", "reproduction", "statistics")
}
_CORE_DEPENDENCIES = ("gymnasium", "numba", "numpy", "scipy")
# The adapters import these only in `reset`, so a fingerprint does not find them.
_ADAPTED_LIBRARIES = ("implicit", "mabwiser", "river", "stable-baselines3", "torch", "vowpalwabbit")
# Packages whose objects, in an agent or an environment, read no external state during a run.
_SELF_CONTAINED_PACKAGES = {*_PROJECT_PACKAGES, *sys.stdlib_module_names, *_CORE_DEPENDENCIES}


def is_self_contained(module: str) -> bool:
    """Return whether the module's behaviour in a run is determined by its version."""
    is_adapter = module.startswith("gorthaur_agents.adapters")
    package = module.partition(".")[0]
    return package in _SELF_CONTAINED_PACKAGES and is_library(module) and not is_adapter


def is_library(module: str | None) -> bool:
    """Return whether a module is installed, unlike a user's script, notebook or project."""
    if module in (None, "builtins"):
        return True
    if module == "__main__" or module not in sys.modules:
        return False
    loaded = sys.modules[module]
    file = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
    return _is_library_file(module, file)


@cache
def _is_library_file(module: str, file: str | None) -> bool:
    if file is None or module.partition(".")[0] in _PROJECT_PACKAGES:
        return True
    return is_library_path(Path(file)) or file.endswith((".so", ".pyd"))


def is_library_path(path: Path) -> bool:
    """Return whether `path` belongs to this project, an installed package or Python itself."""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, _get_library_directories()))


@cache
def _get_library_directories() -> list[Path]:
    origins = [spec.origin for spec in map(find_spec, _PROJECT_PACKAGES) if spec and spec.origin]
    return [Path(sysconfig.get_path("stdlib")), *(Path(origin).parent for origin in origins)]


@cache
def get_package_version(module: str) -> str:
    """Return the version of a module's package; for this project, a digest of the source."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return ""
    if package not in _PROJECT_PACKAGES:
        distributions = sorted(_get_package_distributions().get(package, ()))
        return " ".join(map(_get_distribution_version, distributions))
    adapted_libraries = _ADAPTED_LIBRARIES if ".adapters" in module else ()
    return " ".join([_hash_source(package), *map(_get_distribution_version, adapted_libraries)])


def get_build_id() -> str:
    """Return an id that is equal in two processes only if a seed gives them the same run."""
    # NumPy's random streams may change in a minor release.
    numpy_version = ".".join(np.__version__.split(".")[:2])
    source_digest = "-".join(map(_hash_source, _PROJECT_PACKAGES))
    version = _get_distribution_version("gorthaur-gym")
    return f"Gorthaur Gym {version} ({source_digest}) with NumPy {numpy_version}"


@cache
def get_versions() -> dict[str, str]:
    """Return the content of the `versions` column."""
    names = "gorthaur-gym", *_CORE_DEPENDENCIES, *_ADAPTED_LIBRARIES
    installed = {name: version for name in names if (version := _get_distribution_version(name))}
    return {"edition": get_build_id(), "python": platform.python_version(), **installed}


_get_package_distributions = cache(metadata.packages_distributions)


@cache
def _get_distribution_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""


@cache
def _hash_source(package: str) -> str:
    spec, digest = find_spec(package), hashlib.sha256()
    if spec and spec.origin:
        directory = Path(spec.origin).parent
        for path in sorted(directory.rglob("*.py"), key=Path.as_posix):
            if _UNHASHED_SOURCES.isdisjoint(path.relative_to(directory).parts):
                digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:12]
