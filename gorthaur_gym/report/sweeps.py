"""Detection of parameter sweeps: agents that differ in one numeric setting."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

MIN_SWEEP_SIZE = 3


class Sweep(NamedTuple):
    name: str  # the agents' common label, or else their class name
    setting: str
    values: dict[str, float]  # by agent, in ascending order

    @property
    def label(self) -> str:
        first, *_, last = map(format_sweep_value, self.values.values())
        return f"{self.name}, {self.setting} {first} to {last}"


def find_sweeps(settings_by_agent: Mapping[str, Mapping[str, Any]]) -> list[Sweep]:
    """Return the groups of agents whose class and settings differ in only one numeric value.

    Settings are compared because labels omit defaults and can be user-defined. An agent that
    matches several sweeps is assigned to the largest.

    >>> agents = {f"ucb:c={c}": {"class": "custom:UCB", "c": c} for c in (2, 0.1, 1)}
    >>> [sweep.label for sweep in find_sweeps(agents)]
    ['ucb, c 0.1 to 2']
    """
    groups: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for agent, settings in settings_by_agent.items():
        for key, value in settings.items():
            if type(value) in (int, float):
                groups[key, json.dumps({**settings, key: None}, sort_keys=True)][agent] = value

    sweeps, assigned = [], set[str]()
    for (setting, _), values in sorted(groups.items(), key=lambda group: -len(group[1])):
        agents = sorted(values.keys() - assigned, key=lambda agent: (values[agent], agent))
        if len({values[agent] for agent in agents}) >= MIN_SWEEP_SIZE:
            names = {_remove_setting(agent, setting) for agent in agents}
            if len(names) > 1:
                names = {settings_by_agent[agents[0]]["class"].split(":")[-1]}
            sweeps.append(Sweep(names.pop(), setting, {agent: values[agent] for agent in agents}))
            assigned.update(agents)
    return sweeps


def format_sweep_value(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 upwards.

    >>> format_sweep_value(0.785398), format_sweep_value(2000)
    ('0.785', '2000')
    """
    return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"


def _remove_setting(label: str, setting: str) -> str:
    return re.sub(rf"(?<=[:,]){re.escape(setting)}=[^,]*,?", "", label).rstrip(":,")
