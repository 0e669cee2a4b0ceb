-- Only the server can tell which rows such a partition holds.
CREATE TABLE names (name text) PARTITION BY LIST (left(name, 1));
CREATE TABLE names_a PARTITION OF names FOR VALUES IN ('a');
CREATE TABLE names_b PARTITION OF names FOR VALUES IN ('b');
ALTER TABLE names_a REPLICA IDENTITY FULL;
ALTER TABLE names_b REPLICA IDENTITY FULL;
INSERT INTO names VALUES ('ann'), ('bob');
-- sync
TRUNCATE names_a;
INSERT INTO names VALUES ('abe');
-- sync
DROP TABLE names_b;
-- sync
