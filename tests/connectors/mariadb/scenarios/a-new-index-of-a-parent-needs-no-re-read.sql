CREATE TABLE parent (id INT PRIMARY KEY, code INT);
CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
INSERT INTO parent VALUES (1, 1), (2, 2);
INSERT INTO child VALUES (1, 1), (2, 2);
-- sync
CREATE INDEX by_code ON parent (code);
DELETE FROM parent WHERE id = 1;
ALTER TABLE parent DROP INDEX by_code;
-- no re-read
-- sync
