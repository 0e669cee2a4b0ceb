"""Loopback relays that make a server look distant or busy, and count what passes."""
