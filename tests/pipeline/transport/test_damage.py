"""Topics that lose messages, or gain some that no capture committed."""

import pytest
from confluent_kafka import TopicPartition

from testbed.orders import Orders
from tests.pipeline.transport.rig import CAPTURE, PROCESS, KafkaRig, await_log, until

mysql_only = pytest.mark.parametrize("database", ["mysql"], indirect=True)


def capture_without_applying(rig, orders):
    """Leave changes in Kafka that the tables lack."""
    orders.write(50)
    before = len(rig.records(rig.stream))
    with rig.daemon(*CAPTURE) as capture:
        until(lambda: len(rig.records(rig.stream)) > before + 1)
        capture.terminate()
        assert capture.wait(30) == 0


@pytest.mark.sample("mysql")
def test_messages_lost_to_retention_are_made_up_for(rig, database, orders):
    rig.run("sync")
    capture_without_applying(rig, orders)
    for deleted in rig.admin.delete_records([TopicPartition(rig.stream, 0, -1)]).values():
        deleted.result()
    done = rig.attempt("sync")
    assert done.returncode == 0, done.stderr
    assert b"Kafka has lost messages" in done.stderr
    rig.assert_mirrors(database)
    # MySQL still has the log. Postgres was told to forget it.
    assert rig.rereads() == (database.kind == "postgres")


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_leaving_kafka_loses_nothing_that_it_still_holds(rig, database, orders):
    rig.run("sync")
    capture_without_applying(rig, orders)
    rig.reconfigure("[kafka]", "[kafka]\ntransport = false")
    rig.run("sync")
    rig.assert_mirrors(database)


@mysql_only
@pytest.mark.long
def test_topics_deleted_under_running_daemons_come_back(rig, orders):
    rig.run("sync")
    with rig.daemon("run") as daemon:
        with orders.flowing():
            rig.await_commit()
            for deleted in rig.admin.delete_topics([rig.stream, rig.state]).values():
                deleted.result()
            await_log(daemon, "going on from the tables")
        rig.await_mirror()


@mysql_only
def test_an_undecodable_message_blocks_only_its_source(tmp_path, database, servers, broker, orders):
    with servers("mysql").database() as second:
        more = Orders(second, rows=10)
        extra = f'[sources.more]\nurl = "{second.url}"\ncommit_interval = "200ms"'
        rig = KafkaRig(tmp_path, database, broker, extra=extra)
        rig.run("sync")
        rig.produce(b"aborted, so never read", abort=True)
        place = f"topic {rig.stream}, partition 0, offset {rig.produce(b'not a frame')}"
        version = rig.version()
        orders.write(20)
        with rig.daemon(*PROCESS) as processor:
            await_log(processor, place)
            more.write(20)
            assert place in rig.refusal("sync")
            until(lambda: rig.rows("SELECT count(*) FROM more.orders WHERE status <> 'new'") != [(0,)])
            assert any(row["state"] == "blocked" and place in row["reason"] for row in rig.status())
        assert "tailrace teardown" in rig.refusal("sync")
        assert rig.version() == version
        rig.run("teardown", "shop")
        rig.run("sync")
        rig.assert_mirrors(database)
