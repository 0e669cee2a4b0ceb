-- The statements of typical Alembic operations need no re-read, even when several come between two syncs.
CREATE TYPE status AS ENUM ('open', 'paid');
CREATE TABLE account (id SERIAL NOT NULL, name VARCHAR(20), PRIMARY KEY (id));
CREATE TABLE invoice (id SERIAL NOT NULL, account_id INTEGER, total NUMERIC(8, 2), state status, memo VARCHAR(20), PRIMARY KEY (id));
INSERT INTO account (name) VALUES ('ann'), ('bo');
INSERT INTO invoice (account_id, total, state, memo) VALUES (1, 9.5, 'open', 'a'), (2, 1, 'paid', NULL);
-- sync
-- no re-read
-- add_column with a server_default, and alter_column to take the default away again.
INSERT INTO invoice (account_id, total, state) VALUES (1, 3, 'open');
BEGIN;
ALTER TABLE invoice ADD COLUMN is_sent BOOLEAN DEFAULT false NOT NULL;
ALTER TABLE invoice ALTER COLUMN is_sent DROP DEFAULT;
ALTER TABLE invoice ADD COLUMN created_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL;
ALTER TABLE account ADD COLUMN settings JSONB DEFAULT '{}'::jsonb NOT NULL;
COMMIT;
UPDATE invoice SET is_sent = true WHERE id = 1;
-- sync
-- no re-read
-- A new label, a longer text, more digits, a new name and NOT NULL.
ALTER TYPE status ADD VALUE 'void';
UPDATE invoice SET state = 'void' WHERE id = 2;
BEGIN;
ALTER TABLE account ALTER COLUMN name TYPE VARCHAR(80);
ALTER TABLE invoice ALTER COLUMN total TYPE NUMERIC(14, 2);
ALTER TABLE invoice RENAME memo TO note;
UPDATE invoice SET note = '' WHERE note IS NULL;
ALTER TABLE invoice ALTER COLUMN note SET NOT NULL;
COMMIT;
INSERT INTO invoice (account_id, total, state, note, is_sent) VALUES (2, 123456789012.5, 'void', 'b', false);
-- sync
-- no re-read
-- create_foreign_key, create_index, create_unique_constraint, create_check_constraint and drop_column.
BEGIN;
ALTER TABLE invoice ADD CONSTRAINT fk_invoice_account FOREIGN KEY(account_id) REFERENCES account (id) ON DELETE CASCADE;
CREATE INDEX ix_invoice_state ON invoice (state);
ALTER TABLE account ADD CONSTRAINT uq_account_name UNIQUE (name);
ALTER TABLE invoice ADD CONSTRAINT ck_total CHECK (total >= 0);
ALTER TABLE invoice DROP COLUMN note;
COMMIT;
DELETE FROM account WHERE id = 1;
-- sync
