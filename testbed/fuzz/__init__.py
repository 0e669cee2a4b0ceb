"""Damaged input for every parser that Tailrace has of its own."""
