"""CSV, Parquet and Excel files as DataFrames of text."""
