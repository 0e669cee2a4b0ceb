"""OPTIMIZE, REORG, VACUUM, RESTORE, the clean-up of the log, and the replacing of old files, for one table.

It commits to the table and deletes its files. `tailrace.upkeep` decides when.
"""
