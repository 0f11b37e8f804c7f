"""Off-policy evaluation of agents on logged bandit feedback."""
