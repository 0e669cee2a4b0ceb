"""Postgres, through logical replication."""
