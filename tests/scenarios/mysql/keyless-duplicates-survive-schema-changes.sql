-- Equal rows keep their count when a change of columns makes them equal, and rows that only compare equal stay apart.
CREATE TABLE hits (page VARCHAR(10), n TINYINT, visitor INT, UNIQUE KEY (visitor));
INSERT INTO hits VALUES ('a', 1, NULL), ('a', 1, NULL), ('A', 1, NULL), ('a', 1, 7), ('a', 1, 8), (NULL, NULL, NULL);
-- sync
-- no re-read
ALTER TABLE hits DROP visitor;
DELETE FROM hits WHERE BINARY page = 'a' LIMIT 3;
-- sync
-- no re-read
INSERT INTO hits SELECT * FROM hits;
ALTER TABLE hits MODIFY n BIGINT, ADD seen DATE;
UPDATE hits SET seen = '2024-01-01' WHERE page IS NULL LIMIT 1;
-- sync
ALTER TABLE hits ADD weight INT DEFAULT 1;
DELETE FROM hits WHERE BINARY page = 'A' LIMIT 1;
-- sync
