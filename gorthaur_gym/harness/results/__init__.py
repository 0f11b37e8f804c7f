"""The stored results format and its directory."""
