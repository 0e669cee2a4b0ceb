"""The API's parameters, and its results as Arrow."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.pipeline.console.rig import PASSWORD

ARROW = "application/vnd.apache.arrow.stream"


@pytest.fixture(scope="module")
def settings():
    return "[console]\nmax_queries = 1\n"


def as_arrow(console, sql, **fields):
    request = {"json": {"sql": sql, **fields}, "auth": ("reader", PASSWORD), "headers": {"Accept": ARROW}}
    return console.http.stream("POST", "/api/v1/sql", **request)


def post(console, body):
    headers = {"Content-Type": "application/json"}
    return console.http.post("/api/v1/sql", content=body, auth=("reader", PASSWORD), headers=headers)


def test_parameters_are_values_and_keep_their_digits(console):
    assert console.api("SELECT $a", parameters={"a": "'; DROP --"}).json()["rows"] == [["'; DROP --"]]
    answer = post(console, '{"sql": "SELECT ?, ?, ?", "parameters": [0.12345678901234567890, 1e300, [null]]}')
    assert answer.json()["rows"] == [["0.12345678901234567890", 1e300, [None]]]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [('"x"', "other fields"), ("[1, 2]", "takes 1 parameters"), ("[" * 600 + "]" * 600, "nested more than")],
    ids=["text", "surplus", "deep"],
)
def test_bad_parameters_are_refused(console, parameters, message):
    answer = post(console, f'{{"sql": "SELECT ?", "parameters": {parameters}}}')
    assert (answer.status_code, message in answer.json()["error"]) == (400, True)


def test_an_arrow_result_has_its_types_and_no_cap_on_rows(console):
    with as_arrow(console, "SELECT 1.50 AS d, 'a'::ENUM('a') AS e FROM range(?)", parameters=[250_000]) as answer:
        rows = pa.ipc.open_stream(answer.read()).read_all()
    assert (answer.headers["content-type"], len(rows)) == (ARROW, 250_000)
    assert rows[-1:].to_pylist() == [{"d": Decimal("1.50"), "e": "a"}]
    with as_arrow(console, "SELECT 1 AS n WHERE false") as answer:
        assert pa.ipc.open_stream(answer.read()).read_all().to_pydict() == {"n": []}


def test_a_failure_never_looks_like_a_whole_result(console):
    with as_arrow(console, "FROM missing.t") as answer:
        assert (answer.status_code, "missing" in json.loads(answer.read())["error"]) == (404, True)
    with as_arrow(console, "SELECT if(range < 3000000, range, error('too late')) FROM range(3000001)") as answer:
        body = answer.read()
    with pytest.raises(pa.ArrowInvalid):
        pa.ipc.open_stream(body).read_all()
    assert "too late" in json.loads(body.rpartition(b"\n")[2])["error"]


def test_a_client_that_leaves_frees_its_worker(console):
    with as_arrow(console, "FROM range(1000000000000)") as answer:
        next(answer.iter_bytes())
    assert console.api("SELECT 1").json()["rows"] == [[1]]
