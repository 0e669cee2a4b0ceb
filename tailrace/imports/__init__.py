"""Files from outside, as rows for a managed table."""
