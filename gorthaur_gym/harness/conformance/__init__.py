"""Checks that an agent follows the protocol."""
