"""Loopback servers for the object stores other than S3."""
