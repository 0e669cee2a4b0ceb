-- DDL counts however it is written: with comments, other quoting or several clauses, in a function, or undone.
CREATE TABLE t (id int PRIMARY KEY, a int, b int, "x""y" int);
INSERT INTO t VALUES (1, 10, 20, 30), (2, 11, 21, 31);
-- sync
-- no re-read
ALTER /* DROP a /* nested */ */ TABLE ONLY public . "t" ADD U&"caf\00e9" int, ADD IF NOT EXISTS a text, ADD c text;
UPDATE t SET café = 1 WHERE id = 1;
-- sync
-- no re-read
BEGIN;
ALTER TABLE t DROP a;
INSERT INTO t (id, b) VALUES (3, 22);
ROLLBACK;
COMMENT ON COLUMN t.a IS 'DROP COLUMN a';
CREATE INDEX ON t (b);
ALTER TABLE t ALTER a SET DEFAULT 5, ADD CHECK (b > 0);
INSERT INTO t (id, b) VALUES (4, 23);
-- sync
DO $$ BEGIN EXECUTE format('ALTER TABLE t DROP %1$I, ADD %1$I int, ALTER b TYPE int USING b * 2', 'x"y'); END $$;
-- sync
