-- A copy that a trigger keeps current takes the table's name, and two tables swap theirs.
CREATE TABLE orders (id int PRIMARY KEY, state text);
CREATE TABLE archive (id int PRIMARY KEY, state text);
INSERT INTO orders VALUES (1, 'new'), (2, 'new'), (3, 'new');
INSERT INTO archive VALUES (1, 'old');
-- sync
-- no re-read
CREATE TABLE _orders_new (id bigint PRIMARY KEY, priority int DEFAULT 3, state text);
CREATE FUNCTION copy_order() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN DELETE FROM _orders_new WHERE id = OLD.id; INSERT INTO _orders_new (id, state) SELECT NEW.id, NEW.state WHERE TG_OP <> 'DELETE'; RETURN NULL; END $$;
CREATE TRIGGER copy_order AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION copy_order();
UPDATE orders SET state = 'paid' WHERE id = 1;
INSERT INTO _orders_new (id, state) SELECT * FROM orders ON CONFLICT DO NOTHING;
-- sync
-- keeps its history: orders
DELETE FROM orders WHERE id = 2;
BEGIN;
INSERT INTO orders VALUES (4, 'last');
ALTER TABLE orders RENAME TO _orders_old;
ALTER TABLE _orders_new RENAME TO orders;
INSERT INTO orders VALUES (5000000000, 1, 'first');
COMMIT;
DROP TABLE _orders_old;
-- sync
BEGIN;
ALTER TABLE orders RENAME TO spare;
ALTER TABLE archive RENAME TO orders;
ALTER TABLE spare RENAME TO archive;
COMMIT;
UPDATE orders SET state = 'swapped';
DELETE FROM archive WHERE id = 3;
-- sync
