"""Erasing rows, or the values of withheld columns, from all that the warehouse stores. Start at `rows.py`.

It commits to a table and its history, replaces their old files, edits their logs, and clears what holds copies.
"""
