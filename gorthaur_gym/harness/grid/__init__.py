"""Benchmark specifications as keyed tasks."""
