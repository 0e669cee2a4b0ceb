"""The benchmarks' database servers, and their rows as read without any of Tailrace's decoders."""

import pyarrow as pa
import pyarrow.csv

import tailrace
from testbed.databases import Database
from testbed.product import Product
from testbed.servers.base import Server
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres

TITLES = {"mysql": "MySQL", "postgres": "Postgres"}
_TLS_OPTIONS = {"mysql": ("ssl-mode=DISABLED", "ssl-mode=REQUIRED"), "postgres": ("sslmode=disable", "sslmode=require")}


def quick_server(kind: str, *flags: str) -> Server:
    """One that does not wait for its disk, so that a backlog is soon written."""
    if kind == "postgres":
        limits = "--shared-buffers=2GB", "--max-wal-size=8GB", "--max-replication-slots=50"
        return Postgres("16", "--fsync=off", "--autovacuum=off", *limits, *flags)
    limits = "--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=4G", "--secure-file-priv="
    unsynced = "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"
    return MySQL("8.4", *unsynced, *limits, *flags)


def url_of(database: Database, *, tls: bool = False) -> str:
    return f"{database.url}?{_TLS_OPTIONS[database.kind][tls]}"


class Truth:
    """Compares copies with the source, which must not change meanwhile."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows: dict[str, pa.Table] = {}

    def require_mirrored(self, product: Product) -> None:
        with tailrace.connect(product.config) as warehouse:
            for name in self._database.tables():
                self.require_equal(warehouse.sql(f"FROM shop.{name}"), name)

    def require_equal(self, copy: pa.Table, name: str) -> None:
        if name not in self._rows:
            self._rows[name] = _in_order(self._dump(name, copy.schema))
        if not _in_order(copy.cast(self._rows[name].schema)).equals(self._rows[name]):
            raise AssertionError(f"a copy of {name} differs from the source")

    def _dump(self, name: str, schema: pa.Schema) -> pa.Table:
        """No workload's value needs an escape."""
        path = self._database.server.home / "dump.tsv"
        statements = {"mysql": f"SELECT * FROM {name} INTO OUTFILE '{path}'", "postgres": f"COPY {name} TO '{path}'"}
        self._database.execute(statements[self._database.kind])
        text = pa.py_buffer(path.read_bytes())
        path.unlink()
        if not text.size:
            return schema.empty_table()
        return pyarrow.csv.read_csv(
            text,
            pyarrow.csv.ReadOptions(column_names=schema.names),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=schema,
                null_values=["\\N"],
                strings_can_be_null=True,
                true_values=["t"],
                false_values=["f"],
            ),
        )


def _in_order(rows: pa.Table) -> pa.Table:
    return rows.sort_by([(name, "ascending") for name in rows.column_names])
