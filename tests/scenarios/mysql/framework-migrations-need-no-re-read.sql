-- The statements that Django, Alembic, Rails and Flyway send for routine migrations, several between two syncs.
CREATE TABLE `author` (`id` integer AUTO_INCREMENT NOT NULL PRIMARY KEY, `name` varchar(30) NOT NULL, `age` integer NULL);
CREATE TABLE `book` (`id` integer AUTO_INCREMENT NOT NULL PRIMARY KEY, `author_id` integer NOT NULL, `state` enum('draft','sold') NOT NULL, `price` decimal(6,2), `tags` set('a','c'), `copies` int unsigned);
INSERT INTO author VALUES (1, 'Ann', 40), (2, 'Bob', NULL);
INSERT INTO book VALUES (1, 1, 'draft', 9.99, 'a,c', 4294967295), (2, 2, 'sold', NULL, NULL, 0);
-- sync
SET sql_mode = 'STRICT_TRANS_TABLES';
ALTER TABLE `book` ADD CONSTRAINT `book_author_id_fk` FOREIGN KEY (`author_id`) REFERENCES `author` (`id`);
ALTER TABLE `author` ADD COLUMN `active` bool DEFAULT b'1' NOT NULL;
ALTER TABLE `author` ALTER COLUMN `active` DROP DEFAULT;
ALTER TABLE `author` ADD COLUMN `bio` longtext DEFAULT ('') NOT NULL;
ALTER TABLE `author` ALTER COLUMN `bio` DROP DEFAULT;
ALTER TABLE `author` ADD COLUMN `joined` datetime(6) DEFAULT '2024-05-06 07:08:09.123456' NOT NULL;
ALTER TABLE `author` ALTER COLUMN `age` SET DEFAULT 0;
UPDATE `author` SET `age` = 0 WHERE `age` IS NULL;
ALTER TABLE `author` MODIFY `age` integer UNSIGNED NOT NULL;
ALTER TABLE `author` ADD CONSTRAINT `author_age_check` CHECK (`age` >= 0);
ALTER TABLE `book` ADD COLUMN `editor_id` integer NULL , ADD CONSTRAINT `book_editor_id_fk` FOREIGN KEY (`editor_id`) REFERENCES `author`(`id`);
ALTER TABLE `book` DROP FOREIGN KEY `book_author_id_fk`;
ALTER TABLE `book` DROP FOREIGN KEY `book_editor_id_fk`;
ALTER TABLE `author` MODIFY `id` bigint AUTO_INCREMENT NOT NULL;
ALTER TABLE `book` MODIFY `author_id` bigint NOT NULL;
ALTER TABLE `book` ADD CONSTRAINT `book_author_id_fk2` FOREIGN KEY (`author_id`) REFERENCES `author` (`id`) ON DELETE CASCADE;
DELETE FROM author WHERE id = 2;
-- no re-read
-- sync
ALTER TABLE book MODIFY state ENUM('draft','listed','sold','lost') NOT NULL COMMENT 'Where it is';
ALTER TABLE book CHANGE price amount NUMERIC(10, 3) NULL, MODIFY tags SET('a','b','c'), MODIFY copies BIGINT UNSIGNED;
ALTER TABLE `book` ADD `rating` float DEFAULT 2.5 NOT NULL, ADD `settings` json DEFAULT (json_object());
ALTER TABLE `author` CHANGE `name` `name` varchar(30) NOT NULL, COMMENT = 'People';
CREATE UNIQUE INDEX `index_author_on_name` ON `author` (`name`);
ALTER TABLE `author` RENAME INDEX `index_author_on_name` TO `by_name`;
ALTER TABLE author DROP CONSTRAINT by_name;
ALTER TABLE book ADD COLUMN created TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, ALGORITHM = COPY;
INSERT INTO book (author_id, state, tags) VALUES (1, 'listed', 'b');
-- no re-read
-- sync
