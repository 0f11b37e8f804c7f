"""Portfolios that play a learned combination of their members' scores."""
