"""What the generator does to Postgres."""
