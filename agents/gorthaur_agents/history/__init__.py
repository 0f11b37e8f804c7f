"""Agents that learn from a history of events."""
