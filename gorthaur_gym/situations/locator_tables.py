"""Readers for the tables of places and contacts that `Locator` takes."""

from typing import NamedTuple

from gorthaur_gym.core.validation import check_number
from gorthaur_gym.situations.concepts import Concept, get_name_key
from gorthaur_gym.situations.ontology import Ontology
from gorthaur_gym.situations.table_parsing import add_row_location, parse_optional_numbers
from gorthaur_gym.tabular.columns import parse_numbers
from gorthaur_gym.tabular.reading import Source, read_table

_DEFAULT_RADIUS = 100.0


class Place(NamedTuple):
    concept: Concept
    latitude: float
    longitude: float
    radius: float  # in metres


def check_position(latitude: float, longitude: float) -> None:
    check_number("latitude", latitude, -90, 90)
    check_number("longitude", longitude, -180, 180)


def read_places(
    source: Source, ontology: Ontology, decimal: str | None, encoding: str | None
) -> list[Place]:
    table = read_table(
        source,
        ("concept", "latitude", "longitude"),
        role="places",
        decimal=decimal,
        encoding=encoding,
    )
    coordinates = (parse_numbers(table, column).tolist() for column in ("latitude", "longitude"))
    radii, places = parse_optional_numbers(table, "radius", _DEFAULT_RADIUS), []
    rows = zip(table["concept"], *coordinates, radii, strict=True)
    for row_index, (name, latitude, longitude, radius) in enumerate(rows):
        with add_row_location(table, row_index):
            check_position(latitude, longitude)
            check_number("radius", radius, above=True)
            concept = ontology.get_concept("location", name)
        places.append(Place(concept, latitude, longitude, radius))
    return places


def read_contacts(source: Source, ontology: Ontology, encoding: str | None) -> dict[str, Concept]:
    """Return the concept of each contact, by `get_name_key`."""
    table = read_table(source, ("contact", "concept"), role="contacts", encoding=encoding)
    contacts: dict[str, Concept] = {}
    rows = zip(table["contact"], table["concept"], strict=True)
    for row_index, (contact, name) in enumerate(rows):
        with add_row_location(table, row_index):
            if not contact:
                raise ValueError("contact must not be empty")
            concept = ontology.get_concept("social", name)
            if (other := contacts.setdefault(get_name_key(contact), concept)) != concept:
                raise ValueError(f"{contact!r} is both {other.name!r} and {concept.name!r}")
    return contacts
