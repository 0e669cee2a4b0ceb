"""Benchmarks of keeping every change, and of delivering changes to other systems."""
