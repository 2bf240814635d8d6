"""Comparing discovery methods over problems, noise and seeds."""
