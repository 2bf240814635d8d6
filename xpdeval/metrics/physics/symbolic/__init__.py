"""Proofs and counterexamples about an equation, by algebra. Nothing here is a metric."""
