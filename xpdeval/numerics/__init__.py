"""Grids, derivatives, weak forms, time steppers and error control, on plain arrays."""
