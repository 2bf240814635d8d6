"""Physical consistency (Q2): checks from the equation, from runs of it, and from the data."""
