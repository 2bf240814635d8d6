"""Prepared data, a batch of candidates and their runs: all that a metric reads."""
