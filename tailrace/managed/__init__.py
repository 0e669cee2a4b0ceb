"""Tables that users write with SQL."""
