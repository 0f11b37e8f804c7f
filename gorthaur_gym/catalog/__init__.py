"""The built-in datasets: sources, downloads, loaders and simulated counterparts."""
