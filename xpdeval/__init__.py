"""Tells whether a discovered PDE deserves to be believed."""

__version__ = "0.1.0"
