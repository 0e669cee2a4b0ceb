-- Rows are told apart by the key that the table has at the time, or counted while it has none.
-- source: snapshot_chunk_rows = 2
CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(5) NOT NULL, v INT);
INSERT INTO t VALUES (1, 'a', 1), (2, 'B', 2), (3, 'c', 3);
-- sync
ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (code, id);
INSERT INTO t VALUES (1, 'd', 4);
UPDATE t SET v = 40 WHERE code = 'd';
-- sync
ALTER TABLE t DROP PRIMARY KEY;
INSERT INTO t VALUES (1, 'a', 1), (1, 'a', 1);
-- sync
-- no re-read
DELETE FROM t WHERE code = 'a' LIMIT 2;
-- sync
CREATE UNIQUE INDEX by_code ON t (code);
UPDATE t SET code = 'b' WHERE code = 'B';
-- sync
DROP INDEX by_code ON t;
INSERT INTO t VALUES (2, 'b', 2);
-- sync
ALTER TABLE t ADD serial INT AUTO_INCREMENT PRIMARY KEY FIRST;
DELETE FROM t WHERE serial = 2;
-- sync
-- The key goes with its column.
ALTER TABLE t DROP serial;
INSERT INTO t SELECT * FROM t;
-- sync
