"""Sources: a database in, an ordered stream of changes out."""
