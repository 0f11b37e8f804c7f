"""Saved agents, their migrations, and agents that start from a trained state."""

from gorthaur_agents.persistence import migrations  # noqa: F401  # registers them
