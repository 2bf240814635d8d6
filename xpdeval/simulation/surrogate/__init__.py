"""A learned reference for users who have neither a true equation nor spare experiments."""

from xpdeval.simulation.surrogate.model import Surrogate

__all__ = ["Surrogate"]
