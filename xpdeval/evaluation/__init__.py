"""Candidates and metrics to the result table; scenarios; verdicts."""
