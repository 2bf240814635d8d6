"""Derivatives of fractional order, in space and in time."""
