"""How well an equation fits the data where it stands, without being solved."""
