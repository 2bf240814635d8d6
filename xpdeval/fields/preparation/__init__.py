"""Steps that make observations comparable with a solution.

Each returns a new field with the same labels, stays lazy on chunked data, and adds a line to the
attribute `history`.
"""

from xpdeval.fields.preparation.drift import register
from xpdeval.fields.preparation.grids import mask, regrid
from xpdeval.fields.preparation.values import denoise, level, normalize

__all__ = ["denoise", "level", "mask", "normalize", "register", "regrid"]
