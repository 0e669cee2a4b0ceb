-- The statements of typical Alembic operations need no re-read, even when several come between two syncs.
CREATE TABLE account (id INTEGER NOT NULL AUTO_INCREMENT, name VARCHAR(20), PRIMARY KEY (id));
CREATE TABLE invoice (id INTEGER NOT NULL AUTO_INCREMENT, account_id INTEGER, total NUMERIC(8, 2), state ENUM('open','paid'), memo VARCHAR(20), views INTEGER, PRIMARY KEY (id));
INSERT INTO account (name) VALUES ('ann'), ('bo');
INSERT INTO invoice (account_id, total, state, memo, views) VALUES (1, 9.5, 'open', 'a', 1), (2, 1, 'paid', NULL, 2);
-- sync
-- no re-read
-- add_column with a server_default, and alter_column to take the default away again.
INSERT INTO invoice (account_id, total, state) VALUES (1, 3, 'open');
ALTER TABLE invoice ADD COLUMN is_sent BOOL NOT NULL DEFAULT false;
ALTER TABLE invoice ALTER COLUMN is_sent DROP DEFAULT;
ALTER TABLE account ADD COLUMN plan VARCHAR(10) NOT NULL DEFAULT 'free';
UPDATE invoice SET is_sent = true WHERE id = 1;
-- sync
-- no re-read
-- A new label, a longer text, more digits, a new name and NOT NULL.
ALTER TABLE invoice MODIFY state ENUM('open','paid','void') NULL;
UPDATE invoice SET state = 'void' WHERE id = 2;
ALTER TABLE account MODIFY name VARCHAR(80) NULL;
ALTER TABLE invoice MODIFY total NUMERIC(14, 4) NULL;
ALTER TABLE invoice MODIFY views BIGINT NULL;
ALTER TABLE invoice CHANGE memo note VARCHAR(20) NULL;
UPDATE invoice SET note = '' WHERE note IS NULL;
ALTER TABLE invoice MODIFY note VARCHAR(20) NOT NULL;
INSERT INTO invoice (account_id, total, state, note, views, is_sent) VALUES (2, 1234567890.5, 'void', 'b', 5000000000, false);
-- sync
-- no re-read
-- create_foreign_key, create_index, create_unique_constraint, create_check_constraint and drop_column.
ALTER TABLE invoice ADD CONSTRAINT fk_invoice_account FOREIGN KEY(account_id) REFERENCES account (id) ON DELETE CASCADE;
CREATE INDEX ix_invoice_state ON invoice (state);
ALTER TABLE account ADD CONSTRAINT uq_account_name UNIQUE (name);
ALTER TABLE invoice ADD CONSTRAINT ck_total CHECK (total >= 0);
ALTER TABLE invoice DROP COLUMN note;
DELETE FROM account WHERE id = 1;
-- sync
