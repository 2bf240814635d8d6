"""From a result table to a verdict and a ranking."""
