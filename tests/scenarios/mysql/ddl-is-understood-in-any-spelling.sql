-- Comments, version comments, other quoting and several clauses neither hide a change nor invent one.
-- since: 8.0.29
CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, `column` INT, `x``y` INT);
INSERT INTO t VALUES (1, 10, 20, 30, 40), (2, 11, 21, 31, 41);
-- sync
-- no re-read
/* app: DROP TABLE t */ alter/**/table`t`add/* , DROP a */c INT COMMENT 'it''s, DROP COLUMN b';
ALTER TABLE t -- DROP COLUMN a,
  RENAME COLUMN `x``y` TO `x,y` # , DROP COLUMN b
  , ALGORITHM = INSTANT;
UPDATE t SET c = 1 WHERE id = 1;
-- sync
-- no re-read
/*!50100 ALTER TABLE t DROP COLUMN `column` */;
ALTER TABLE t /*!80000 ADD `column` INT, */ ADD (d INT, e DECIMAL(5,2)) /*!99999 , DROP COLUMN a */;
INSERT INTO t (id, a, `column`) VALUES (3, 12, 32);
-- sync
-- no re-read
SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES';
ALTER TABLE "t" ADD "q""r" INT COMMENT 'ends in \', CHANGE "a" "b" BIGINT, CHANGE "b" "a" INT, ADD INDEX ("c"), DROP "d";
UPDATE t SET "q""r" = a WHERE id = 2;
-- sync
-- The value goes although the column seems to stay.
ALTER TABLE t /*!50100 DROP COLUMN a, ADD COLUMN a INT AFTER b */;
-- sync
-- From another database, by a qualified name.
SET @ddl = CONCAT('ALTER TABLE ', DATABASE(), ' . t DROP b, ADD b BIGINT DEFAULT 3 AFTER id');
USE mysql;
PREPARE ddl FROM @ddl;
EXECUTE ddl;
-- sync
