"""Metrics read off the equations alone: their terms, coefficients and size."""
