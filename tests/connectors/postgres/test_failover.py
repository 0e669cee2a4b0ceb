"""A promotion costs no re-read, unless the successor lacks something that the tables hold."""

import math

import pytest

from tailrace.errors import DifferentServer
from tailrace_connectors.postgres.server.identity import Identity, shared_history
from tailrace_connectors.postgres.server.slot import Slot, SlotState
from testbed.chaos.link import Link
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres
from tests.connectors.postgres.clusters import site_on

LACKING = "promoted without some changes"
FAILS_OVER = "SELECT failover FROM pg_replication_slots WHERE slot_type = 'logical'"


@pytest.fixture
def site(request, tmp_path, servers):
    with site_on(getattr(request, "param", "18"), tmp_path) as made:
        yield made


@pytest.fixture
def ready(site):
    """Mirrored, and with a copy of the slot on the standby."""
    site.sync_until_copied()
    return site


def assert_reread(site, names, words):
    site.assert_mirrors()
    rereads = site.rereads()
    assert set(rereads) == set(names)
    assert all(words in reason for reasons in rereads.values() for reason in reasons), rereads


def add_kafka(site, broker):
    with site.product.config.open("a") as config:
        config.write(f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{site.database.name}"\n')


@pytest.mark.sample("18")
@pytest.mark.parametrize("site", ["17", "18"], indirect=True)
def test_syncs_follow_failovers_there_and_back_and_refuse_the_former_primary(ready):
    site = ready
    cluster = site.cluster
    site.write(1)
    site.sync()  # The copy of the slot is now behind the tables.
    site.write(2)
    cluster.catch_up()
    cluster.fail_over()
    site.write(3)
    former = cluster.standby
    former.start()
    site.write_far(-1, former)
    site.sync()  # The former primary is the url's first host, and has the slot.
    site.assert_mirrors()
    assert "no longer read" in site.product.attempt("check").stderr.decode()

    cluster.primary.crash()
    for command in ("sync", "check"):
        assert "former primary" in site.product.refusal(command)
    cluster.primary.start()
    former.crash()
    cluster.rejoin()
    site.sync_until_copied()
    site.write(4)
    cluster.catch_up()
    cluster.fail_over()
    site.write(5)
    site.sync()
    assert_reread(site, [], "")


@pytest.mark.parametrize("transport", ["one-process", pytest.param("kafka", marks=pytest.mark.long)])
def test_a_daemon_follows_a_failover_under_traffic(site, servers, transport):
    if transport == "kafka":
        add_kafka(site, servers("kafka"))
    cluster = site.cluster
    cluster.copy_slots()
    site.sync()
    with site.product.background("run"):
        with site.traffic():
            eventually(cluster.has_copies)
            cluster.fail_over()
            site.write(1)
            eventually(lambda: "Following a failover to timeline 2" in site.product.log.read_text())
        site.await_mirror()
    site.write(2)
    site.sync()
    assert_reread(site, [], "")


@pytest.mark.parametrize("has_written_past", [True, False])
@pytest.mark.long
def test_a_successor_that_lacks_streamed_changes_has_every_table_read_again(ready, has_written_past):
    site = ready
    site.cluster.detach()
    site.write(-1)
    site.sync()
    site.cluster.fail_over()
    if has_written_past:
        site.write_far(1)
    site.sync()
    assert_reread(site, ["t", "notes"], LACKING)


@pytest.mark.long
def test_changes_that_only_kafka_holds_count_too(site, broker):
    add_kafka(site, broker)
    site.sync_until_copied()
    site.cluster.detach()
    site.write(-1)
    ((end,),) = site.database.execute("SELECT pg_current_wal_flush_lsn()")
    with site.product.background("run", "--role", "capture"):
        eventually(
            lambda: site.database.execute(f"SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{end}'")
        )
    assert not site.product.rows("SELECT * FROM shop.notes")
    site.cluster.fail_over()
    site.write_far(1)
    site.sync()
    assert_reread(site, ["t", "notes"], LACKING)


def hold_back(site, change):
    """Make a change that reaches neither the standby nor, therefore, the stream."""
    standby = site.cluster.standby
    standby.configure(primary_conninfo="")
    eventually(lambda: not standby.execute("SELECT 1 FROM pg_stat_wal_receiver"))
    site.database.execute(change)
    eventually(lambda: f"the standby that uses the slot {standby.slot}" in site.source_status()["reason"], 30)


def fail_over_and_write(site):
    site.cluster.fail_over()
    site.write_far(1)
    site.await_mirror()
    return {name for name, reasons in site.rereads().items() if LACKING in str(reasons)}


@pytest.mark.long
def test_a_snapshot_that_is_ahead_of_the_stream_counts_too(ready):
    site = ready
    with site.product.background("run"):
        eventually(lambda: not site.source_status())
        hold_back(site, "INSERT INTO notes VALUES (-1)")
        with site.product.background("resync", "shop.notes"):
            eventually(lambda: "notes" in site.rereads())
        assert fail_over_and_write(site) == {"t", "notes"}


@pytest.mark.long
def test_a_definition_that_is_ahead_of_the_stream_has_its_table_read_again(ready):
    site = ready
    with site.product.background("run"):
        eventually(lambda: not site.source_status())
        hold_back(site, "ALTER TABLE t ADD lost int DEFAULT 7")
        eventually(lambda: site.product.rows("SELECT lost FROM shop.t"))
    site.cluster.fail_over()
    site.database.execute("ALTER TABLE t ADD other int")  # It gets the lost column's number.
    site.sync()
    assert_reread(site, ["t"], LACKING)


@pytest.mark.long
def test_a_chunk_that_is_ahead_of_the_stream_has_its_table_read_again(site, broker):
    """In one process, such a chunk is committed only if it fills the memory."""
    add_kafka(site, broker)
    site.sync_until_copied()
    site.point_at(site.cluster.primary, site.cluster.standby, options="snapshot_rows_per_second = 5")
    add_kafka(site, broker)
    with site.product.background("run"), site.product.background("resync", "shop.t"):
        eventually(
            lambda: any(row["rows_read"] and row["state"] == "snapshotting" for row in site.product.status()), 30
        )
        hold_back(site, "UPDATE t SET v = -1")
        fail_over_and_write(site)
    assert "shop.t will be re-read: the server was promoted" in site.product.log.read_text()
    assert set(site.rereads()) == {"t"}


@pytest.mark.long
@pytest.mark.parametrize("state", ["missing", "ahead", "invalidated"])
def test_a_successor_without_a_usable_slot_has_every_table_read_again(site, state):
    cluster = site.cluster
    site.sync() if state == "missing" else site.sync_until_copied()
    site.write(1)
    cluster.catch_up()
    cluster.fail_over()
    if state == "ahead":
        site.database.execute(
            "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots"
        )
    elif state == "invalidated":
        cluster.primary.configure(max_slot_wal_keep_size="0")
        site.write_far(2)
        site.database.execute("CHECKPOINT")
        cluster.primary.configure(max_slot_wal_keep_size="-1")
    site.sync()
    assert_reread(site, ["t", "notes"], {"missing": "is gone", "ahead": "moved on"}.get(state, state))
    assert site.database.execute(FAILS_OVER) == [(True,)]


@pytest.mark.long
def test_two_standbys_that_were_promoted_at_one_point_are_told_apart(site):
    cluster = site.cluster
    with Postgres("18", standby_of=cluster.primary) as twin:
        twin.configure(sync_replication_slots="on")
        site.sync_until_copied()
        copied = "SELECT 1 FROM pg_replication_slots WHERE NOT temporary"
        eventually(lambda: site.sync() or (cluster.has_copies() and twin.execute("SELECT pg_reload_conf()", copied)))
        cluster.primary.process.send_signal(2)  # A clean shutdown sends both the whole log.
        cluster.primary.process.wait()
        cluster.fail_over()
        twin.promote()
        site.write(-1)
        site.sync()
        site.write_far(1, twin)
        site.point_at(twin)
        cluster.primary = twin
        site.sync()
        assert_reread(site, ["t", "notes"], LACKING)


@pytest.mark.long
def test_a_point_in_time_recovery_waits_for_a_person(site):
    cluster = site.cluster
    site.sync()
    standby = cluster.standby
    standby.crash()
    site.database.execute("SELECT pg_create_restore_point('target')")
    site.write(1)
    site.sync()
    standby.flags += ("--recovery-target-name=target", "--recovery-target-action=promote")
    standby.start()
    eventually(lambda: standby.execute("SELECT NOT pg_is_in_recovery()")[0][0])
    site.write_far(2, standby)
    site.point_at(standby)
    assert "restored from a backup" in site.product.refusal("sync")
    site.assert_mirrors()


@pytest.mark.long
def test_an_older_slot_becomes_a_failover_slot_and_check_names_what_is_missing(site, monkeypatch):
    cluster = site.cluster
    with monkeypatch.context() as patch:
        patch.setattr(Slot, "_may_fail_over", False)
        site.sync()
    advice = site.product.attempt("check")
    assert advice.returncode == 0
    assert f"ALTER SYSTEM SET synchronized_standby_slots = '{cluster.standby.slot}';" in advice.stderr.decode()
    assert "ALTER SYSTEM SET sync_replication_slots = on;" in advice.stderr.decode()
    cluster.copy_slots()
    assert "no lasting copy" in site.product.attempt("check").stderr.decode()
    assert site.database.execute(FAILS_OVER) == [(False,)]
    site.sync_until_copied()
    assert b"WARNING" not in site.product.attempt("check").stderr
    assert not site.rereads()

    site.point_at(cluster.standby)
    assert "wait for the promotion" in site.product.refusal("sync")
    site.point_at(cluster.standby, cluster.primary)
    site.product.run("teardown", "shop")
    assert not site.database.execute(FAILS_OVER)


@pytest.mark.long
def test_an_address_that_leads_to_two_servers_never_mixes_them(ready):
    site = ready
    link = Link(site.cluster.primary.port)
    site.point_at(link)
    with site.product.background("run"):
        site.write(1)
        site.await_mirror()
        link.target_port = site.cluster.standby.port
        site.database.execute("CREATE TABLE late AS SELECT 1 AS v", "ALTER TABLE late REPLICA IDENTITY FULL")
        eventually(lambda: "is now another server" in site.product.log.read_text(), 30)
        link.target_port = site.cluster.primary.port
        site.write(2)
        site.await_mirror()
    link.close()


@pytest.mark.parametrize(
    ("ours", "theirs", "shared"),
    [
        ("1;;", "1;;", math.inf),
        ("1;;", "3;1=0/10,2=0/20;", 0x10),
        ("2;1=0/10;", "3;1=0/10,2=0/20;", 0x20),
        ("2;1=0/10;", "3;1=0/18;", 0x10),
        ("2;1=0/10;", "3;1=0/10;", 0x10),
        ("2;1=0/18;", "2;1=0/10;", 0x10),
        ("2;1=0/18;", "3;1=0/10,2=0/30;", 0x10),
        ("2;1=0/10;", "3;;", 0),
    ],
)
def test_where_histories_part(ours, theirs, shared):
    texts = [f"7/5@{history}[::1]:5432;primary" for history in (ours, theirs)]
    stream, found = map(Identity.parse, texts)
    assert [str(stream), str(found)] == texts
    assert stream.shares_until(found) == found.shares_until(stream) == shared


@pytest.mark.parametrize(("confirmed", "shared"), [(0x10, 0x10), (0x11, math.inf)])
def test_a_released_identity_goes_on_where_its_slot_has_passed_the_fork(confirmed, shared):
    found = Identity("7/5", 2, {1: 0x10}, "10.0.0.2:5432")
    slot = SlotState(None, confirmed, False, False, False, True, False, False)
    assert shared_history(Identity.parse("7/5@1"), found, slot) == shared


def test_the_identity_of_another_kind_of_source_is_a_different_server():
    with pytest.raises(DifferentServer, match="not Postgres"):
        Identity.parse('{"server_uuid": "a"}')
