"""Many tenants whose tables are merged: a source to test with, and a seeded generator of their changes."""
