"""Writing a table's history along with each of its commits. `tailrace.warehouse.history.layout` explains the rows.

It touches only that table's folder.
"""
