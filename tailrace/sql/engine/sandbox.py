"""What the query of a user other than the owner may call. DuckDB itself is also denied all files and hosts."""

import re
from typing import Any

from tailrace.errors import AccessDenied

_TABLE_FUNCTIONS = frozenset(
    {"generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest"}
    | {"table_changes", "table_history"}
)
"""The others read files or settings, or run SQL that is given as a string."""
_BARRED_FUNCTIONS = frozenset({"current_setting", "getenv", "getvariable", "json_serialize_plan", "write_log"})
_BUILT_IN_VIEW = re.compile(r"(?i)((.*\.)?(main|pg_catalog|system|temp)\.)?(duckdb|pg|pragma|sqlite)_\w+")


def require_harmless(tree: dict[str, Any], text: str) -> None:
    waiting: list[Any] = [tree]
    while waiting:
        match node := waiting.pop():
            case list():
                waiting += node
            case {"type": "TABLE_FUNCTION", "function": call} if _name_of(call) not in _TABLE_FUNCTIONS:
                raise _denied(_name_of(call))
            case {"function_name": _} if _name_of(node) in _BARRED_FUNCTIONS:
                raise _denied(_name_of(node))
            case {"type": "BASE_TABLE", "qualified_name": {"path": path}} if _is_outside(".".join(path), text):
                raise _denied(".".join(path))
            case dict():
                waiting += node.values()


def _is_outside(name: str, text: str) -> bool:
    """A name in single quotes is not looked up in the warehouse: DuckDB takes it for a file or a view of its own."""
    is_file = re.search(rf"(?i)\b(FROM|JOIN)\s*'{re.escape(name)}'", text)
    return bool(is_file or _BUILT_IN_VIEW.fullmatch(name))


def _name_of(call: dict[str, Any]) -> str:
    return str(call.get("function_name", "this function")).lower()


def _denied(name: str) -> AccessDenied:
    return AccessDenied(
        f"Only the owner has permission to use {name}.",
        "Other users' queries reach only tables. To load a file, import it from a volume.",
    )
