"""The registry of the functions in `persistence/migrations`, which upgrade stored agents.

Saved files, pickles and `get_state` results all pass through it. A migration is registered for a
class, applies to its subclasses too, and runs after those of its base classes.
"""

import copy
from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3

type Migration = Callable[..., None]


class MigrationRegistry:
    """Functions that upgrade a dictionary in place from any earlier format to the current one."""

    def __init__(self) -> None:
        self._migrations: dict[type, list[Migration]] = {}

    def register(self, agent_class: type) -> Callable[[Migration], Migration]:
        """Return a decorator that adds a migration for `agent_class`."""

        def add_migration(migration: Migration) -> Migration:
            self._migrations.setdefault(agent_class, []).append(migration)
            return migration

        return add_migration

    def apply(self, agent_class: type, stored: dict[str, Any], *arguments: Any) -> None:
        for base in reversed(agent_class.__mro__):
            for migration in self._migrations.get(base, ()):
                migration(stored, *arguments)


# Each receives the settings by name. Those of a pickle come with the agent's other attributes.
settings_migrations = MigrationRegistry()
# Each receives the state, the agent with its migrated settings, and the problem.
state_migrations = MigrationRegistry()


def is_outdated(stored: dict[str, Any]) -> bool:
    """Return whether `stored` has an earlier format. Formats 1 and 2 have no "version" key."""
    version = stored.get("version", 2)
    if version > FORMAT_VERSION:
        raise ValueError(f"the state has format version {version}; upgrade Gorthaur Gym")
    return version < FORMAT_VERSION


def migrate_state(stored: dict[str, Any], agent: Any, problem: Any) -> dict[str, Any]:
    """Return `stored`, or an upgraded copy if it has an earlier format."""
    if is_outdated(stored):
        stored = copy.deepcopy(stored)
        state_migrations.apply(type(agent), stored, agent, problem)
    return stored
