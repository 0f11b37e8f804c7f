"""The `Dataset` type, and the importers of ratings and labelled tables."""
