"""The database of a Postgres sink, and comparing its copies with the warehouse's tables."""
