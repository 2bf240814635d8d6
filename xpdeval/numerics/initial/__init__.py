"""Initial conditions: estimated from data, made compatible with the walls, or perturbed."""
