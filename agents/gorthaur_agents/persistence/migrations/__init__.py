"""The upgrades of stored agents to the current format. Importing a module registers its own."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    import_module(_module.name)
