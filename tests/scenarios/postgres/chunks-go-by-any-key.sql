-- Tables are read, and re-read, in chunks along keys of any type and direction.
-- source: snapshot_chunk_rows = 3
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE stock (size size, code text COLLATE "C", n int, PRIMARY KEY (size, code)) PARTITION BY LIST (size);
CREATE TABLE small_stock PARTITION OF stock FOR VALUES IN ('small');
CREATE TABLE large_stock PARTITION OF stock FOR VALUES IN ('large');
INSERT INTO stock SELECT size, E'it''s\\' || n, n FROM unnest(enum_range(NULL::size)) size, generate_series(1, 4) n;
CREATE TABLE visits (id uuid NOT NULL, day date NOT NULL, grid int[]);
CREATE UNIQUE INDEX latest_first ON visits (day DESC, id);
ALTER TABLE visits REPLICA IDENTITY USING INDEX latest_first;
INSERT INTO visits SELECT md5(n::text)::uuid, '2024-01-01'::date + n % 2, ARRAY[n] FROM generate_series(1, 7) n;
-- sync
ALTER TYPE size RENAME VALUE 'small' TO 'tiny';
UPDATE visits SET grid = '{{1},{2}}' WHERE grid = '{7}';
-- sync
