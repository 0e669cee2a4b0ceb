"""Recording in a table's definition which `where` chose its rows, so that a change of it leads to a re-read."""

import json
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.stream.messages import SourceTable

_START = '{"where":'


class FilterMark(NamedTuple):
    section: str
    """The section of the config that had the condition. It shows that a renamed table has lost its filter."""
    digest: str
    """Definitions are stored in clear, and a condition may hold row values. Empty if the rows fit no condition."""


def marked(table: SourceTable, mark: FilterMark | None) -> SourceTable:
    if mark is None:
        return table
    document = {"where": mark.digest, "section": mark.section, "definition": table.definition}
    return replace(table, definition=json.dumps(document, separators=(",", ":")))


def mark_of(table: SourceTable) -> FilterMark | None:
    if not table.definition.startswith(_START):
        return None
    document = json.loads(table.definition)
    return FilterMark(document["section"], document["where"])


def unmarked(table: SourceTable) -> SourceTable:
    """Return the table as its connector described it."""
    own = unmarked_definition(table.definition)
    return table if own is table.definition else replace(table, definition=own)


def unmarked_definition(definition: str) -> str:
    return json.loads(definition)["definition"] if definition.startswith(_START) else definition
