-- Equal rows are counted within each partition, also where the partitions go by a hash.
CREATE TABLE hits (site text, n int) PARTITION BY HASH (site);
CREATE TABLE hits_0 PARTITION OF hits FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE hits_1 PARTITION OF hits FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE hits_0 REPLICA IDENTITY FULL;
ALTER TABLE hits_1 REPLICA IDENTITY FULL;
INSERT INTO hits SELECT 'site ' || n % 10, n % 3 FROM generate_series(1, 90) n;
-- sync
-- no re-read
-- One partition is split in two.
ALTER TABLE hits DETACH PARTITION hits_1;
CREATE TABLE hits_1a PARTITION OF hits FOR VALUES WITH (MODULUS 4, REMAINDER 1);
CREATE TABLE hits_1b PARTITION OF hits FOR VALUES WITH (MODULUS 4, REMAINDER 3);
ALTER TABLE hits_1a REPLICA IDENTITY FULL;
ALTER TABLE hits_1b REPLICA IDENTITY FULL;
INSERT INTO hits SELECT * FROM hits_1 WHERE n > 0;
DROP TABLE hits_1;
INSERT INTO hits SELECT 'site ' || n, 1 FROM generate_series(0, 9) n;
-- sync
-- no re-read
BEGIN;
INSERT INTO hits SELECT 'site ' || n, 2 FROM generate_series(0, 9) n;
TRUNCATE hits_0, hits_1a;
INSERT INTO hits SELECT 'site ' || n, 2 FROM generate_series(0, 9) n;
COMMIT;
-- sync
-- no re-read
DROP TABLE hits_0;
-- sync
