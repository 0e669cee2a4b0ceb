"""A SQL condition on one row, which DuckDB evaluates on whole columns.

The same row must always get the same answer, or the log and the snapshots would disagree. So only listed kinds of
expression and listed functions are allowed, and every name must be a column of the table.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_EXPRESSIONS = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION"),
    *("OPERATOR", "TYPE"),
    "LAMBDA",  # As which JSON's `->` is parsed. No listed function takes a real one.
}
_FUNCTIONS = re.compile(
    r"""\W+ | nullif | if | greatest | least
    | abs | sign | round | trunc | floor | ceil(ing)? | mod | pow(er)? | sqrt | exp | ln | log(2|10)? | xor | bit_count
    | is(nan|inf|finite)
    | lower | upper | [lu]case | (char_|character_|octet_|array_)?length | len | [lr]?trim | [lr]pad | left | right
    | substr(ing)? | concat(_ws)? | replace | translate | reverse | position | strpos | instr | contains
    | (starts|ends)_with | prefix | suffix | split_part | string_split | strip_accents | ascii | chr | (un)?hex
    | encode | decode | md5 | sha(1|256) | (not_)?i?like_escape | regexp_(matches|full_match|extract|replace)
    | date_?(part|trunc|diff) | year | quarter | month | week | day(ofweek|ofmonth|ofyear)? | hour | minute | second
    | epoch(_ms)? | make_(date|timestamp) | str[fp]time | timezone
    | to_(years|months|weeks|days|hours|minutes|seconds|milliseconds|microseconds|timestamp)
    | json_(extract(_string)?|value|valid|exists|type|contains|keys|array_length)
    | (list|array)_(value|extract|contains|has|has_any|has_all|position) | row
    """,
    re.VERBOSE,
)
_ONLY_THE_ROW = "A condition can use only the row's own columns, and no other table, setting, clock or random number."


class ConditionFault(Exception):
    """The condition cannot be applied. The text says why, and holds no value of a row."""


class RowCondition:
    def __init__(self, text: str) -> None:
        self.digest = hashlib.sha256(text.strip().encode()).hexdigest()[:32]
        self._text = text
        self._sql = f"({text}\n)"
        self._faults: dict[tuple[pa.Field, ...], str | None] = {}

    def columns_in(self, schema: pa.Schema) -> list[str]:
        """Return the columns that it reads. Raise ConditionFault unless it can be applied to rows of this schema."""
        own = {name.casefold(): name for name in schema.names}
        if missing := [name for name in self._names if name.casefold() not in own]:
            raise ConditionFault(f"It names {missing[0]}, but the table has no such column.")
        columns = list(dict.fromkeys(own[name.casefold()] for name in self._names)) or schema.names[:1]
        fields = tuple(map(schema.field, columns))
        if fields not in self._faults:
            self._faults[fields] = self._type_fault(pa.schema(fields))
        if fault := self._faults[fields]:
            raise ConditionFault(fault)
        return columns

    def may_be_meant_for(self, schema: pa.Schema) -> bool:
        """Whether a table has any of the columns that it names, or that cannot be told."""
        try:
            named = {name.casefold() for name in self._names}
        except ConditionFault:
            return True
        return not named or not named.isdisjoint(map(str.casefold, schema.names))

    def matches(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        """`rows` need only have the columns that it reads."""
        import duckdb

        if not len(rows):
            return np.zeros(0, np.bool_)
        try:
            with _engine().cursor() as cursor:
                answers = cursor.from_arrow(pa.table(rows)).project(f"coalesce({self._sql}::BOOLEAN, false)")
                return np.array(answers.to_arrow_table().column(0), np.bool_)
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            kind = type(error).__name__  # Its message would quote a value.
        raise ConditionFault(f"It fails on a value of {' or '.join(rows.schema.names)} ({kind}).")

    @cached_property
    def _names(self) -> list[str]:
        query = "SELECT json_serialize_sql(?, skip_empty := true, skip_null := true)"
        with _engine().cursor() as cursor:
            ((printed,),) = cursor.execute(query, [f"SELECT {self._text}"]).fetchall()
        statements = json.loads(printed).get("statements", ())
        # Any clause that follows the expression is a syntax error within the parentheses of `_sql`.
        selected = statements[0]["node"].get("select_list", ()) if len(statements) == 1 else ()
        if len(selected) != 1:
            raise ConditionFault("It is not one valid SQL expression.")
        names = []
        for node in _expressions(selected):
            if node["class"] not in _EXPRESSIONS:
                raise ConditionFault(f"It has a {node['class'].lower()} expression. {_ONLY_THE_ROW}")
            if node["class"] == "FUNCTION" and not _FUNCTIONS.fullmatch(node["function_name"].lower()):
                raise ConditionFault(f"It calls {node['function_name']}, which is not allowed. {_ONLY_THE_ROW}")
            if node["class"] == "COLUMN_REF":
                names.append(node["column_names"][0])
            elif (receiver := node.get("catalog") or node.get("schema")) not in (None, "main"):
                names.append(receiver)  # `x.f()` means `f(x)`.
        return names

    def _type_fault(self, schema: pa.Schema) -> str | None:
        import duckdb

        try:
            with _engine().cursor() as cursor:
                (kind,) = map(str, cursor.from_arrow(schema.empty_table()).project(self._sql).types)
        except duckdb.Error as error:
            return f"{str(error).splitlines()[0].rstrip('.')}."
        # MySQL's BOOLEAN is an integer.
        return None if re.fullmatch(r"BOOLEAN|\w*INT(EGER)?|\W*NULL\W*", kind) else f"It gives {kind}, not a boolean."


def _expressions(tree: object) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            waiting += node.values()
            yield from [node] if "class" in node else ()
        elif isinstance(node, list):
            waiting += reversed(node)


@cache
def _engine() -> "DuckDBPyConnection":
    # Here, so that only a source with a filter pays for loading DuckDB.
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={"threads": 1, "temp_directory": "", **offline})
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database
