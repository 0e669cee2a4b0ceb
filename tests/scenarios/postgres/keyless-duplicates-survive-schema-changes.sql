-- Equal rows keep their count when a change of columns makes them equal, and rows that only compare equal stay apart.
CREATE TABLE hits (page text, score float8, visitor int);
ALTER TABLE hits REPLICA IDENTITY FULL;
INSERT INTO hits VALUES ('a', 0, NULL), ('a', 0, NULL), ('a', '-0', NULL), ('a', 0, 7), ('b', 'NaN', 8), ('b', 'NaN', 9), (NULL, NULL, NULL);
-- sync
-- no re-read
ALTER TABLE hits DROP visitor;
DELETE FROM hits WHERE ctid IN (SELECT min(ctid) FROM hits GROUP BY page, score::text HAVING count(*) > 1);
-- sync
-- no re-read
INSERT INTO hits SELECT * FROM hits;
ALTER TABLE hits ADD seen date;
UPDATE hits SET seen = '2024-01-01' WHERE ctid = (SELECT min(ctid) FROM hits WHERE page IS NULL);
-- sync
ALTER TABLE hits ADD weight int DEFAULT 1;
DELETE FROM hits WHERE ctid = (SELECT min(ctid) FROM hits WHERE score::text = '-0');
-- sync
