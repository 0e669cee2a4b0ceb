-- A dropped table leaves the list, and none of its rows shows in a later table of its name.
CREATE TABLE stays (id int PRIMARY KEY);
CREATE TABLE t (id int PRIMARY KEY, v varchar(10));
INSERT INTO t VALUES (1, 'first'), (2, 'first');
-- sync
INSERT INTO t VALUES (3, 'first');
DROP TABLE t;
CREATE TABLE t (id int PRIMARY KEY, v varchar(10));
INSERT INTO t VALUES (2, 'second');
-- sync
-- no re-read
INSERT INTO t VALUES (4, 'second');
DROP TABLE t;
INSERT INTO stays VALUES (1);
-- sync
CREATE TABLE t (v date, code varchar(5) PRIMARY KEY);
INSERT INTO t VALUES ('2024-02-29', 'third');
-- sync
DROP TABLE t;
CREATE TABLE t (id int PRIMARY KEY, v int);
-- sync
DROP TABLE t, stays;
-- sync
CREATE TABLE stays (id int PRIMARY KEY);
INSERT INTO stays VALUES (2);
-- sync
