"""The parsers by name. Each is imported only in the process that runs it."""

import pkgutil
from typing import NamedTuple

from testbed.fuzz.target import Target


class Parser(NamedTuple):
    place: str
    inputs: int
    """In a run of scale 1, which takes each parser a few seconds."""
    server: str = ""

    def load(self) -> type[Target]:
        target: type[Target] = pkgutil.resolve_name(self.place if "." in self.place else f"testbed.fuzz.{self.place}")
        return target


PARSERS = {
    "binlog": Parser("binlog:Binlog", 3000, "mysql"),
    "mysql-ddl": Parser("binlog:Ddl", 3000, "mysql"),
    "binary-json": Parser("binary_json:Documents", 30_000),
    "json-diffs": Parser("binary_json:Diffs", 20_000),
    "pgoutput": Parser("postgres:Pgoutput", 3000, "postgres"),
    "copy": Parser("postgres:Copy", 5000, "postgres"),
    "kafka-frames": Parser("kafka:Frames", 10_000),
    "kafka-codec": Parser("kafka:Codec", 10_000),
    "debezium": Parser("debezium:Messages", 2000),
    "delta-log": Parser("delta:Entries", 200),
    "delta-checkpoints": Parser("delta:Checkpoints", 200),
    "encrypted-table": Parser("tampering:EncryptedTable", 200),
    "deletion-vectors": Parser("deletion_vectors:Vectors", 10_000),
    "sql-syntax": Parser("sql:Syntax", 5000),
    "sql": Parser("sql:Statements", 100),
}
