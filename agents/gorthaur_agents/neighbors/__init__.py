"""A bandit that predicts from the nearest past rounds."""
