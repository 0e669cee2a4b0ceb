-- Rows that are written between changes of a table land under the definition that they were written for.
-- source: snapshot_chunk_rows = 2
-- since: 8.0.21
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(10), b VARCHAR(10));
INSERT INTO t VALUES (1, 'a1', 'b1'), (2, 'a2', 'b2'), (3, 'a3', 'b3'), (4, 'a4', 'b4'), (5, 'a5', 'b5');
-- sync
-- no re-read
ALTER TABLE t ADD c INT;
UPDATE t SET c = id WHERE id < 3;
ALTER TABLE t RENAME COLUMN a TO was_a;
INSERT INTO t VALUES (6, 'a6', 'b6', 6);
ALTER TABLE t RENAME COLUMN b TO a;
ALTER TABLE t DROP c;
DELETE FROM t WHERE id = 2;
ALTER TABLE t ADD c INT;
UPDATE t SET c = 70, id = 7 WHERE id = 3;
-- sync
-- The definition ends as it began, but the values do not.
ALTER TABLE t MODIFY c TINYINT;
SET sql_mode = '';
ALTER TABLE t MODIFY a VARCHAR(1);
INSERT INTO t VALUES (8, 'a8', 'x', 8);
ALTER TABLE t MODIFY a VARCHAR(10), MODIFY c INT;
-- sync
RENAME TABLE t TO u;
ALTER TABLE u ADD d INT NOT NULL DEFAULT 4 FIRST;
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t SELECT id FROM u;
ALTER TABLE u DROP was_a;
CREATE TABLE brief AS SELECT * FROM u;
UPDATE u SET d = 5 WHERE id = 1;
DROP TABLE brief;
-- sync
