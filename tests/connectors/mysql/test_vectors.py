"""A VECTOR column becomes a list of floats, with exactly the same bits."""

import random
import struct

import pyarrow as pa
import pytest

from tailrace_connectors.mysql.rows.charsets import BINARY
from tailrace_connectors.mysql.rows.table_map import LoggedColumn
from tailrace_connectors.mysql.rows.values import codec
from tailrace_connectors.mysql.rows.vectors import as_vectors
from tailrace_connectors.mysql.schema.columns import type_of
from testbed.proof import Proof

VARCHAR = 15


def test_random_vectors_keep_their_bits():
    rng = random.Random(0)
    stored = [rng.choice([None, rng.randbytes(4 * rng.randrange(5))]) for _ in range(200)]
    for start in (0, 7, 200):
        vectors = as_vectors(pa.array(stored, pa.binary())[start:])
        vectors.validate(full=True)
        assert [it.values.to_numpy().tobytes() if it.is_valid else None for it in vectors] == stored[start:]
    with pytest.raises(ValueError, match="whole floats"):
        as_vectors(pa.array([b"12345"]))


@pytest.mark.parametrize(("dimensions", "prefix"), [(3, 1), (64, 2)])
def test_mariadb_logs_a_vector_as_varbinary(dimensions, prefix):
    declared = type_of("vector", f"vector({dimensions})", None)
    found = codec(LoggedColumn(VARCHAR, 4 * dimensions, collation=BINARY), None, declared, is_mariadb=True)
    assert (found.type, found.plan[1]) == (declared.arrow_type, prefix)


@pytest.mark.long
@pytest.mark.parametrize("database", ["mysql-9"], indirect=True)
@pytest.mark.parametrize("encryption", [True, False])
def test_vectors_in_snapshots_the_log_and_verify(database, tmp_path, encryption):
    odd = struct.pack("<3f", -0.0, 1e-45, 3.4e38).hex()
    proof = Proof(tmp_path, database, source_options=["snapshot_chunk_rows = 2"], encryption=encryption)
    database.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, a TEXT CHARSET latin1, v VECTOR(3), b VARCHAR(9) CHARSET utf16, w VECTOR)",
        "CREATE TABLE bag (v VECTOR(2))",
        "INSERT INTO t VALUES (1, 'é', TO_VECTOR('[0.5, -2]'), 'é', NULL)",
        f"INSERT INTO t VALUES (2, '', X'{odd}', '', REPEAT(_binary'abcd', 2048))",
        "INSERT INTO t (id) VALUES (3)",
        "INSERT INTO bag VALUES (TO_VECTOR('[1, 2]')), (TO_VECTOR('[1, 2]')), (NULL)",
    )
    proof.check()
    database.execute(
        "INSERT INTO t SELECT id + 3, a, v, b, w FROM t",
        "UPDATE t SET v = TO_VECTOR('[1, 2, 3]') WHERE id = 3",
        "DELETE FROM bag WHERE v IS NOT NULL LIMIT 1",
        "ALTER TABLE t ADD later VECTOR(2), MODIFY v VECTOR(4)",
        "ALTER TABLE t ADD up INT REFERENCES t (id) ON DELETE CASCADE",
        "SET binlog_row_image = MINIMAL",
        "INSERT INTO t (id, later, up) VALUES (7, TO_VECTOR('[7]'), 2)",
        "UPDATE t SET id = 8 WHERE id = 1",
    )
    proof.check(may_reread=False)
    assert proof.product.rows("SELECT v FROM shop.t WHERE id = 8") == [([0.5, -2.0],)]
    proof.product.run("verify")
    database.execute("SET sql_log_bin = 0", "UPDATE t SET v = TO_VECTOR('[0.5, -3]') WHERE id = 8")
    assert proof.product.attempt("verify").returncode == 1
