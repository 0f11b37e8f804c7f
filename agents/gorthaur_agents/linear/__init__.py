"""Bandits with one ridge regression for each arm."""
