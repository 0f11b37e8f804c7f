"""The check of the API reference, and the inheritance of settings in the rendered pages."""

import importlib
import sys
from pathlib import Path

import pdoc
import pytest

SOURCE = '''
from dataclasses import dataclass
from typing import Any


@dataclass
class Base:
    """A base.

    Args:
        ridge: The penalty,
            on two lines.
        ties: A setting of some subclasses.
    """

    ridge: float = 1.0


@dataclass
class Child(Base):
    """A child.

    Args:
        window: The length.

    >>> Child().window
    3
    """

    window: int = 3

    def scale(self, factor: float) -> float:
        """Scale the window.

        Args:
            factor: The multiplier.

        Returns:
            The product.

        Raises:
            ValueError: If `factor` is negative.
        """
        if factor < 0:
            raise ValueError(factor)
        return self.window * factor

    def _resize(self, size: Any) -> int:
        """An internal method."""
        return size
'''


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Return a function that writes an importable module, and returns its name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "docs")
    monkeypatch.syspath_prepend(tmp_path)
    name = f"gorthaur_gym_{tmp_path.name}"

    def write(source):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return name

    yield write
    sys.modules.pop(name, None)


def find_violations(module_name, *paths):
    return importlib.import_module("check_api_reference").find_violations([module_name], paths)


@pytest.mark.parametrize("section", ["Args:", "Attributes:"])
def test_complete_docstrings_pass(write_module, section):
    assert find_violations(write_module(SOURCE.replace("Args:", section, 1))) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("factor: The", "other: The", "DOC103"),
        ("Returns:", "Notes:", "DOC201"),
        ("Raises:", "Notes:", "DOC501"),
        ("ridge: The", "other: The", "`Child` does not describe ridge"),
        ("factor: float", "factor: Any", "`Child.scale` annotates factor as Any"),
        ("window: int", "window: Any | None", "`Child` annotates window as Any"),
        ("    def _resize", "    def grow(self): ...\n    def _resize", "grow` has no docstring"),
    ],
)
def test_each_omission_is_reported(write_module, old, new, expected):
    assert expected in "\n".join(find_violations(write_module(SOURCE.replace(old, new))))


def test_paths_limit_the_check(write_module, tmp_path):
    module_name = write_module(SOURCE.replace("Returns:", "Notes:"))
    assert find_violations(module_name, tmp_path)
    assert not find_violations(module_name, Path(__file__).parent)


def test_a_rendered_class_lists_inherited_settings(write_module):
    child = pdoc.doc.Module.from_name(write_module(SOURCE)).members["Child"]
    importlib.import_module("build_api_reference").inherit_settings(child)
    assert child.docstring == (
        "A child.\n\nArgs:\n    ridge: The penalty,\n        on two lines.\n"
        "    window: The length.\n\n>>> Child().window\n3\n"
    )
