"""The types of mirrored columns, without a JVM.

The files beside this one have a line for each column: its schema, its two values, and those values without schemas.
They pin what `test_engine.py` has compared with Debezium, and what `test_consumers.py` has given to Flink.
"""

import json
from pathlib import Path

import pytest

from tailrace.stream.source_stamps import SourceStamp
from tailrace_connectors.postgres.schema import tables
from testbed import in_process
from tests.sinks.feed.debezium.samples import Publishing, create_kinds, fields_of

SINKS = {"typed": {}, "bare": {"schemas_enable": False}}


def described(product):
    typed, bare = (product.events(sink) for sink in SINKS)
    assert [event["op"] for event in bare] == ["r"] * 3
    assert set(typed[2]["payload"]["after"].values()) == set(bare[2]["after"].values()) == {3, None}
    return [
        [field, *([event["after"][name] for event in events[:2]] for events in ([it["payload"] for it in typed], bare))]
        for name, field in fields_of(typed[0]).items()
    ]


def test_every_type(tmp_path, database):
    create_kinds(database)
    product = Publishing(tmp_path, database, **SINKS)
    product.run("sync")
    pinned = Path(__file__).with_name(f"{database.kind}.jsonl")
    assert described(product) == [json.loads(line) for line in pinned.read_text().splitlines()]

    database.execute("DELETE FROM kinds WHERE id = 1")
    product.run("sync")
    event = product.events("bare")[-1]
    source = event["source"]
    assert (event["op"], event["after"], source["snapshot"]) == ("d", None, "false")
    assert 0 <= event["ts_ms"] - source["ts_ms"] < 600_000
    assert source["ts_ns"] // 1000 == source["ts_us"] != event["ts_us"]
    if database.kind == "mysql":
        (server,) = database.execute("SELECT @@server_uuid")[0]
        assert (source["connector"], source["gtid"].partition(":")[0], source["file"]) == ("mysql", server, None)
    else:
        (offset,) = database.execute(f"SELECT '{source['position']}'::pg_lsn - '0/0'")[0]
        assert (source["connector"], source["schema"], source["lsn"]) == ("postgresql", "public", int(offset))


@pytest.mark.long
@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_mariadb(tmp_path, database):
    identifier = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    own = {
        "identifier": ("uuid", f"'{identifier}'", "NULL"),
        "address": ("inet6", "'::1'", "NULL"),
    }
    columns = create_kinds(database)
    database.execute(*(f"ALTER TABLE kinds ADD {name} {kind}" for name, (kind, _, _) in own.items()))
    database.execute(*(f"UPDATE kinds SET {name} = {value} WHERE id = 1" for name, (_, value, _) in own.items()))
    product = Publishing(tmp_path, database, **SINKS)
    product.run("sync")
    *shared, uuid, address = described(product)
    pinned = [json.loads(line) for line in Path(__file__).with_name("mysql.jsonl").read_text().splitlines()]
    assert len(shared) == len(columns) + 1
    assert [line[0] for line in shared if line not in pinned] == [
        {"type": "string", "optional": True, "field": "document"}
    ]
    assert (uuid[0]["name"], uuid[1], address[1]) == ("io.debezium.data.Uuid", [identifier, None], ["::1", None])
    database.execute("DELETE FROM kinds WHERE id = 1")
    product.run("sync")
    assert product.events("bare")[-1]["source"]["gtid"] == database.execute("SELECT @@gtid_binlog_pos")[0][0]


