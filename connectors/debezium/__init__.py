"""Debezium's JSON topics as a source."""
