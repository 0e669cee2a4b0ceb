"""ERASE and REORG on managed tables, which need no server."""

import itertools
import shutil

import deltalake
import pytest

import tailrace
from tailrace.base import failpoints
from tailrace.errors import AccessDenied, NotFound, SqlError
from tailrace.sql.syntax.redaction import lacks_credentials, redact, without_credentials
from testbed.compare import assert_feed_replays
from testbed.leaks.search import places_of
from testbed.product import Product

ERASE = "ERASE FROM crm.people WHERE id = 7"


def people(home, *, encryption=True, partitions=""):
    """The secret is the highest value, so that statistics have it. Version 10 has a checkpoint."""
    product = Product(home, encryption=encryption)
    product.sql(f"""
        CREATE DATABASE crm; CREATE TABLE crm.people (id INT, email STRING, region STRING) {partitions};
        INSERT INTO crm.people VALUES (1, 'ann', 'eu'), (7, 'zed-secret', 'eu'), (8, 'bob', 'us');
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
    assert places_of(product, "zed-secret", "bob") == []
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


def test_the_condition_reaches_renamed_and_dropped_columns_and_dropped_tables(tmp_path):
    product = people(tmp_path)
    product.sql("DROP TABLE crm.people; CREATE TABLE crm.people AS SELECT 7 AS id, 'zed-secret' AS mail, 1 AS n")
    product.sql("ALTER TABLE crm.people RENAME COLUMN mail TO email; ALTER TABLE crm.people DROP COLUMN email")
    product.sql("ERASE FROM crm.people p WHERE p.email IN (SELECT 'zed-secret' || unnest(['', '-2', '-2!']))")
    assert places_of(product, "zed-secret") == []
    assert product.rows("FROM crm.people") == []


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.long)])
def test_an_interrupted_erasure_is_finished_by_the_next(tmp_path, monkeypatch, stride):
    class Killed(BaseException):
        pass

    people(tmp_path / "start")
    for last in itertools.count(1, stride):
        shutil.copytree(tmp_path / "start", tmp_path / str(last))
        product = Product(tmp_path / str(last))
        passed = itertools.count(1)

        def kill(_, passed=passed, last=last):
            if next(passed) >= last:
                raise Killed

        try:
            with monkeypatch.context() as patch:
                patch.setattr(failpoints, "observer", kill)
                product.sql(ERASE)
            break
        except Killed:
            assert product.rows("SELECT id FROM crm.people VERSION AS OF 2 WHERE id <> 7 ORDER BY id") == [(1,), (8,)]
        product.sql(ERASE)
        assert places_of(product, "zed-secret") == []
        assert product.rows("SELECT count(id) FROM crm.people") == [(9,)]
    assert last > 12


def test_a_file_that_a_crash_has_left_is_deleted(tmp_path):
    product = people(tmp_path, encryption=False)
    folder = product.location("crm.people")
    (holder, *_) = (place for place in places_of(product, "zed-secret") if "/part-" in place)
    for name in ("part-orphan.parquet", ".draft.tmp"):
        shutil.copy(tmp_path / "warehouse" / holder, folder / name)
    product.sql(ERASE)
    assert places_of(product, "zed-secret") == []


def test_it_takes_admin_and_a_condition(tmp_path):
    product = people(tmp_path)
    product.sql("CREATE USER ann; GRANT WRITE ON DATABASE crm TO ann")
    with tailrace.connect(product.config, user="ann") as ann:
        with pytest.raises(AccessDenied, match="ADMIN"):
            ann.sql(ERASE)
        product.sql("GRANT ADMIN ON DATABASE crm TO ann")
        with pytest.raises(SqlError, match="WHERE"):
            ann.sql("ERASE FROM crm.people")
        with pytest.raises(SqlError) as error:
            ann.sql("ERASE FROM crm.people WHERE id = 'zed-secret'")
        assert "zed-secret" not in str(error.value)
        assert ann.sql("ERASE FROM crm.people WHERE id = ?", [7])["files"][0].as_py() > 0


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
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
    assert in_files("bob")
    product.sql("REORG TABLE crm.people APPLY (PURGE)")
    assert not in_files("bob")
    assert product.rows("FROM crm.people ORDER BY id") == rows
    assert b"has no deleted rows" in product.sql("REORG crm.people APPLY (PURGE)").schema.metadata[b"message"]
    with pytest.raises(SqlError, match="partition columns"):
        product.sql("REORG TABLE crm.people WHERE id = 1 APPLY (PURGE)")
