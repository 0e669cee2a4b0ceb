"""The metadata that is the same for every user: what the server and its SQL can do, and its types."""

from importlib.metadata import version
from typing import Any

import pyarrow as pa

from tailrace_pipeline.console.jobs.scripts import MAX_SCRIPT

_VALUE_KINDS = {
    "string_value": pa.string(),
    "bool_value": pa.bool_(),
    "bigint_value": pa.int64(),
    "int32_bitmask": pa.int32(),
    "string_list": pa.list_(pa.string()),
    "int32_to_int32_list_map": pa.map_(pa.int32(), pa.list_(pa.int32())),
}
_VALUE = pa.dense_union([pa.field(name, kind) for name, kind in _VALUE_KINDS.items()])
SQL_INFO = pa.schema([pa.field("info_name", pa.uint32(), nullable=False), pa.field("value", _VALUE, nullable=False)])

# The numbers are those of SqlInfo in FlightSql.proto. The JDBC driver fails on any that it asks for and does not get.
_FLAGS = {
    3: False,  # The server is read-only.
    4: True,  # It takes SQL.
    5: False,  # It takes Substrait.
    9: True,  # Queries can be cancelled.
    10: True,  # Bulk ingest
    11: False,  # Bulk ingest within a transaction
    500: False,  # CREATE and DROP of catalogs
    501: True,  # CREATE and DROP of schemas
    502: True,  # CREATE and DROP of tables
    506: True,  # Every table that is listed can be read.
    515: True,  # Column aliases
    516: True,  # NULL plus a value is NULL.
    518: True,  # Table aliases
    519: False,  # An alias must differ from its table's name.
    520: True,  # Expressions in ORDER BY
    521: True,  # ORDER BY a column that is not selected
    523: True,  # LIKE … ESCAPE
    524: False,  # NOT NULL
    527: False,  # The integrity enhancement facility
    532: True,  # A catalog would come first in a name.
    536: False,  # SELECT FOR UPDATE
    537: False,  # Stored procedures
    539: True,  # Correlated subqueries
    556: False,  # The largest row includes its blobs.
    563: False,  # Transactions
    565: False,  # DDL commits a transaction.
    566: False,  # DDL is ignored in a transaction.
    572: True,  # Batch updates
    573: False,  # Savepoints
    574: False,  # Named parameters of procedures
    575: False,  # Updates of a large object go to a copy.
    576: False,  # Stored functions
}
_CODES = {
    8: 0,  # Transactions: none
    101: 0,  # Their timeout
    503: 1,  # Names: letter case does not matter.
    505: 1,  # The same goes for quoted names.
    507: 3,  # NULL sorts last.
    522: 0b11,  # GROUP BY: also columns that are not selected
    525: 0b11,  # ODBC's grammar: minimum and core
    526: 0b1,  # SQL-92: entry level
    528: 0b110,  # Outer joins: limited and full
    533: 0b100,  # Schemas: in GRANT
    534: 0,  # Catalogs: nowhere
    535: 0,  # Positioned updates: none
    538: 0b1111,  # Subqueries: in comparisons, EXISTS, IN, ANY and ALL
    540: 0b11,  # UNION and UNION ALL
    564: 0b1,  # Isolation levels: none
    567: 0b10,  # Result sets: forward only
    568: 0,  # Their concurrency, by their type: only a forward one exists, and is read-only.
    569: 0b10,
    570: 0,
    571: 0,
}
_LIMITS = {**dict.fromkeys([*range(541, 556), *range(558, 562)], 0), 557: MAX_SCRIPT, 562: 0}
"""0 means none or unknown. 557 is the length of a statement, and 562 the default isolation level."""
_WORDS = {
    508: "ILIKE LIMIT OFFSET OPTIMIZE PIVOT QUALIFY RESTORE SHOW SUMMARIZE UNDROP UNPIVOT USE VACUUM",  # Keywords
    509: "ABS ACOS ASIN ATAN ATAN2 CEILING COS COT DEGREES EXP FLOOR LOG10 MOD PI POWER RADIANS ROUND SIGN SIN SQRT",
    510: "ASCII CONCAT LCASE LEFT LENGTH LTRIM REPEAT REPLACE RIGHT RTRIM SUBSTRING UCASE",
    511: "IFNULL",
    512: "DAYNAME DAYOFMONTH DAYOFYEAR HOUR MINUTE MONTH MONTHNAME NOW QUARTER SECOND WEEK YEAR",
}

