"""The noise model, its estimation from data, and filters that use it."""
