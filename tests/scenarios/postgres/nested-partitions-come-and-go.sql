-- Partitions of partitions, a default one, and one with its columns in another order all make up one table.
CREATE TABLE logs (id int, yr int, v text, PRIMARY KEY (id, yr)) PARTITION BY LIST (yr);
CREATE TABLE logs_other PARTITION OF logs DEFAULT;
CREATE TABLE logs_2021 PARTITION OF logs FOR VALUES IN (2021) PARTITION BY HASH (id);
CREATE TABLE logs_2021_a PARTITION OF logs_2021 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE logs_2021_b PARTITION OF logs_2021 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO logs SELECT n, 2020 + n % 2, 'first' FROM generate_series(1, 12) n;
-- sync
-- no re-read
CREATE TABLE logs_2022 (v text, yr int, id int, PRIMARY KEY (id, yr));
INSERT INTO logs_2022 VALUES ('preloaded', 2022, 20);
ALTER TABLE logs ATTACH PARTITION logs_2022 FOR VALUES IN (2022);
UPDATE logs SET yr = 2022 WHERE id < 3;
-- sync
-- no re-read
ALTER TABLE logs ADD note text;
-- sync
-- no re-read
TRUNCATE logs_2021_a;
UPDATE logs SET note = 'added' WHERE yr = 2022;
-- sync
-- no re-read
-- It is written to while it is away.
ALTER TABLE logs DETACH PARTITION logs_2022;
UPDATE logs_2022 SET v = 'away' WHERE id = 20;
ALTER TABLE logs ATTACH PARTITION logs_2022 FOR VALUES IN (2022);
-- sync
-- no re-read
-- It comes and goes between two syncs.
CREATE TABLE logs_2023 PARTITION OF logs FOR VALUES IN (2023);
INSERT INTO logs VALUES (30, 2023, 'brief');
DROP TABLE logs_2023;
-- sync
-- no re-read
DROP TABLE logs_2021;
-- sync
