"""`exclude_columns` and `hash_columns`, as a wrapper around any source.

It knows no particular connector, and stores only which tables are exempt.
"""
