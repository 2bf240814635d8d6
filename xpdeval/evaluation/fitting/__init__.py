"""Fitting the constants of models to measurements, and choosing between the models."""
