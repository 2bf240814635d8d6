"""Initial-value problems, and the engines that solve them. No xarray."""
