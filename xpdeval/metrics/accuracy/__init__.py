"""How far a solution is from the data."""
