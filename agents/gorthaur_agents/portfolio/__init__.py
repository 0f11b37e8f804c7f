"""Agents that delegate each round to one of their members."""
