"""A binlog table's history: the append-only Delta table that keeps each of its changes. Start at `layout.py`.

It touches only the binlog table's folder.
"""
