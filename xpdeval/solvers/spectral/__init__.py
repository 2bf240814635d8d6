"""Solving on periodic grids: Fourier modes in space, exponential integrators in time."""
