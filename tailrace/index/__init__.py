"""Finding a table's rows by their key, for a MERGE.

It reads the table's files, and keeps what it derives in memory or under `cache_dir`.
"""
