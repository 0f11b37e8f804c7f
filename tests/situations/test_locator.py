from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from gorthaur_gym.situations import Locator, Ontology

PLACES = pd.DataFrame(
    [("work", 0, 0, 1000), ("Office", 0, 0, None), ("shop", 60, 180, 100), ("park", 0, 0.001, 100)],
    columns=["Concept", "Latitude", "Longitude", "Radius (m)"],
)
CONTACTS = pd.DataFrame({"contact": ["Acme", "Sister"], "concept": ["client", "family"]})
FRIDAY = "2024-03-08 09:30"


@pytest.fixture(scope="module")
def locator():
    return Locator(PLACES, CONTACTS, timezone="Asia/Tokyo")


# A thousandth of a degree is 111 m, and half of that from east to west at latitude 60.
@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ((0.00089, 0), "office"),
        ((0.00091, 0), "work"),
        ((0, 0.0004), "office"),
        ((0, 0.0006), "park"),
        ((0.01, 0), "anywhere"),
        ((60, -179.9983), "shop"),
        ((60, -179.9981), "anywhere"),
        (None, "anywhere"),
        (np.array([np.nan, np.nan]), "anywhere"),
    ],
)
def test_situation_selects_smallest_enclosing_place(locator, position, expected):
    assert locator.situation(FRIDAY, position)["location"] == expected


@pytest.mark.parametrize(
    ("contact", "expected"),
    [
        (" ACME", "client"),
        (["sister", "Acme", "unknown"], "client"),
        (["unknown", "sister"], "family"),
        ("unknown", "anyone"),
        *[(empty, "alone") for empty in (None, "", [], np.nan)],
    ],
)
def test_situation_selects_most_critical_contact(locator, contact, expected):
    assert locator.situation(FRIDAY, contact=contact)["social"] == expected


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-03-16 07:00",
        "2024/03/16 07:00",
        "16/03/2024 07:00",
        "3/16/2024 7:00 AM",
        "16 March 2024 07:00",
        "2024-03-15T22:00:00Z",
        datetime(2024, 3, 15, 22, tzinfo=UTC),
        datetime(2024, 3, 15, 22, tzinfo=UTC).timestamp(),
        np.datetime64("2024-03-16T07:00"),
    ],
)
def test_situation_parses_timestamp_formats(locator, timestamp):
    assert locator.situation(timestamp)["time"] == "weekend morning"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["03/04/2024 10:00"], "day and month is ambiguous"),
        (["10:00"], "expected a date"),
        (["2024-03-08"], "and a time"),
        (["2024-13-45 10:00"], "cannot parse timestamp"),
        ([pd.NaT], "cannot parse timestamp"),
        ([1.7e12], "cannot parse timestamp"),
        ([1.7e9], "timezone"),
        (["2024-03-08T10:00Z"], "timezone"),
        ([FRIDAY, (91, 0)], "latitude"),
        ([FRIDAY, "home"], "position must be"),
    ],
)
def test_situation_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Locator().situation(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"places": PLACES.replace("shop", "shoop")}, "row 2.*did you mean shop"),
        ({"places": PLACES.replace(60, 95)}, "row 2: latitude"),
        ({"places": PLACES.rename(columns={"Radius (m)": "radius km"})}, "must be named 'radius'"),
        ({"contacts": CONTACTS.replace("Sister", "acme")}, "both 'client' and 'family'"),
        ({"timezone": "Paris"}, "unknown timezone"),
    ],
)
def test_locator_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        Locator(**options)


def test_locator_accepts_custom_ontology():
    trees = {"location": {"site": []}, "time": {"day": ["am", "pm"]}, "social": {"all": ["solo"]}}
    locator = Locator(
        ontology=Ontology(trees), clock=lambda time: "ap"[time.hour > 11] + "m", alone="solo"
    )
    assert locator.situation(FRIDAY) == {"location": "site", "time": "am", "social": "solo"}
