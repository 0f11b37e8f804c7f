"""Saved agents, their migrations, and agents that start from a trained state."""
