-- Rows are told apart by the identity that the table has at the time, or counted while it has no key.
-- source: snapshot_chunk_rows = 2
CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL, v int);
INSERT INTO t VALUES (1, 'a', 1), (2, 'B', 2), (3, 'c', 3);
-- sync
DELETE FROM t WHERE id = 3;
ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code, id);
INSERT INTO t VALUES (1, 'd', 4);
UPDATE t SET v = 40 WHERE code = 'd';
-- sync
ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey;
INSERT INTO t VALUES (1, 'a', 1);
-- sync
-- no re-read
DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE code = 'a');
-- sync
CREATE UNIQUE INDEX by_code ON t (code);
ALTER TABLE t REPLICA IDENTITY USING INDEX by_code;
UPDATE t SET code = 'b' WHERE code = 'B';
-- sync
-- For a while the log names rows by another key, and then the first is back.
CREATE UNIQUE INDEX by_value ON t (v);
ALTER TABLE t ALTER v SET NOT NULL;
ALTER TABLE t REPLICA IDENTITY USING INDEX by_value;
UPDATE t SET code = 'z' WHERE v = 1;
DELETE FROM t WHERE v = 2;
ALTER TABLE t REPLICA IDENTITY USING INDEX by_code;
-- sync
ALTER TABLE t ADD serial int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, REPLICA IDENTITY DEFAULT;
DELETE FROM t WHERE serial = 2;
-- sync
