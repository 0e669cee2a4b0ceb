"""Taking the server's messages from the socket."""

import pytest

from tailrace_connectors.postgres.client.copystream import CopyStream
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from testbed.servers.base import eventually


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_one_gather_takes_every_message_that_waits(database, sslmode):
    """The sender flushes each, so that with TLS each is a record of its own."""
    slot = database.name
    database.execute(
        "CREATE TABLE t (id INT)",
        f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')",
    )
    with Session(Login(f"{database.url}?sslmode={sslmode}"), replication=True) as session:
        database.execute("CREATE PUBLICATION p FOR TABLE t")
        start = f"START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names 'p')"
        stream = CopyStream(session, start)
        database.execute("INSERT INTO t SELECT generate_series(1, 50)")
        ((end,),) = database.execute("SELECT pg_current_wal_flush_lsn()::text")

        def require_sent():
            sent = f"SELECT sent_lsn >= '{end}' FROM pg_stat_replication WHERE pid = {session.pgconn.backend_pid}"
            assert list(database.execute(sent)) == [(True,)]

        eventually(require_sent)
        assert stream.gather(2**20)
        assert len(stream.messages.sizes) > 50
