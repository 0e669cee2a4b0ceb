"""The name DATABASE.TABLE, which a table has in a source that follows many databases or schemas."""

from urllib.parse import unquote


def qualified(database: str, table: str) -> str:
    """The first dot always ends the database's name, because any dot within that is percent-encoded."""
    return f"{database.replace('%', '%25').replace('.', '%2E')}.{table}"


def split_name(name: str) -> tuple[str, str] | None:
    """Return the database and the table, or None for a name that `qualified` did not make."""
    database, dot, table = name.partition(".")
    return (unquote(database), table) if dot else None
