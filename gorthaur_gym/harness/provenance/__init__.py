"""The code and input files that a run depends on."""
