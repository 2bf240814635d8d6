"""A language model as the judge of whether two equations are the same."""
