"""What a condition may say, and what it gives."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from tailrace_connectors.filtering.condition import ConditionFault, RowCondition

ROWS = pa.record_batch(
    {
        "Id": [1, 2, None],
        "a b": ["eu", "EU", None],
        "doc": ['{"k": "x"}', "{}", None],
        "tags": [["x"], [], None],
        "at": [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (0, 1, 2)],
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id = 1 -- why", [1, 0, 0]),
        ("NOT id = 1", [0, 1, 0]),
        ("id IS NULL OR id % 2 = 0", [0, 1, 1]),
        ("id - 1", [0, 1, 0]),
        ("id NOT IN (1, NULL)", [0, 0, 0]),
        ("\"a b\" = 'eu'", [1, 0, 0]),
        ("lower(\"a b\") LIKE 'e_' AND \"a b\" COLLATE nocase = 'eu'", [1, 1, 0]),
        ("doc->>'k' = 'x'", [1, 0, 0]),
        ("doc->'k'->>'$' = 'x'", [1, 0, 0]),
        ("doc.upper() LIKE '%X%'", [1, 0, 0]),
        ("list_contains(tags, 'x') OR tags[1] IN ['y']", [1, 0, 0]),
        ('"at" >= TIMESTAMPTZ \'2024-01-01\' + INTERVAL 1 HOUR AND extract(hour FROM "at") < 2', [0, 1, 0]),
        ("true", [1, 1, 1]),
        ("NULL", [0, 0, 0]),
    ],
)
def test_the_rows_that_match(text, expected):
    condition = RowCondition(text)
    assert condition.matches(ROWS.select(condition.columns_in(ROWS.schema))).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not one valid"),
        ("id =", "not one valid"),
        ("true; SELECT 1", "not one valid"),
        ("true) OR (true", "not one valid"),
        ("true, false", "not one valid"),
        ("true FROM range(3)", "Parser Error"),
        ("id IN (SELECT 1)", "subquery"),
        ("row_number() OVER () = 1", "window"),
        ("COLUMNS(*) IS NULL", "star"),
        ("id = $1", "parameter"),
        ("random() < 1", "calls random"),
        ('"at" < now()', "calls now"),
        ('age("at") IS NULL', "calls age"),
        ('"at" < current_date', "names current_date"),
        ("current_date.year() > id", "names current_date"),
        ("list_transform(tags, it -> it) IS NULL", "calls list_transform"),
        ("getenv('HOME') = doc", "calls getenv"),
        ("read_text('tailrace.toml') = doc", "calls read_text"),
        ("EXISTS (FROM 'tailrace.toml')", "subquery"),
        ("true UNION SELECT true", "not one valid"),
        ("doc::INET IS NULL", "INET"),
        ("current_setting('threads') = 1", "calls current_setting"),
        ("max(id) = 1", "calls max"),
        ('doc = "eu"', "names eu"),
        ("doc", "gives VARCHAR"),
        ("lower(id) = 'x'", "No function matches"),
    ],
)
def test_what_is_refused(text, cause):
    with pytest.raises(ConditionFault, match=cause):
        RowCondition(text).columns_in(ROWS.schema)


def test_an_error_on_a_value_does_not_quote_it():
    with pytest.raises(ConditionFault, match="fails on a value of doc") as caught:
        RowCondition("doc::INT = 1").matches(ROWS.select(["doc"]))
    assert '"k"' not in str(caught.value)
    assert caught.value.__context__ is None
