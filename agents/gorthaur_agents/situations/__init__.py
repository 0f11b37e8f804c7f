"""Case-based agents, which reuse the statistics of similar past situations."""
