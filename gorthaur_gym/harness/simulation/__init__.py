"""One run of an agent in an environment, and its metrics."""
