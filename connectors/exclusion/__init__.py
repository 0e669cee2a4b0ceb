"""`exclude_columns`, for any kind of source."""
