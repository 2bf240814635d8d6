"""The noise model, and filters that use it."""
