"""Finding rows by key. The only part of the store that needs compiled kernels."""
