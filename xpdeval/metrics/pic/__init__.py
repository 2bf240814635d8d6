"""The physics-informed information criterion, with a network or without."""
