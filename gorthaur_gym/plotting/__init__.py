"""The Matplotlib style that reports and agents share."""
