"""Generate the API reference from the docstrings with pdoc. Any warning of pdoc is an error.

Usage: python docs/build_api_reference.py [OUTPUT_DIRECTORY]
"""

import pkgutil
import re
import sys
import textwrap
import warnings
from annotationlib import Format
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from importlib import import_module
from inspect import Parameter, cleandoc, isclass, ismodule, signature
from pathlib import Path
from typing import is_protocol, is_typeddict

import pdoc
from docstring_parser import google

DOCS_DIRECTORY = Path(__file__).parent
PACKAGES = ("gorthaur_gym", "gorthaur_agents")
# Public modules and names, in addition to `PACKAGES` and the paths that the manual shows.
PUBLIC_PATHS = (
    "gorthaur_gym.compiled.round.Round",
    "gorthaur_gym.core.capabilities.Capabilities",
    "gorthaur_gym.core.warm_start.WarmStartData",
    "gorthaur_gym.envs.drifts",
    "gorthaur_gym.envs.protocol.Protocol",
    "gorthaur_gym.envs.table.TableEnv",
    "gorthaur_gym.harness.benchmark.run_grid",
    "gorthaur_gym.harness.export.export",
    "gorthaur_gym.harness.grid_file",
    "gorthaur_gym.harness.results.tables.Results",
    "gorthaur_gym.harness.statistics",
    "gorthaur_gym.offline.events.read_log",
    "gorthaur_gym.offline.log.Log",
    "gorthaur_gym.report",
    "gorthaur_gym.reproduction",
    "gorthaur_gym.situations",
    "gorthaur_agents.situations.calibration.Calibration",
)
MODULE_PATTERN = rf"(?:{'|'.join(PACKAGES)})(?:\.\w+)*"
ENTRY_POINT_GROUP = "gorthaur_gym.agents"
ARGS_SECTION = re.compile(r"^Args:\n(?: +.*\n)+", re.MULTILINE)


def find_import_paths(text: str) -> Iterator[str]:
    """Yield the dotted paths that the Markdown `text` imports or shows as inline code."""
    for module, names in re.findall(rf"from ({MODULE_PATTERN}) import (\([^)]+|[\w, ]+)", text):
        yield from (f"{module}.{name}" for name in re.findall(r"(\w+)(?: as \w+)?", names))
    for path in re.findall(rf"`({MODULE_PATTERN})[`(]", text):
        if path != ENTRY_POINT_GROUP:
            yield path


def select_members(paths: Iterable[str]) -> list[str]:
    """Limit each module's `__all__` to its names in `paths`, and return the module names.

    A module that is itself in `paths`, or that defines `__all__`, keeps all its names. Base
    classes are added, since pdoc lists inherited members only for documented bases.
    """
    members, whole_modules = defaultdict(set), set()
    for path in paths:
        if ismodule(target := pkgutil.resolve_name(path)):
            whole_modules.add(target.__name__)
        else:
            module_name, _, name = path.rpartition(".")
            if ismodule(pkgutil.resolve_name(module_name)):  # otherwise a class attribute
                members[module_name].add(name)
    for module_name in [*whole_modules, *members]:
        if exported := getattr(sys.modules[module_name], "__all__", None):
            whole_modules.add(module_name)
            members[module_name].update(exported)
    public_objects = []
    for module_name, names in members.items():
        module = sys.modules[module_name]
        objects = {name: getattr(module, name) for name in names}
        vars(module).update(objects)  # pdoc does not call a module's `__getattr__`
        public_objects += objects.values()
    classes = {base for value in filter(isclass, public_objects) for base in value.__mro__}
    base_modules = {base.__module__ for base in classes if base not in public_objects}
    for base in classes:
        if base.__module__.startswith(PACKAGES) and base.__module__ in base_modules:
            members[base.__module__].add(base.__name__)
    for module_name in members.keys() - whole_modules:
        vars(import_module(module_name))["__all__"] = sorted(members[module_name])
    return sorted(whole_modules | members.keys())


def select_public_modules() -> list[str]:
    """Return the names of the modules to publish, each limited to its public members."""
    pages = [*DOCS_DIRECTORY.rglob("*.md"), DOCS_DIRECTORY.parent / "README.md"]
    shown_paths = [path for page in pages for path in find_import_paths(page.read_text("utf-8"))]
    return select_members([*PACKAGES, *PUBLIC_PATHS, *shown_paths])


def iterate_public_objects(module_names: Iterable[str]) -> Iterator[pdoc.doc.Doc]:
    """Yield the project's public objects in the modules, and their classes' public members."""
    for module_name in module_names:
        for doc in pdoc.doc.Module.from_name(module_name).members.values():
            for member in (doc, *(doc.members.values() if doc.kind == "class" else ())):
                is_hidden = "@private" in member.docstring or doc.name.startswith("_")
                is_internal = is_hidden or member.name.startswith("_")
                if member.taken_from[0].startswith(PACKAGES) and not is_internal:
                    yield member


def get_constructor_parameters(cls: type) -> dict[str, Parameter]:
    """Return the parameters of a constructor that the project defines."""
    if issubclass(cls, (Enum, BaseException)) or is_protocol(cls) or is_typeddict(cls):
        return {}
    return dict(signature(cls, annotation_format=Format.STRING).parameters)


def find_descriptions(cls: type) -> dict[str, str]:
    """Return each `Args:` and `Attributes:` entry of `cls` and its bases. The nearest one wins."""
    return {
        entry.arg_name.lstrip("*"): entry.description
        for base in reversed(cls.__mro__)
        if base.__module__.startswith((*PACKAGES, cls.__module__))
        for entry in google.parse(base.__doc__).meta
        if hasattr(entry, "arg_name") and entry.description
    }


def inherit_settings(doc: pdoc.doc.Class) -> None:
    """Make the `Args:` section of `doc` list every constructor parameter, inherited or not."""
    docstring, descriptions = cleandoc(doc.docstring) + "\n", find_descriptions(doc.obj)
    entries = [
        f"{name}: {descriptions[name]}".replace("\n", "\n    ") + "\n"
        for name in get_constructor_parameters(doc.obj)
        if name in descriptions
    ]
    section = "Args:\n" + textwrap.indent("".join(entries), "    ") if entries else ""
    if match := ARGS_SECTION.search(docstring):
        doc.docstring = docstring.replace(match[0], section)
    elif "Attributes:" not in docstring:
        doc.docstring = f"{docstring}\n{section}"


def build_reference(output_directory: Path) -> None:
    module_names = select_public_modules()
    pdoc.render.configure(
        docformat="google", show_source=False, template_directory=DOCS_DIRECTORY / "api_template"
    )
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as records:
        for doc in iterate_public_objects(module_names):
            if doc.kind == "class":
                inherit_settings(doc)
        pdoc.pdoc(*module_names, output_directory=output_directory)
    if records:
        raise SystemExit("\n".join(sorted({str(record.message) for record in records})))
    print(output_directory / "index.html")


if __name__ == "__main__":
    build_reference(Path(sys.argv[1]) if sys.argv[1:] else DOCS_DIRECTORY / "api")
