"""How fast other programs read the tables."""