_INT = pa.int32()
_TEXT = pa.string()
_FLAG = pa.bool_()
_REQUIRED = ("type_name", "data_type", "nullable", "case_sensitive", "searchable", "fixed_prec_scale", "sql_data_type")
_TYPE_COLUMNS = {
    "type_name": _TEXT,
    "data_type": _INT,
    "column_size": _INT,
    "literal_prefix": _TEXT,
    "literal_suffix": _TEXT,
    "create_params": pa.list_(pa.field("item", _TEXT, nullable=False)),
    "nullable": _INT,
    "case_sensitive": _FLAG,
    "searchable": _INT,
    "unsigned_attribute": _FLAG,
    "fixed_prec_scale": _FLAG,
    "auto_increment": _FLAG,
    "local_type_name": _TEXT,
    "minimum_scale": _INT,
    "maximum_scale": _INT,
    "sql_data_type": _INT,
    "datetime_subcode": _INT,
    "num_prec_radix": _INT,
    "interval_precision": _INT,
}
TYPE_INFO = pa.schema([pa.field(name, kind, name not in _REQUIRED) for name, kind in _TYPE_COLUMNS.items()])
_NUMBER = {"num_prec_radix": 10, "unsigned_attribute": False, "auto_increment": False}
_SCALED = {"create_params": ["precision", "scale"], "minimum_scale": 0, "maximum_scale": 38}
_QUOTED = {"literal_prefix": "'", "literal_suffix": "'"}
_TYPES: list[tuple[str, int, int | None, dict[str, Any]]] = [
    ("BOOLEAN", -7, 1, {}),
    ("TINYINT", -6, 3, _NUMBER),
    ("BIGINT", -5, 19, _NUMBER),
    ("BINARY", -3, None, {}),
    ("DECIMAL", 3, 38, _NUMBER | _SCALED),
    ("INT", 4, 10, _NUMBER),
    ("SMALLINT", 5, 5, _NUMBER),
    ("FLOAT", 7, 7, _NUMBER),
    ("DOUBLE", 8, 15, _NUMBER),
    ("STRING", 12, None, _QUOTED | {"case_sensitive": True, "searchable": 3}),
    ("DATE", 91, 10, _QUOTED | {"sql_data_type": 9, "datetime_subcode": 1}),
    ("TIMESTAMP", 93, 26, _QUOTED | {"sql_data_type": 9, "datetime_subcode": 3}),
    ("TIMESTAMPTZ", 93, 32, _QUOTED | {"sql_data_type": 9, "datetime_subcode": 5}),
]
"""The name, ODBC's number and the size of each type that a column can have, in the order of those numbers."""


def sql_info(wanted: list[int], timeout_seconds: float) -> pa.Table:
    """Return these facts, or all if none is wanted."""
    texts = {0: "Tailrace", 1: version("tailrace"), 2: pa.__version__, 504: '"', 513: "\\", 514: "$"}
    terms = {529: "database", 530: "procedure", 531: "catalog"}
    timeout = {100: min(round(timeout_seconds * 1000), 2**31 - 1)}
    words = {number: text.split() for number, text in _WORDS.items()}
    groups: list[dict[int, Any]] = [texts | terms, _FLAGS, _LIMITS, _CODES | timeout, words, {517: []}]
    places = sorted(
        (number, code, offset)
        for code, group in enumerate(groups)
        for offset, number in enumerate(group)
        if number in wanted or not wanted
    )
    numbers, codes, offsets = ([place[part] for place in places] for part in range(3))
    children = [pa.array(group.values(), kind) for group, kind in zip(groups, _VALUE_KINDS.values(), strict=True)]
    values = pa.UnionArray.from_dense(pa.array(codes, pa.int8()), pa.array(offsets, _INT), children, [*_VALUE_KINDS])
    return pa.table([numbers, values], schema=SQL_INFO)


def type_info(wanted: int | None) -> pa.Table:
    usual = {"nullable": 1, "case_sensitive": False, "searchable": 2, "fixed_prec_scale": False}
    rows = [
        {"type_name": name, "data_type": number, "sql_data_type": number, "column_size": size, **usual, **own}
        for name, number, size, own in _TYPES
        if wanted in (None, number)
    ]
    return pa.Table.from_pylist(rows, TYPE_INFO)
