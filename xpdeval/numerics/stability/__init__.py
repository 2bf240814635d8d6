"""Linear stability and well-posedness."""
