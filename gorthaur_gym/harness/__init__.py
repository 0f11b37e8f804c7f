"""Running agents in environments, and storing and comparing the results."""
