"""From an equation and a labelled start to a labelled solution."""
