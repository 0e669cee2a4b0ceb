-- MariaDB lets a parent drop the index that a foreign key refers to. The key's actions stop until it has one again.
CREATE TABLE parent (id INT PRIMARY KEY, code INT, other INT NOT NULL, KEY by_code (code));
CREATE TABLE by_id (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
CREATE TABLE by_code (id INT PRIMARY KEY, code INT, FOREIGN KEY (code) REFERENCES parent (code) ON DELETE CASCADE);
INSERT INTO parent SELECT seq, seq, seq FROM seq_1_to_9;
INSERT INTO by_id SELECT seq, seq FROM seq_1_to_9;
INSERT INTO by_code SELECT seq, seq FROM seq_1_to_9;
-- sync
DELETE FROM parent WHERE id = 1;
ALTER TABLE parent DROP PRIMARY KEY, ADD PRIMARY KEY (other);
DELETE FROM parent WHERE id = 2;
-- sync
DELETE FROM parent WHERE id = 3;
-- sync
DELETE FROM parent WHERE id = 4;
CREATE INDEX by_id ON parent (id);
DELETE FROM parent WHERE id = 5;
-- sync
SET foreign_key_checks = 0;
DROP INDEX by_code ON parent;
SET foreign_key_checks = 1;
DELETE FROM parent WHERE id = 6;
ALTER TABLE parent ADD KEY (code);
-- sync
DELETE FROM parent WHERE id = 7;
-- no re-read
-- sync
