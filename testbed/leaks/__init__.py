"""Looking for values that must not be stored anywhere."""
