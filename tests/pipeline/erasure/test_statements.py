"""ERASE and REORG on managed tables, which need no server."""

import itertools
import shutil

import deltalake
import pytest

import tailrace
from tailrace.config.file import load_config
from tailrace.delta.log.retention import first_retained_version
from tailrace.delta.maintenance.log_clean_up import clean_up_log
from tailrace.errors import AccessDenied, NotFound, SqlError
from tailrace.sql.syntax.redaction import lacks_credentials, redact, without_credentials
from tailrace.warehouse.warehouse import Warehouse
from testbed import forks
from testbed.compare import assert_feed_replays
from testbed.leaks.search import places_of
from testbed.product import Product
from testbed.relays.s3 import S3Relay
from testbed.relays.warehouse import S3Product
from tests.pipeline.erasure.rig import KILLED, notes_of, run_until_killed

ERASE = "ERASE FROM crm.people WHERE id = 7"


def people(home, *, encryption=True, partitions=""):
    """The secret is the highest value, so that statistics have it. Version 10 has a checkpoint."""
    product = Product(home, encryption=encryption)
    product.sql(f"""
        CREATE DATABASE crm; CREATE TABLE crm.people (id INT, email STRING, region STRING) {partitions};
        INSERT INTO crm.people VALUES (1, 'ann', 'eu'), (7, 'zed-secret', 'eu'), (8, 'bob-secret', 'us');
        UPDATE crm.people SET email = 'zed-secret-2' WHERE email = 'zed-secret';
        UPDATE crm.people SET email = email || '!';
        {"".join(f"INSERT INTO crm.people VALUES ({n}, 'other', 'us');" for n in range(20, 27))}
    """)
    return product


def versions(product):
    numbers = range(11)
    return [product.rows(f"SELECT * FROM crm.people VERSION AS OF {n} ORDER BY id") for n in numbers]


@pytest.mark.parametrize(("encryption", "partitions"), [(True, "PARTITIONED BY (region)"), (False, "")])
def test_a_row_leaves_every_version_and_the_others_stay(tmp_path, encryption, partitions):
    product = people(tmp_path, encryption=encryption, partitions=partitions)
    before = versions(product)
    assert any("checkpoint" in place for place in places_of(product, "secret"))
    (result,) = product.sql(ERASE).to_pylist()
    assert (result["first_version"], result["last_version"]) == (1, 11)
    assert places_of(product, "zed-secret") == []
    assert versions(product) == [[row for row in rows if row[0] != 7] for rows in before]
    assert_feed_replays(product.changes("crm.people"), product.sql("FROM crm.people"))
    with pytest.raises(NotFound, match="erased"):
        product.sql("RESTORE crm.people TO VERSION 2")
    product.sql("ERASE FROM crm.people WHERE email LIKE 'bob%'")
    assert places_of(product, "zed-secret", "bob-secret") == []
    assert product.rows("SELECT id FROM crm.people VERSION AS OF 1") == [(1,)]
    product.sql("VACUUM crm.people RETAIN 0 HOURS")
    assert not list((product.location("crm.people") / "_tailrace").rglob("*.parquet"))
    assert product.rows("SELECT count(id) FROM crm.people") == [(8,)]


def test_another_reader_gets_the_right_rows_or_fails(tmp_path):
    product = people(tmp_path, encryption=False)
    product.sql(ERASE)
    location = product.location("crm.people")

    def ids(version):
        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(location, version=version))
        return sorted(query.execute("SELECT id FROM t").read_all()["id"].to_pylist())

    assert ids(None) == [1, 8, *range(20, 27)]
    with pytest.raises(Exception, match=r"(?i)not found|no such file"):
        ids(1)


def test_values_of_a_vacuumed_row_leave_the_log(tmp_path):
    product = people(tmp_path)
    product.sql("DELETE FROM crm.people WHERE id = 7; OPTIMIZE crm.people; VACUUM crm.people RETAIN 0 HOURS")
    assert places_of(product, "zed-secret")
    product.sql(ERASE)
    assert places_of(product, "zed-secret") == []


def test_the_condition_reaches_renamed_columns_and_dropped_tables(tmp_path):
    product = people(tmp_path)
    product.sql("DROP TABLE crm.people; CREATE TABLE crm.people AS SELECT 7 AS id, 'zed-secret' AS mail, 1 AS n")
    product.sql("ALTER TABLE crm.people RENAME COLUMN mail TO email")
    product.sql("ERASE FROM crm.people p WHERE p.email IN (SELECT 'zed-secret' || unnest(['', '-2', '-2!']))")
    assert places_of(product, "zed-secret") == []
    assert product.rows("FROM crm.people") == []


