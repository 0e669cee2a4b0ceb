"""Benchmarks of what grows: object storage that is far away, thousands of tables, and very many rows."""
