"""Binlog tables: the stream of a source, reduced to net changes and committed to Delta tables."""
