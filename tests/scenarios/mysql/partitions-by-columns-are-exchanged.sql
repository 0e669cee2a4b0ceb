-- An exchange costs a read of the one partition, and a re-read of the table that takes its rows.
CREATE TABLE sales (region VARCHAR(9), id INT, v INT, PRIMARY KEY (region, id)) PARTITION BY LIST COLUMNS (region) (PARTITION eu VALUES IN ('de', 'fr'), PARTITION us VALUES IN ('us'));
CREATE TABLE spare (region VARCHAR(9), id INT, v INT, PRIMARY KEY (region, id));
CREATE TABLE counts (day DATE NOT NULL, n INT) PARTITION BY RANGE COLUMNS (day, n) (PARTITION a VALUES LESS THAN ('2026-01-01', 5), PARTITION b VALUES LESS THAN ('2026-02-01', MAXVALUE));
CREATE TABLE archive (day DATE NOT NULL, n INT);
INSERT INTO sales VALUES ('de', 1, 0), ('fr', 2, 0), ('us', 3, 0);
INSERT INTO spare VALUES ('de', 1, 0), ('de', 4, 0), ('fr', 2, 9);
INSERT INTO counts VALUES ('2026-01-01', NULL), ('2026-01-01', 4), ('2026-01-01', 5), ('2026-02-01', 99), ('2026-02-01', 99);
-- sync
-- re-reads only: spare archive
ALTER TABLE sales EXCHANGE PARTITION eu WITH TABLE spare;
UPDATE sales SET v = v + 1 WHERE id > 1;
UPDATE sales SET region = 'us' WHERE id = 4;
-- The old rows are archived, and their partition goes.
ALTER TABLE counts EXCHANGE PARTITION a WITH TABLE archive;
ALTER TABLE counts DROP PARTITION a;
-- sync
-- re-reads only: archive
INSERT INTO archive VALUES ('2026-02-01', 99);
ALTER TABLE counts EXCHANGE PARTITION b WITH TABLE archive;
DELETE FROM counts WHERE n = 4;
-- sync
-- The collation puts this row into a list that spells it otherwise, so the table is re-read.
INSERT INTO sales VALUES ('DE', 7, 0);
ALTER TABLE sales DROP PARTITION eu;
-- sync
