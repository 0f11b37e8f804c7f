"""Construction of drifts from the specifications of the command line and of TOML files."""

import pkgutil
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from gorthaur_gym.core.specs import check_settings, parse_settings
from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.envs.drifts.arms import ArmLife, ArmTurnover
from gorthaur_gym.envs.drifts.base import Drift
from gorthaur_gym.envs.drifts.documents import DocumentLife
from gorthaur_gym.envs.drifts.noise import RewardNoise
from gorthaur_gym.envs.drifts.population import PopulationShift
from gorthaur_gym.envs.drifts.rewards import RewardCycle, RewardShift
from gorthaur_gym.envs.drifts.sensors import SensorLoss

DriftSpec = Drift | str | Mapping[str, Any]

DRIFT_CLASSES: dict[str, type[Drift]] = {
    "reward-shift": RewardShift,
    "reward-cycle": RewardCycle,
    "population-shift": PopulationShift,
    "sensor-loss": SensorLoss,
    "arm-life": ArmLife,
    "arm-turnover": ArmTurnover,
    "document-life": DocumentLife,
    "reward-noise": RewardNoise,
}
_SPEC_PATTERN = re.compile(r"(?P<name>[^=]+?)(:(?P<settings>[^:=]*=.*))?", re.DOTALL)


def make_drift(spec: DriftSpec) -> Drift:
    """Build a drift from its specification.

    Args:
        spec: `kind:key=value,...`, a mapping with the key `kind`, or a `Drift`. `kind` is a
            built-in name such as `reward-shift`, or `module:Class` for a custom drift.

    Returns:
        A new drift, or `spec` itself if it is one.

    Raises:
        ValueError: If the kind or a setting is unknown or invalid.
        TypeError: If `spec` has another type.

    >>> make_drift("sensor-loss:at=0.2,until=0.6")
    SensorLoss(at=0.2, until=0.6, features=None)
    >>> make_drift({"kind": "reward-noise", "chance": 0.3})
    RewardNoise(at=0.0, until=None, chance=0.3)
    """
    if isinstance(spec, Drift):
        return spec
    if isinstance(spec, str):
        match = _SPEC_PATTERN.fullmatch(spec)
        if match is None:
            raise ValueError(f"cannot parse drift {spec!r}: expected kind:key=value,key=value")
        name, settings = match["name"], _parse_drift_settings(match["settings"] or "")
    elif isinstance(spec, Mapping):
        settings = dict(spec)
        name = settings.pop("kind", None)
        if not isinstance(name, str):
            raise ValueError(f"drift {spec!r} requires the key 'kind': {', '.join(DRIFT_CLASSES)}")
    else:
        raise TypeError(f"a drift must be an instance of Drift, a name or a mapping, not {spec!r}")
    drift_class = _resolve_class(name.strip())
    check_settings(name, drift_class, settings)
    return drift_class(**settings)


def make_drifts(drifts: DriftSpec | Iterable[DriftSpec] | None) -> tuple[Drift, ...]:
    if drifts is None:
        return ()
    if isinstance(drifts, str | Mapping) or not isinstance(drifts, Iterable):
        return (make_drift(drifts),)
    return tuple(map(make_drift, drifts))


def _parse_drift_settings(text: str) -> dict[str, Any]:
    """Parse settings in which `age=old` is a list item, not a setting of the previous item."""
    settings = parse_settings(text)
    for key, value in settings.items():
        if isinstance(value, list):
            parts = (item.split(",") if isinstance(item, str) else [item] for item in value)
            settings[key] = list(chain.from_iterable(parts))
    return settings


def _resolve_class(name: str) -> type[Drift]:
    prefix, colon, suffix = name.partition(":")
    if not colon:
        check_choice("drift", name.lower(), DRIFT_CLASSES)
        return DRIFT_CLASSES[name.lower()]
    if prefix.lower() in DRIFT_CLASSES:
        raise ValueError(f"cannot parse setting {suffix!r}: expected key=value")
    try:
        drift_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load drift {name!r}: {error}") from error
    if not (isinstance(drift_class, type) and issubclass(drift_class, Drift)):
        raise ValueError(f"{name} is not a subclass of Drift")
    return drift_class
