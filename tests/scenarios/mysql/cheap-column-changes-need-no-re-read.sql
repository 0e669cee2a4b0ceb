-- Adding a nullable column, and dropping, renaming or widening one, leaves the table's files alone.
CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(5), junk TEXT, n TINYINT, price DECIMAL(5,2), ratio FLOAT);
CREATE TABLE keyless (a INT, junk INT);
INSERT INTO items VALUES (1, 'one', 'j', -128, 999.99, 0.1), (2, 'two', 'j', 127, -0.01, 2.5), (3, NULL, NULL, NULL, NULL, NULL);
INSERT INTO keyless VALUES (1, 1), (1, 2), (2, 2);
-- sync
-- no re-read
ALTER TABLE items ADD COLUMN note VARCHAR(10) AFTER id;
UPDATE items SET note = 'added' WHERE id = 1;
ALTER TABLE keyless ADD b DATE;
-- sync
-- no re-read
UPDATE items SET junk = 'last words' WHERE id = 2;
ALTER TABLE items DROP COLUMN junk;
ALTER TABLE keyless DROP junk;
DELETE FROM keyless WHERE a = 1 LIMIT 1;
-- sync
-- no re-read
ALTER TABLE items RENAME COLUMN name TO title;
ALTER TABLE items CHANGE id item_id INT;
ALTER TABLE items ADD junk TEXT;
UPDATE items SET title = 'three' WHERE item_id = 3;
-- sync
-- no re-read
ALTER TABLE items MODIFY item_id BIGINT, MODIFY n INT, MODIFY title VARCHAR(300), MODIFY price DECIMAL(20,4), MODIFY ratio DOUBLE;
INSERT INTO items VALUES (5000000000, NULL, REPEAT('x', 300), 2147483647, 1234567890.1234, 0.1, 'new');
UPDATE items SET n = n * 1000 WHERE item_id = 1;
DELETE FROM items WHERE item_id = 2;
-- sync
