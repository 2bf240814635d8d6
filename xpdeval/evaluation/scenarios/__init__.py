"""Other starts, other walls and longer horizons, and what a candidate is held against in them."""
