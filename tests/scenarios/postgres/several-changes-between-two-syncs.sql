-- Rows that are written between changes of a table land under the definition that they were written for.
-- source: snapshot_chunk_rows = 2
CREATE TABLE t (id int PRIMARY KEY, a text, b text);
INSERT INTO t SELECT n, 'a' || n, 'b' || n FROM generate_series(1, 5) n;
-- sync
ALTER TABLE t ADD c int;
UPDATE t SET c = id WHERE id < 3;
ALTER TABLE t RENAME a TO was_a;
INSERT INTO t VALUES (6, 'a6', 'b6', 6);
ALTER TABLE t RENAME b TO a;
ALTER TABLE t DROP c;
DELETE FROM t WHERE id = 2;
ALTER TABLE t ADD c int;
UPDATE t SET c = 70, id = 7 WHERE id = 3;
-- sync
-- The definition ends as it began, but the values do not.
ALTER TABLE t ALTER a TYPE varchar(1) USING left(a, 1);
INSERT INTO t VALUES (8, 'a8', 'x', 8);
ALTER TABLE t ALTER a TYPE text;
-- sync
-- The default fills the old rows, and is gone before anyone looks.
ALTER TABLE t ADD d int DEFAULT 4;
ALTER TABLE t ALTER d DROP DEFAULT;
INSERT INTO t (id) VALUES (9);
-- sync
ALTER TABLE t RENAME TO u;
CREATE TABLE t (id int PRIMARY KEY);
INSERT INTO t SELECT id FROM u;
ALTER TABLE u DROP was_a;
CREATE TABLE brief AS SELECT * FROM u;
UPDATE u SET d = 5 WHERE id = 1;
DROP TABLE brief;
-- sync
