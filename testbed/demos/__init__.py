"""What `make demo` and `make demo-live` run."""
