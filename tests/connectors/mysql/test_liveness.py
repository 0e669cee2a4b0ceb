"""Connections that fall silent without closing, and logs that vanish under their reader."""

import contextlib

import pytest

from tailrace.errors import PositionLost, SourceUnreachable
from tailrace_connectors.mysql.client import session
from tailrace_connectors.mysql.rows import resultset
from tailrace_connectors.mysql.snapshot import incremental, ranges
from testbed.servers.base import eventually
from tests.connectors.mysql.proxy import Proxy
from tests.connectors.mysql.rig import BOTH, read_until_error, source_at

TABLE = ("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (1, 'a'), (2, 'stall'), (3, 'c')")


@pytest.fixture
def proxy(database):
    database.execute(*TABLE)
    with Proxy(database) as opened:
        yield opened


@pytest.fixture
def source(proxy):
    with contextlib.closing(source_at(proxy.url)) as opened:
        yield opened


def test_a_silent_control_connection(proxy, source, monkeypatch):
    monkeypatch.setattr(session, "ANSWER_SECONDS", 1)
    head = eventually(source.head)
    proxy.alter = lambda data: b""
    with pytest.raises(SourceUnreachable, match="timed out"):
        source.head()
    proxy.alter = lambda data: data
    assert eventually(source.head).includes(head)


@pytest.mark.parametrize("read", ["chunk", "snapshot"])
def test_silence_amid_rows(proxy, source, monkeypatch, read):
    monkeypatch.setattr(incremental, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(resultset, "SILENCE_SECONDS", 1)
    (table,) = source.discover({})

    def stall(data):
        if b"stall" in data:
            proxy.alter = lambda data: b""
        return data.partition(b"stall")[0]

    proxy.alter = stall
    with pytest.raises(SourceUnreachable, match="silent"):
        list(source.chunk(table, None, 9) if read == "chunk" else source.snapshot([table]))


def test_the_server_gives_up_on_a_chunk_whose_reader_is_silent(database, source, monkeypatch):
    """So a reader that was cut off does not keep DDL out."""
    monkeypatch.setattr(incremental, "ABANDONED_SECONDS", 2)
    stream_cells = ranges.stream_cells

    def alter_meanwhile(*arguments):
        database.execute("SET lock_wait_timeout = 60", "ALTER TABLE t ADD n INT")
        return stream_cells(*arguments)

    monkeypatch.setattr(ranges, "stream_cells", alter_meanwhile)
    with pytest.raises(SourceUnreachable):
        list(source.chunk(*source.discover({}), None, 9))
    assert len(database.execute("SHOW COLUMNS FROM t")) == 3


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_a_log_file_that_vanishes_ahead_of_its_reader(database, follow, proxy):
    """PURGE spares the file that is being sent and those after it; only a deletion behind the server's back can."""
    rig = follow(url=proxy.url)
    rig.reader.close()
    database.execute("FLUSH BINARY LOGS", "DELETE FROM t")
    file = database.server.home / "data" / database.execute("FLUSH BINARY LOGS", "SHOW BINARY LOGS")[-2][0]
    file.rename(aside := file.with_name("aside"))
    try:
        with pytest.raises(PositionLost):  # noqa: PT012
            rig.reopen()
            raise read_until_error(rig.reader)
    finally:
        aside.rename(file)
