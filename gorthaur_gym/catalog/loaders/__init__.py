"""One loader for each published dataset."""
