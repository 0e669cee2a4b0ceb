-- MyISAM and MEMORY tables keep the writes that a rollback or a savepoint takes from the InnoDB table beside them.
CREATE TABLE safe (id INT PRIMARY KEY, note VARCHAR(20));
CREATE TABLE plain (id INT PRIMARY KEY, note VARCHAR(20)) ENGINE = MyISAM;
CREATE TABLE heap (note VARCHAR(20)) ENGINE = MEMORY;
INSERT INTO safe VALUES (1, 'base');
INSERT INTO plain VALUES (1, 'base'), (2, 'base');
INSERT INTO heap VALUES ('twin'), ('twin');
-- sync
BEGIN;
UPDATE plain SET note = 'stays' WHERE id = 1;
INSERT INTO heap VALUES ('stays');
UPDATE safe SET note = 'undone';
ROLLBACK;
-- no re-read
-- sync
BEGIN;
SAVEPOINT first_point;
DELETE FROM plain WHERE id = 2;
DELETE FROM heap WHERE note = 'twin' LIMIT 1;
INSERT INTO safe VALUES (2, 'undone');
ROLLBACK TO SAVEPOINT first_point;
INSERT INTO safe VALUES (3, 'kept');
SAVEPOINT second_point;
DELETE FROM safe;
ROLLBACK TO SAVEPOINT second_point;
COMMIT;
-- no re-read
-- sync
BEGIN;
DELETE FROM plain;
DELETE FROM heap;
DELETE FROM safe;
ROLLBACK;
-- no re-read
-- sync
