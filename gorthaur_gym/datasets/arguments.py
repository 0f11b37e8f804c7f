"""Resolution of the `name` and `ontology` arguments of the importers."""

import os
from pathlib import Path
from typing import Any

from gorthaur_gym.tabular.paths import COMPRESSED_SUFFIXES, split_fragment


def infer_dataset_name(source: Any, default: str) -> str:
    """Return the file name of `source` without suffixes, or `default` if it is not a path."""
    if not isinstance(source, str | os.PathLike):
        return default
    path, sheet = split_fragment(source)
    stem = Path(path.stem).stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.stem
    return f"{stem}#{sheet}" if sheet else stem


def as_ontology(ontology: Any, encoding: str | None = None) -> Any:
    """Load `ontology` if it is a path; return an `Ontology` or None unchanged."""
    from gorthaur_gym.situations import Ontology

    is_loaded = isinstance(ontology, Ontology | None)
    return ontology if is_loaded else Ontology.from_file(ontology, encoding=encoding)