def test_a_condition_that_sees_only_some_versions_of_a_row(tmp_path):
    product = people(tmp_path)
    assert "those versions stay" in notes_of(product, "ERASE FROM crm.people WHERE email = 'zed-secret'")
    product.sql("ALTER TABLE crm.people DROP COLUMN email; UPDATE crm.people SET region = 'moved'")
    with pytest.raises(SqlError, match="email was dropped"):
        product.sql("ERASE FROM crm.people WHERE email LIKE 'zed%'")
    by_id = "id IN (SELECT id FROM crm.people VERSION AS OF 5 WHERE email LIKE 'zed%')"
    product.sql(f"ERASE FROM crm.people WHERE {by_id}")
    assert places_of(product, "zed-secret") == []
    assert_feed_replays(product.changes("crm.people"), product.sql("FROM crm.people"))


def test_the_versions_that_lacked_the_rows_can_be_restored(tmp_path):
    product = people(tmp_path)
    product.sql("DELETE FROM crm.people WHERE id = 7; REORG crm.people APPLY (PURGE)")
    product.sql("INSERT INTO crm.people VALUES (9, 'brief', 'eu')")
    assert product.sql(ERASE)["last_version"].to_pylist() == [11]
    product.sql("RESTORE crm.people TO VERSION 12; ERASE FROM crm.people WHERE id = 9")
    for version in (2, 13):
        with pytest.raises(NotFound, match="erased"):
            product.sql(f"RESTORE crm.people TO VERSION {version}")
    product.sql("DELETE FROM crm.people; RESTORE crm.people TO VERSION 12")
    assert product.rows("SELECT count(*) FROM crm.people") == [(9,)]
    assert_feed_replays(product.changes("crm.people"), product.sql("FROM crm.people"))


def test_a_log_that_was_cleaned_up_and_values_of_nested_types(tmp_path):
    product = people(tmp_path)
    product.sql("""
        ALTER TABLE crm.people ADD COLUMN places ARRAY<STRUCT<city: STRING>>;
        UPDATE crm.people SET places = [{'city': email}];
        VACUUM crm.people RETAIN 0 HOURS; UPDATE crm.people SET region = 'moved'
    """)
    with Warehouse(load_config(product.config)) as warehouse:
        log = warehouse.open_table(warehouse.catalog.tables()[0]).log
        assert clean_up_log(log, 0, 3600, first_retained_version(log.snapshot()), lambda: None) > 10
    others = product.rows("FROM crm.people WHERE id <> 7 ORDER BY id")
    product.sql("ERASE FROM crm.people WHERE places[1].city LIKE 'zed%'")
    assert places_of(product, "zed-secret") == []
    assert product.rows("FROM crm.people ORDER BY id") == others


@pytest.mark.long
def test_a_connection_forgets_the_files_that_it_wrote_to_s3(servers, bucket, tmp_path):
    with servers("postgres").database() as catalog, S3Relay(servers("s3").port) as relay:
        product = S3Product(tmp_path, None, bucket, relay, catalog)
        with tailrace.connect(product.config) as writer:
            writer.sql("CREATE DATABASE crm; CREATE TABLE crm.people AS SELECT unnest([7, 8]) AS id")
            product.run("sql", ERASE)
            assert writer.sql("FROM crm.people VERSION AS OF 0")["id"].to_pylist() == [8]


@pytest.mark.sample(5)
@pytest.mark.parametrize("stride", [1, 5])
def test_an_interrupted_erasure_is_finished_by_the_next(tmp_path, stride):
    people(tmp_path / "start")
    for last in itertools.count(stride, stride):
        shutil.copytree(tmp_path / "start", tmp_path / str(last))
        product = Product(tmp_path / str(last))
        erasure = forks.fork(run_until_killed, product.config, ERASE, last)
        erasure.join()
        if not erasure.exitcode:
            break
        assert erasure.exitcode == KILLED
        assert product.rows("SELECT id FROM crm.people VERSION AS OF 2 WHERE id <> 7 ORDER BY id") == [(1,), (8,)]
        product.sql(ERASE)
        assert places_of(product, "zed-secret") == []
        assert product.rows("SELECT count(*) FROM crm.people") == [(9,)]
        assert_feed_replays(product.changes("crm.people"), product.sql("FROM crm.people"))
    assert last > 12


