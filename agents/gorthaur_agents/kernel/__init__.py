"""Bandits with one kernel regression for each arm."""
