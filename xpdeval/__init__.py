"""Tells whether a discovered PDE deserves to be believed.

Importing it adds the `.pdeval` accessor to xarray's DataArray and Dataset. Everything else is
loaded on first use.
"""

import lazy_loader as _lazy_loader

from xpdeval import accessor as _accessor  # noqa: F401

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
