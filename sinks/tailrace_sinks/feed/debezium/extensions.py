"""The types of Postgres's extensions hstore and pgvector, which a table stores as the server prints them."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import content_of
from tailrace_sinks.feed.debezium.encoded import Encoded, Schema, joined, require, schema_of

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PAIR = rf"(?s)({_QUOTED})=>(?:({_QUOTED})|NULL)(?:(,) )?"
_NUMBER = r"-?\d+(\.\d+)?(e[+-]\d+)?"


def hstores(column: pa.Array) -> Encoded:
    """Write pairs such as `"a"=>"1", "b"=>NULL` as the text of a JSON object. Both escape quotes in the same way."""
    require(pc.match_substring_regex(column, f"^({_PAIR})*$"))
    # No text in Postgres has a NUL, so one can mark the end of each value. A NULL leaves nothing before its mark.
    marked = pc.replace_substring_regex(column, _PAIR, "\\1:\\2\0\\3")
    members = pc.replace_substring(pc.replace_substring(marked, ":\0", ":null"), "\0", "")
    content = content_of(members).to_pybytes()
    for code in (code for code in range(0x20) if code in content):
        members = pc.replace_substring(members, chr(code), json.dumps(chr(code))[1:-1])
    return Encoded(schema_of("string", "io.debezium.data.Json"), joined("{", members, "}"))


def vectors(column: pa.Array, kind: str) -> Encoded:
    """Convert vectors such as `[1,2.5]` to arrays whose items have this type of Connect's."""
    require(pc.match_substring_regex(column, rf"^\[{_NUMBER}(,{_NUMBER})*\]$"))
    items = pc.split_pattern(pc.ascii_trim(column, "[]"), ",")
    return Encoded(vector_schema(kind), items.cast(pa.list_(pa.type_for_alias(kind))))


def vector_schema(kind: str) -> Schema:
    return {**schema_of("array", f"io.debezium.data.{kind.title()}Vector"), "items": schema_of(kind, optional=False)}
