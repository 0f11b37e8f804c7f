"""A hierarchical model of returning users, with a population prior for new ones."""
