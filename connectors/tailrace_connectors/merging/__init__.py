"""A wrapper around a connector that follows many databases, which makes one table of those that have the same name.

It reaches the source only through that connector. docs/internals/merging.md has the design.
"""
