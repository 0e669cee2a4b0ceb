"""Facts about the server as a whole: its identity, log offsets, settings and open transactions.

It also picks one of the url's hosts, and makes and drops the replication slot.
"""
