"""Statistics of a frame's Fourier spectrum."""
