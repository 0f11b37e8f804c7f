"""The agent protocol, validation, metrics and the registry."""
