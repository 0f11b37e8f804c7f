"""Table columns as feature vectors."""

# The only feature of a dataset without contexts.
CONSTANT_FEATURE = "constant"
NUMERIC_ENCODINGS = ("bins", "standardize")
