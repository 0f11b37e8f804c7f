"""The built-in ontology of locations, times and social contexts."""

from datetime import datetime

from gorthaur_gym.situations.ontology import Ontology

# The exclusive end hour of each period of the day. Later hours belong to the night.
_END_HOURS = {"night": 6, "morning": 12, "midday": 14, "afternoon": 18, "evening": 22}

_TREES = {
    "location": {
        "anywhere": ["work", "home", "transit", "leisure"],
        "work": ["office", "meeting room", "client site"],
        "transit": ["car", "train", "airport"],
        "leisure": ["restaurant", "shop", "park"],
    },
    "time": {
        "anytime": ["workday", "weekend"],
        **{day: [f"{day} {period}" for period in _END_HOURS] for day in ("workday", "weekend")},
    },
    "social": {
        "anyone": ["alone", "professional", "personal"],
        "professional": ["colleague", "manager", "client"],
        "personal": ["family", "friend"],
    },
}
_CRITICALITY = {
    "location=meeting room": 0.5,
    "location=client site": 0.75,
    "social=manager": 0.5,
    "social=client": 0.9,
}


def builtin_ontology() -> Ontology:
    """Return the trees `location`, `time` and `social`, with these concepts and criticalities.

    - anywhere: work (office, meeting room 0.5, client site 0.75), home, transit (car, train,
      airport) and leisure (restaurant, shop, park).
    - anytime: workday and weekend, each with a morning (from 6:00), midday (12:00), afternoon
      (14:00), evening (18:00) and night (22:00), as in `weekend evening`.
    - anyone: alone, professional (colleague, manager 0.5, client 0.9) and personal (family,
      friend).

    Returns:
        A new ontology.
    """
    return Ontology(_TREES, criticality=_CRITICALITY)


def get_time_concept(local_time: datetime) -> str:
    """Return the name of the built-in `time` concept for `local_time`.

    >>> get_time_concept(datetime(2024, 3, 9, 13, 30))
    'weekend midday'
    """
    period = next((name for name, end in _END_HOURS.items() if local_time.hour < end), "night")
    return f"{'weekend' if local_time.weekday() >= 5 else 'workday'} {period}"
