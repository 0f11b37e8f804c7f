"""Maximum accuracy subject to a minimum diversity."""
