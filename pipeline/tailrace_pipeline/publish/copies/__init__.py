"""The work for a Postgres sink, which keeps copies of tables and has no events. Start at `worker`."""
