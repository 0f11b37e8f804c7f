"""Seeded generators of synthetic datasets that resemble the real ones."""
