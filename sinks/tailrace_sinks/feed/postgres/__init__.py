"""The Postgres sink, which keeps a copy of each table in another database. Start at `copier`.

It reads the warehouse's tables, and writes only to the tables that it has made at the target.
"""
