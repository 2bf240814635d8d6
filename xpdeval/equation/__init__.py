"""Equations: grammar, dialects, canonical form and symbolic calculus."""