@pytest.mark.sample("postgres")
def test_changed_types_and_an_excluded_column(tmp_path, database):
    is_mysql = database.kind == "mysql"
    stamp = "datetime" if is_mysql else "timestamp"
    database.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, secret int, moment {stamp}(3), clock text)",
        "INSERT INTO t VALUES (1, 1, '1970-01-01 00:00:00.001', '010203')",
    )
    product = Publishing(tmp_path, database, '[sources.shop.table.t]\nexclude_columns = ["secret"]', out={})
    product.run("sync")
    database.execute(
        "ALTER TABLE t " + ("MODIFY moment datetime(6)" if is_mysql else "ALTER moment TYPE timestamp(6)"),
        "UPDATE t SET moment = '1970-01-01 00:00:00.000002'",
    )
    product.run("sync")
    database.execute(
        "ALTER TABLE t " + ("MODIFY clock time" if is_mysql else "ALTER clock TYPE time USING clock::time")
    )
    product.run("sync")
    database.execute("INSERT INTO t VALUES (2, 2, NULL, '00:00:01')")
    product.run("sync")

    def shown(event, column):
        images = (event["payload"][image] for image in ("before", "after"))
        return fields_of(event)[column].get("name", "").rpartition(".")[2], *(row and row[column] for row in images)

    read, widened, retyped, inserted = product.events("out")
    assert list(fields_of(read)) == ["id", "moment", "clock"]
    assert shown(read, "moment") == ("Timestamp", None, 1)
    assert shown(widened, "moment") == ("MicroTimestamp", 1000, 2)
    assert shown(retyped, "clock") == ("", "010203", "01:02:03")
    assert shown(inserted, "clock") == ("MicroTime", None, 10**6)


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_table_of_the_last_release_learns_its_types_without_a_reread(tmp_path, database, monkeypatch):
    database.execute(
        "CREATE TYPE mood AS ENUM ('glad', 'sad')",
        "CREATE TABLE t (id mood PRIMARY KEY, other mood, grid uuid[])",
        "INSERT INTO t VALUES ('glad', 'glad', ARRAY[[gen_random_uuid()]])",
    )
    product = Publishing(tmp_path, database, out={})
    with monkeypatch.context() as patch:
        patch.setattr(tables, "_item_types", lambda root: ())
        patch.setattr(SourceStamp, "tags", lambda stamp: {})
        in_process.sync(product)
    product.run("sync")
    database.execute("TRUNCATE t", "INSERT INTO t VALUES ('sad', 'sad', NULL)")
    product.run("sync")
    events = product.events("out")
    assert [event["payload"]["op"] for event in events] == ["r", "d", "c"]
    enum = "io.debezium.data.Enum"
    names = [[field.get("name") for field in fields_of(event).values()] for event in events]
    assert names == [[enum, None, None], [enum, enum, None], [enum, enum, None]]
    assert not any("Re-read" in str(entry) for entry in product.rows("DESCRIBE HISTORY shop.t"))


@pytest.mark.sample("mysql")
def test_each_change_has_its_own_time_and_position(tmp_path, database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, clock time(6))", "INSERT INTO t VALUES (1, '00:00:01')")
    product = Publishing(tmp_path, database, "history = true", out={"changes": "all"})
    product.run("sync")
    database.execute(
        "INSERT INTO t VALUES (2, '00:00:02')",
        *("BEGIN", "UPDATE t SET clock = '00:00:03' WHERE id = 2", "DELETE FROM t WHERE id = 2", "COMMIT"),
        "INSERT INTO t VALUES (2, '00:00:04')",
    )
    product.run("sync")
    events = [event["payload"] for event in product.events("out")]
    clocks = [(it["op"], *(row and row["clock"] // 10**6 for row in (it["before"], it["after"]))) for it in events]
    assert clocks == [("r", None, 1), ("c", None, 2), ("u", 2, 3), ("d", 3, None), ("c", None, 4)]
    history = product.rows(
        "SELECT epoch_us(_source_time), _transaction, _sequence FROM table_history('shop.t') WHERE id = 2 ORDER BY 3"
    )
    sources = [event["source"] for event in events[1:]]
    assert [(it["ts_us"], it["position"], it["history_sequence"]) for it in sources] == history
    assert len({it["gtid" if database.kind == "mysql" else "lsn"] for it in sources}) == 3
    assert len({it["event_id"] for it in sources}) == 4
