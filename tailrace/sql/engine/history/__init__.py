"""Queries of a table's history: `table_history` and `FOR SYSTEM_TIME`.

It reads what `tailrace.warehouse.history.layout` describes, and writes nothing.
"""
