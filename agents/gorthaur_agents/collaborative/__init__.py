"""Agents that recommend from the rewards of other users."""
