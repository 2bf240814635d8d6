"""Image files, electron micrographs among them, as fields."""

from xpdeval.fields.images.stack import open_images

__all__ = ["open_images"]
