"""The table store and its public API."""
