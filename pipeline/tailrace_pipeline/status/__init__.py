"""The state of sources, tables and sinks, as `status`, the metrics and the console show it.

It reads the catalog, and the logs of tables that the catalog cannot speak for. It changes nothing.
"""
