-- Adding a nullable column, and dropping, renaming or widening one without a rewrite, leaves the table's files alone.
CREATE TABLE items (id int PRIMARY KEY, name varchar(5), junk text, price numeric(5,2));
INSERT INTO items VALUES (1, 'one', 'j', 999.99), (2, 'two', 'j', -0.01), (3, NULL, NULL, NULL);
-- sync
-- no re-read
UPDATE items SET name = 'early' WHERE id = 2;
ALTER TABLE items ADD COLUMN note text;
UPDATE items SET note = 'added' WHERE id = 1;
-- sync
-- no re-read
ALTER TABLE items DROP COLUMN junk;
INSERT INTO items VALUES (4, 'four', 4, 'n');
-- sync
-- no re-read
ALTER TABLE items RENAME name TO title;
UPDATE items SET title = 'three' WHERE id = 3;
-- sync
-- no re-read
ALTER TABLE items ALTER title TYPE text, ALTER price TYPE numeric(20,2);
INSERT INTO items VALUES (5, repeat('x', 300), 123456789012345678.12, NULL);
DELETE FROM items WHERE id = 2;
-- sync
-- no re-read
-- No row follows, so only the catalog shows it.
ALTER TABLE items ADD junk text;
-- sync