def test_a_file_that_a_crash_has_left_is_deleted(tmp_path):
    product = people(tmp_path, encryption=False)
    folder = product.location("crm.people")
    (holder, *_) = (place for place in places_of(product, "zed-secret") if "/part-" in place)
    for name in ("part-orphan.parquet", ".draft.tmp"):
        shutil.copy(tmp_path / "warehouse" / holder, folder / name)
    product.sql(ERASE)
    assert places_of(product, "zed-secret") == []


def test_admin_of_one_table_does_not_reach_a_dropped_one(tmp_path):
    product = people(tmp_path)
    product.sql("DROP TABLE crm.people; CREATE TABLE crm.people (id INT); CREATE USER ann")
    product.sql("GRANT READ ON DATABASE crm TO ann; GRANT ADMIN ON TABLE crm.people TO ann")
    with tailrace.connect(product.config, user="ann") as ann:
        assert "takes ADMIN on the database" in ann.sql(ERASE)["notes"][0].as_py()
    assert places_of(product, "zed-secret")


def test_it_takes_admin_and_a_condition(tmp_path):
    product = people(tmp_path)
    product.sql("CREATE USER ann; GRANT WRITE ON DATABASE crm TO ann")
    with tailrace.connect(product.config, user="ann") as ann:
        with pytest.raises(AccessDenied, match="ADMIN"):
            ann.sql(ERASE)
        product.sql("GRANT ADMIN ON DATABASE crm TO ann")
        with pytest.raises(SqlError, match="WHERE"):
            ann.sql("ERASE FROM crm.people")
        with pytest.raises(SqlError, match="where a value belongs"):
            ann.sql(redact("ERASE FROM crm.people WHERE email <> 'ann'"))
        with pytest.raises(SqlError) as error:
            ann.sql("ERASE FROM crm.people WHERE id = 'zed-secret'")
        assert "zed-secret" not in str(error.value)
        assert ann.sql("ERASE FROM crm.people WHERE id = ?", [7])["files"][0].as_py() > 0


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ('ERASE FROM t WHERE a IN ("a@b", "c@d") OR "b"', 'ERASE FROM t WHERE a IN ("***", "***") OR "b"'),
        (
            "ERASE FROM t2 WHERE id = 7 OR mail = 'a@b'; SELECT 8",
            "ERASE FROM t2 WHERE id = *** OR mail = '***'; SELECT 8",
        ),
        ('USE db\nerase from t where mail = "a@b"', 'USE db\nerase from t where mail = "***"'),
        ("-- ERASE FROM t WHERE id = 7\nSELECT 8", "-- ERASE FROM t WHERE ***\nSELECT 8"),
        ("SELECT a, erase FROM t WHERE id = 7", "SELECT a, erase FROM t WHERE id = 7"),
    ],
)
def test_saved_text_lacks_the_values_of_the_condition(typed, kept):
    assert redact(typed) == without_credentials(typed) == without_credentials(kept) == kept
    assert lacks_credentials(kept) == (kept != typed and not kept.startswith("--"))


def test_reorg_purges_deleted_rows_and_dropped_columns(tmp_path):
    product = people(tmp_path, partitions="PARTITIONED BY (region)")

    def in_files(value):
        product.sql("VACUUM crm.people RETAIN 0 HOURS")
        return [place for place in places_of(product, value) if "_delta_log" not in place]

    product.sql("DELETE FROM crm.people WHERE id = 7; REORG TABLE crm.people WHERE region = 'us' APPLY (PURGE)")
    assert in_files("zed-secret")
    product.sql("REORG TABLE crm.people APPLY (PURGE)")
    assert not in_files("zed-secret")
    product.sql("ALTER TABLE crm.people DROP COLUMN email")
    rows = product.rows("FROM crm.people ORDER BY id")
    assert in_files("bob-secret")
    product.sql("REORG TABLE crm.people APPLY (PURGE)")
    assert not in_files("bob-secret")
    assert product.rows("FROM crm.people ORDER BY id") == rows
    assert b"has no deleted rows" in product.sql("REORG crm.people APPLY (PURGE)").schema.metadata[b"message"]
    with pytest.raises(SqlError, match="partition columns"):
        product.sql("REORG TABLE crm.people WHERE id = 1 APPLY (PURGE)")
