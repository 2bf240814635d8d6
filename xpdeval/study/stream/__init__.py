"""The one pass over the data that solves every candidate and gathers every sum."""
