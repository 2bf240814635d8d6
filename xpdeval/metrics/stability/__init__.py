"""How a solution responds to refinement, to perturbation and to time."""
