"""Densities whose diffusion vanishes with them, on periodic grids."""
