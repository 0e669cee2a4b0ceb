"""The types of the pgvector extension are mirrored as the server prints them."""

import pytest

from testbed.proof import Proof
from testbed.servers.postgres import Postgres
from testbed.servers.programs import install


class WithPgvector(Postgres):
    def programs(self, version):
        return install(f"{self.package}={version}", "pgvector")


@pytest.mark.long
@pytest.mark.slow
def test_vectors_in_snapshots_the_log_and_verify(tmp_path):
    with WithPgvector("18") as server, server.database() as database:
        proof = Proof(tmp_path, database)
        database.execute(
            "CREATE EXTENSION vector",
            "CREATE TABLE t (id int PRIMARY KEY, v vector(3), h halfvec, s sparsevec, many vector[], large vector)",
            "CREATE INDEX ON t USING hnsw (v vector_l2_ops)",
            "INSERT INTO t VALUES (1, '[0.1,-2,3e38]', '[0.333]', '{1:1.5,3:2}/5', ARRAY['[1,2]'::vector],"
            " (SELECT array_agg(random()::real)::vector FROM generate_series(1, 4000)))",
        )
        proof.check()
        database.execute(
            "INSERT INTO t SELECT 2, v, h, s, many, large FROM t", "UPDATE t SET v = '[1,2,3]' WHERE id = 1"
        )
        proof.check(may_reread=False)
        assert proof.product.rows("SELECT v, s FROM shop.t WHERE id = 2") == [("[0.1,-2,3e+38]", "{1:1.5,3:2}/5")]
        proof.product.run("verify")
