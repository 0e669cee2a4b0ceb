"""What the generator does to MySQL."""
