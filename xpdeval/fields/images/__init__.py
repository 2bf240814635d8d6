"""Image files, electron micrographs among them, as fields."""
