"""SQL scripts. No word holds a slash, a backslash or a tilde, so none can name a host or leave the working folder."""

import re
import shutil
from random import Random

import tailrace
from tailrace.delta.files.reader import Reader
from tailrace.errors import TailraceError
from tailrace.sql.statements.parsing import parse_statement
from tailrace.sql.syntax.redaction import redact
from tailrace.sql.syntax.tokens import split_statements
from testbed.fuzz import mutations
from testbed.fuzz.target import Bench, Target, require_valid
from testbed.product import Product

_SETUP = """CREATE DATABASE d; USE DATABASE d; CREATE VOLUME files; CREATE USER analyst; PUT 'rows.csv' @d.files;
CREATE TABLE t (id INT, v STRING, made TIMESTAMP, n DECIMAL(9,2), l ARRAY<INT>) PARTITIONED BY (v);
INSERT INTO t VALUES (1, 'a', '2024-01-01', 1.5, [1]), (2, 'b', NULL, NULL, NULL);
CREATE TABLE gone (id INT); DROP TABLE gone"""
_SCRIPTS = (
    "SELECT id, count(*) FROM d.t WHERE made >= '2024-01-01' AND n IN (1.5, 2) OR v = 'a' GROUP BY id LIMIT 5",
    "WITH c AS (FROM t VERSION AS OF 1) SELECT * FROM c JOIN t TIMESTAMP AS OF '2999-01-01' AS u USING (id)",
    "FROM table_changes('d.t', 0, 1)",
    "CREATE TABLE IF NOT EXISTS u (a ARRAY<MAP<STRING, INT>>, s STRUCT(x DECIMAL(5,2), y DATE[]) COMMENT 'c', k INT)"
    " PARTITIONED BY (k) COMMENT 'c' TBLPROPERTIES ('note' = 'x')",
    "CREATE TABLE u AS SELECT id, [v] AS vs, {'k': n} AS s FROM t",
    "CREATE TABLE u FROM 'rows.csv' (HEADER = TRUE, SKIP_ROWS = 0, DELIMITER = ',')",
    "COPY INTO t FROM @d.files; LIST @d.files",
    "INSERT INTO t (id, v, l) VALUES (3, 'c', '[1, 2]'), (4, NULL, '[5]')",
    "UPDATE t AS x SET n = n + 1, v = CASE WHEN id = 1 THEN 'z' END WHERE x.id < 9",
    "DELETE FROM t WHERE id = (SELECT max(id) FROM t); TRUNCATE TABLE t",
    "MERGE INTO t USING (SELECT 1 AS id) AS s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = 2"
    " WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
    "ALTER TABLE t ADD COLUMN ip STRING; ALTER TABLE t RENAME COLUMN n TO m; ALTER TABLE t DROP COLUMN made",
    "ALTER TABLE t ALTER COLUMN id TYPE STRING; ALTER TABLE t ALTER COLUMN l TYPE ARRAY<DATE>; FROM t",
    "ALTER TABLE t RENAME TO u; UNDROP TABLE gone AS back; DROP TABLE IF EXISTS u PURGE",
    "RESTORE TABLE t TO VERSION 0; RESTORE TABLE t TO TIMESTAMP '2999-01-01 00:00:00'",
    "CREATE OR REPLACE VIEW w (a, b) AS SELECT id, current_user FROM t; GRANT READ ON VIEW w TO analyst; FROM w",
    "CREATE VIEW w AS FROM t; SHOW CREATE VIEW w; ALTER VIEW w RENAME TO x; SHOW VIEWS LIKE 'x%'; DROP VIEW x",
    "CREATE OR REPLACE TABLE t PARTITIONED BY (id) AS SELECT v AS id, n FROM t; FROM table_changes('t', 0)",
    "FROM (SHOW COLUMNS FROM t) c JOIN information_schema.columns ON name = column_name; SHOW CREATE TABLE t",
    "OPTIMIZE t; VACUUM t RETAIN 200 HOURS DRY RUN",
    "GRANT READ ON DATABASE d TO analyst; REVOKE READ ON DATABASE d FROM analyst; CREATE USER other",
    "SHOW TABLES DROPPED IN d; DESCRIBE t; DESCRIBE DETAIL t; DESCRIBE HISTORY t; DROP DATABASE d CASCADE",
)
_ODD_WORDS = (
    *("'", '"', "`", "$$", "--", "#", "@", "-", "''", '""', "é", "٣", "²", "\0", "\ud800", "NULL", f'"{"n" * 300}"'),
    *("0", "1e400", "2147483648", "9" * 30, "9" * 5000, "'0001-01-01 00:00+14:00'", "'9999-12-31 23:59-14:00'", "'*'"),
)
_LEADS_ELSEWHERE = re.compile(r"[/\\~]|\.\.")


class Syntax(Target):
    def __init__(self, bench: Bench) -> None:
        self.samples = _SCRIPTS
        self._vocabulary = [*mutations.words_of(" ".join(_SCRIPTS)), *_ODD_WORDS * 5]
        assert not any(map(_LEADS_ELSEWHERE.search, self._vocabulary))

    def mutated(self, sample: str, dice: Random) -> str:
        return mutations.of_statement(sample, dice, self._vocabulary)

    def run(self, given: str) -> None:
        redact(given)
        for tokens in split_statements(given):
            parse_statement(tokens)


class Statements(Syntax):
    """Each runs on a fresh copy of a warehouse, whose tables must all be readable afterwards."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._product = Product(bench.folder / "home")
        self._original = bench.folder / "original"
        (bench.folder / "rows.csv").write_text("id,v\n7,x\n")
        self._product.sql(_SETUP)
        shutil.copytree(self._product.home, self._original)

    def run(self, given: str) -> None:
        shutil.rmtree(self._product.home)
        shutil.copytree(self._original, self._product.home)
        with tailrace.connect(self._product.config) as warehouse:
            require_valid(warehouse.sql(f"USE DATABASE d; {given}"))
            store = warehouse.context.warehouse
            try:
                for entry in store.catalog.tables():
                    table = store.open_table(entry)
                    for rows in Reader(table, table.log.snapshot()).scan():
                        require_valid(rows)
            except TailraceError as error:
                raise AssertionError("It left a table unreadable.") from error
