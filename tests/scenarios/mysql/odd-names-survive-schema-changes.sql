-- Names with spaces, dots, quotes and other scripts keep their spelling, also in DDL sent in another charset.
CREATE TABLE `Order Items` (`select` INT PRIMARY KEY, `a.b` INT, `x``y` INT, `50% (net)` INT, `größe` INT);
CREATE TABLE `表/a.b'c` (`1` INT PRIMARY KEY, `"` TEXT);
INSERT INTO `Order Items` VALUES (1, 2, 3, 4, 5);
INSERT INTO `表/a.b'c` VALUES (1, 'one');
-- sync
-- no re-read
ALTER TABLE `Order Items` RENAME COLUMN `A.B` TO `a,b;{c}=`, DROP `X``Y`, ADD `drop` INT, CHANGE `GRÖßE` `Größe` BIGINT;
ALTER TABLE `表/a.b'c` ADD `列 /* x */` INT;
UPDATE `Order Items` SET `drop` = 6;
INSERT INTO `表/a.b'c` VALUES (2, 'two', 2);
-- sync
-- no re-read
-- These UTF-8 bytes spell another name in latin1.
SET NAMES latin1;
ALTER TABLE `Order Items` ADD `é` INT;
UPDATE `Order Items` SET `é` = 7;
-- sync
RENAME TABLE `表/a.b'c` TO `..`, `Order Items` TO `order items`;
UPDATE `order items` SET `select` = 2;
DELETE FROM `..` WHERE `1` = 1;
-- sync
