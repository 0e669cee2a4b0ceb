-- A cascade counts only while its foreign key exists, however far the catalog has moved on.
CREATE TABLE parent (id INT PRIMARY KEY, name VARCHAR(10));
CREATE TABLE child (id INT PRIMARY KEY, up INT);
CREATE TABLE toy (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES child (id) ON DELETE CASCADE);
INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e'), (6, 'f');
INSERT INTO child SELECT id, id FROM parent;
INSERT INTO toy SELECT id, id FROM parent;
-- sync
DELETE FROM parent WHERE id = 1;
INSERT INTO parent VALUES (1, 'again');
ALTER TABLE child ADD FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE;
DELETE FROM parent WHERE id = 2;
-- no re-read
-- sync
UPDATE parent SET id = 30 WHERE id = 3;
ALTER TABLE parent ADD active BOOL NOT NULL DEFAULT TRUE FIRST, MODIFY name VARCHAR(20), ADD CONSTRAINT named CHECK (name <> '');
ALTER TABLE parent DROP CONSTRAINT named;
DELETE FROM parent WHERE id = 4;
ALTER TABLE child DROP FOREIGN KEY child_ibfk_1;
DELETE FROM parent WHERE id = 5;
UPDATE child SET up = NULL WHERE id = 5;
ALTER TABLE child ADD CONSTRAINT gentle FOREIGN KEY (up) REFERENCES parent (id) ON DELETE SET NULL;
DELETE FROM parent WHERE id = 6;
ALTER TABLE child DROP FOREIGN KEY gentle;
DELETE FROM parent WHERE id = 1;
-- no re-read
-- sync
