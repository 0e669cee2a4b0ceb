"""Random schemas, DDL and writes, each run fixed by a seed and proved against the real pipeline."""
