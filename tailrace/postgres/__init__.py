"""What the Postgres source and the Postgres sink share of a connection: its url, its login and its deadline.

It runs no statement.
"""
