-- Rows that enter or leave by truncating, dropping or exchanging a partition are in no row event.
CREATE TABLE logs (id INT, yr INT, v VARCHAR(10), PRIMARY KEY (id, yr)) PARTITION BY RANGE (yr) (PARTITION p21 VALUES LESS THAN (2022), PARTITION p22 VALUES LESS THAN (2023), PARTITION p23 VALUES LESS THAN (2024));
CREATE TABLE loaded (id INT, yr INT, v VARCHAR(10), PRIMARY KEY (id, yr));
INSERT INTO logs VALUES (1, 2021, 'a'), (2, 2022, 'b'), (3, 2023, 'c'), (4, 2023, 'd');
INSERT INTO loaded VALUES (5, 2024, 'preloaded'), (6, 2024, 'preloaded');
-- sync
-- no re-read
ALTER TABLE logs ADD PARTITION (PARTITION p24 VALUES LESS THAN (2025));
UPDATE logs SET yr = 2024 WHERE id = 4;
-- sync
-- no re-read
ALTER TABLE logs TRUNCATE PARTITION p23;
INSERT INTO logs VALUES (7, 2023, 'after');
-- sync
-- re-reads only: loaded
ALTER TABLE logs EXCHANGE PARTITION p24 WITH TABLE loaded;
UPDATE logs SET v = 'exchanged' WHERE id = 5;
-- sync
-- no re-read
ALTER TABLE logs /*!50100 DROP PARTITION p21 */;
-- sync
-- no re-read
ALTER TABLE logs REORGANIZE PARTITION p22, p23 INTO (PARTITION older VALUES LESS THAN (2024));
DELETE FROM logs WHERE id = 2;
ALTER TABLE logs PARTITION BY HASH (id) PARTITIONS 3;
ALTER TABLE logs COALESCE PARTITION 1;
ALTER TABLE logs REMOVE PARTITIONING;
INSERT INTO logs VALUES (8, 2030, 'plain');
-- sync
