"""What a user may know of the warehouse's tables and views: their columns and keys, and `information_schema`."""
