"""A table's name in the stream, and its name on the server.

`home` is the database in the source's url. It is empty if the source follows many databases, and its tables are then
called DATABASE.TABLE.
"""

from tailrace.config.qualified_names import qualified, split_name


def server_name(home: str, name: str) -> tuple[str, str]:
    """Return the database and the table."""
    return (home, name) if home else split_name(name) or ("", name)


def stream_name(home: str, table: tuple[str, str]) -> str:
    return table[1] if home else qualified(*table)
