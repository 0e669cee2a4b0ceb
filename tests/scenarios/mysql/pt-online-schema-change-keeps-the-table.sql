-- pt-online-schema-change fills a new table by triggers and swaps it in: once across a sync, once between two.
CREATE TABLE orders (id INT PRIMARY KEY, state VARCHAR(10), junk INT);
INSERT INTO orders VALUES (1, 'new', 0), (2, 'new', 0), (3, 'new', 0);
-- sync
-- no re-read
CREATE TABLE `_orders_new` (id INT NOT NULL, state VARCHAR(10), junk INT, PRIMARY KEY (id)) ENGINE = InnoDB;
ALTER TABLE `_orders_new` DROP junk, MODIFY id BIGINT;
CREATE TRIGGER pt_osc_del AFTER DELETE ON orders FOR EACH ROW BEGIN DECLARE CONTINUE HANDLER FOR 1146 BEGIN END; DELETE IGNORE FROM `_orders_new` WHERE `_orders_new`.id <=> OLD.id; END;
CREATE TRIGGER pt_osc_upd AFTER UPDATE ON orders FOR EACH ROW BEGIN DELETE IGNORE FROM `_orders_new` WHERE !(OLD.id <=> NEW.id) AND `_orders_new`.id <=> OLD.id; REPLACE INTO `_orders_new` (id, state) VALUES (NEW.id, NEW.state); END;
CREATE TRIGGER pt_osc_ins AFTER INSERT ON orders FOR EACH ROW REPLACE INTO `_orders_new` (id, state) VALUES (NEW.id, NEW.state);
UPDATE orders SET id = 30 WHERE id = 3;
INSERT LOW_PRIORITY IGNORE INTO `_orders_new` (id, state) SELECT id, state FROM orders LOCK IN SHARE MODE /*pt-online-schema-change copy table*/;
-- sync
-- keeps its history: orders
INSERT INTO orders VALUES (4, 'during', 0);
DELETE FROM orders WHERE id = 2;
ANALYZE TABLE `_orders_new` /* pt-online-schema-change */;
RENAME TABLE `orders` TO `_orders_old`, `_orders_new` TO `orders`;
DROP TABLE IF EXISTS `_orders_old`;
DROP TRIGGER IF EXISTS pt_osc_del;
INSERT INTO orders VALUES (5000000000, 'after');
-- sync
-- keeps its history: orders
CREATE TABLE `_orders_new` LIKE orders;
ALTER TABLE `_orders_new` ADD note TEXT;
CREATE TRIGGER pt_osc_ins AFTER INSERT ON orders FOR EACH ROW REPLACE INTO `_orders_new` (id, state) VALUES (NEW.id, NEW.state);
INSERT INTO orders VALUES (6, 'during');
INSERT IGNORE INTO `_orders_new` (id, state) SELECT id, state FROM orders;
RENAME TABLE `orders` TO `_orders_old`, `_orders_new` TO `orders`;
DROP TABLE `_orders_old`;
UPDATE orders SET note = 'after' WHERE id = 1;
-- sync
