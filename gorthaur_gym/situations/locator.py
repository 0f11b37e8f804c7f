"""Mapping of a timestamp, a position and calendar contacts to a situation."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gorthaur_gym.situations.builtin import builtin_ontology, get_time_concept
from gorthaur_gym.situations.concepts import get_name_key
from gorthaur_gym.situations.locator_tables import check_position, read_contacts, read_places
from gorthaur_gym.situations.ontology import Ontology
from gorthaur_gym.tabular.dates import parse_datetime
from gorthaur_gym.tabular.reading import Source

_EARTH_RADIUS = 6_371_000  # metres


class Locator:
    """Maps a timestamp, a position and calendar contacts to one concept per tree.

    Args:
        places: A table with the columns `concept`, `latitude`, `longitude` and optionally
            `radius`, in metres (default: 100).
        contacts: A table with the columns `contact` and `concept`.
        ontology: Must have the trees `location`, `time` and `social`. Default: the built-in one.
        timezone: The user's IANA time zone, such as "Europe/Paris". Required for UTC and Unix time.
        clock: A function from a local datetime to the name of a `time` concept.
        alone: The `social` concept to use if there is no contact.
        decimal: The decimal mark of `places`, "." or ",", for ambiguous numbers such as 1,500.
        encoding: The codec of the files, if it is neither Unicode nor Windows-1252.

    >>> places = pd.DataFrame({"concept": ["office"], "latitude": [47.47], "longitude": [-0.55]})
    >>> contacts = pd.DataFrame({"contact": ["Acme"], "concept": ["client"]})
    >>> Locator(places, contacts).situation("2024-03-08 09:30", (47.4702, -0.55), "Acme")
    {'location': 'office', 'time': 'workday morning', 'social': 'client'}
    """

    def __init__(
        self,
        places: Source | None = None,
        contacts: Source | None = None,
        *,
        ontology: Ontology | None = None,
        timezone: str | None = None,
        clock: Callable[[datetime], str] = get_time_concept,
        alone: str = "alone",
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self.ontology = ontology = ontology or builtin_ontology()
        self._timezone, self._get_time_concept = _load_timezone(timezone), clock
        self._no_contact_concept = ontology.get_concept("social", alone)
        self._contacts = {} if contacts is None else read_contacts(contacts, ontology, encoding)
        self._places = [] if places is None else read_places(places, ontology, decimal, encoding)
        centres = [(place.latitude, place.longitude) for place in self._places]
        self._centres = np.radians(centres).reshape(-1, 2)
        self._radii = np.array([place.radius for place in self._places])

    def situation(
        self,
        timestamp: datetime | np.datetime64 | str | float,
        position: ArrayLike | None = None,
        contact: str | Iterable[str] | None = None,
    ) -> dict[str, str]:
        """Return a concept name per tree. An unknown position or contact maps to the root.

        Args:
            timestamp: A datetime, a string or Unix seconds. A naive datetime is local time. An
                ambiguous string such as `03/04/2024 10:00` raises ValueError.
            position: Latitude and longitude in degrees. The smallest enclosing place is used.
            contact: One name or several, of which the most critical is used.

        Returns:
            The names of the `location`, `time` and `social` concepts.

        Raises:
            ValueError: If `timestamp` or `position` is invalid.
        """
        time_name = self._get_time_concept(self._convert_to_local_time(timestamp))
        time = self.ontology.get_concept("time", time_name).name
        location, social = self._find_location(position), self._find_social_concept(contact)
        return {"location": location, "time": time, "social": social}

    def _convert_to_local_time(self, timestamp: Any) -> datetime:
        parsed = _parse_timestamp(timestamp)
        if parsed.tzinfo and self._timezone:
            return parsed.astimezone(self._timezone)
        if parsed.utcoffset() == timedelta(0):
            raise ValueError(f"timestamp {timestamp!r} is in UTC; pass timezone= to Locator")
        return parsed

    def _find_location(self, position: Any) -> str:
        """Return the concept of the smallest place containing `position`; ties go by distance."""
        root_name = self.ontology.get_concept("location").name
        if position is None:
            return root_name
        if np.shape(position) != (2,):
            raise ValueError(f"position must be (latitude, longitude), not {position!r}")
        if all(map(pd.isna, position)):
            return root_name
        check_position(*position)
        point = np.radians(np.array(position, float))
        latitude_terms, longitude_terms = (np.sin((self._centres - point) / 2) ** 2).T
        cosines = np.cos(point[0]) * np.cos(self._centres[:, 0])
        haversines = latitude_terms + cosines * longitude_terms
        distances = 2 * _EARTH_RADIUS * np.arcsin(np.sqrt(haversines.clip(max=1)))
        indices = np.flatnonzero(distances <= self._radii)
        best = min(indices, key=lambda index: (self._radii[index], distances[index]), default=None)
        return root_name if best is None else self._places[best].concept.name

    def _find_social_concept(self, contact: Any) -> str:
        is_scalar = isinstance(contact, str) or not isinstance(contact, Iterable)
        names = [contact] if is_scalar else contact
        keys = [get_name_key(name) for name in names if not pd.isna(name)]
        root = self.ontology.get_concept("social")
        concepts = [self._contacts.get(key, root) for key in keys if key]
        return max(
            concepts or [self._no_contact_concept],
            key=lambda concept: (concept.criticality, concept.depth, concept.name),
        ).name


def _load_timezone(name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, TypeError, OSError:
        raise ValueError(f"unknown timezone {name!r}; use a name such as 'Europe/Paris'") from None


def _parse_timestamp(timestamp: Any) -> datetime:
    try:
        if isinstance(timestamp, Real) and not isinstance(timestamp, bool):
            return datetime.fromtimestamp(float(timestamp), ZoneInfo("UTC"))
        if isinstance(timestamp, str):
            if not (re.search(r"\d{4}", timestamp) and re.search(r"\d:\d\d", timestamp)):
                raise ValueError("expected a date with a year, and a time, as in 2024-03-08 09:30")
            return parse_datetime(timestamp.strip())
        if isinstance(timestamp, datetime | np.datetime64) and not pd.isna(timestamp):
            return pd.Timestamp(timestamp)
        raise ValueError("expected a datetime, a string or Unix seconds")
    except (ValueError, OverflowError, OSError) as error:
        raise ValueError(f"cannot parse timestamp {timestamp!r}: {error}") from None
