"""What keeps tables quick and small over time: when it is due, and what it must leave alone."""
