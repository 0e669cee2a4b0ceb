-- gh-ost fills a ghost table from the binlog and swaps it in. A sync may fall between any two of its steps.
CREATE TABLE orders (id INT PRIMARY KEY, state VARCHAR(10));
INSERT INTO orders VALUES (1, 'new'), (2, 'new'), (3, 'new');
-- sync
create /* gh-ost */ table `_orders_ghc` (id BIGINT AUTO_INCREMENT PRIMARY KEY, hint VARCHAR(64) CHARSET ascii NOT NULL, value VARCHAR(4096) CHARSET ascii NOT NULL, UNIQUE KEY hint_uidx (hint)) AUTO_INCREMENT = 256;
create /* gh-ost */ table `_orders_gho` like `orders`;
alter /* gh-ost */ table `_orders_gho` ADD COLUMN priority INT NOT NULL DEFAULT 3;
insert /* gh-ost */ into `_orders_ghc` (id, hint, value) values (2, 'state', 'GhostTableMigrated');
insert /* gh-ost */ ignore into `_orders_gho` (id, state) (select id, state from `orders` force index (PRIMARY) where id <= 2 lock in share mode);
UPDATE orders SET state = 'paid' WHERE id = 1;
-- sync
-- keeps its history: orders
update /* gh-ost */ `_orders_gho` set state = 'paid' where id = 1;
insert /* gh-ost */ ignore into `_orders_gho` (id, state) (select id, state from `orders` where id > 2);
INSERT INTO orders VALUES (4, 'late');
replace /* gh-ost */ into `_orders_gho` (id, state) values (4, 'late');
create /* gh-ost */ table `_orders_del` (id INT AUTO_INCREMENT PRIMARY KEY) COMMENT = 'ghost-cut-over-sentry';
lock /* gh-ost */ tables `orders` write, `_orders_del` write;
drop /* gh-ost */ table if exists `_orders_del`;
unlock tables;
rename /* gh-ost */ table `orders` to `_orders_del`, `_orders_gho` to `orders`;
UPDATE orders SET priority = 1 WHERE id = 2;
-- sync
-- no re-read
drop /* gh-ost */ table if exists `_orders_ghc`;
drop /* gh-ost */ table if exists `_orders_del`;
DELETE FROM orders WHERE id = 3;
-- sync
