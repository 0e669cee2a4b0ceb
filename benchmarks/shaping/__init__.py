"""Benchmarks of what is chosen to be mirrored, and of many databases merged into one."""
