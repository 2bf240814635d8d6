"""The metrics, a module per family."""
