-- New days are made ahead of time, old ones are dropped, and rows that fell into the default are moved out of it.
CREATE TABLE events (id int, at timestamptz, body text, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
CREATE TABLE events_default PARTITION OF events DEFAULT;
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM ('2026-01-01') TO ('2026-01-02');
CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM ('2026-01-02') TO ('2026-01-03');
CREATE TABLE notes (id int PRIMARY KEY, event int, at timestamptz, FOREIGN KEY (event, at) REFERENCES events ON DELETE CASCADE);
INSERT INTO events SELECT n, '2026-01-01'::timestamptz + n * interval '6 hours', 'first' FROM generate_series(0, 15) n;
INSERT INTO notes SELECT id, id, at FROM events WHERE id IN (1, 5, 6);
-- sync
-- no re-read
CREATE TABLE events_3 (LIKE events INCLUDING ALL);
WITH moved AS (DELETE FROM events_default WHERE at < '2026-01-04' RETURNING *) INSERT INTO events_3 SELECT * FROM moved;
ALTER TABLE events ATTACH PARTITION events_3 FOR VALUES FROM ('2026-01-03') TO ('2026-01-04');
UPDATE events SET body = 'second' WHERE id % 2 = 0;
DELETE FROM events WHERE id = 5;
-- sync
-- no re-read
DELETE FROM notes WHERE id = 1;
ALTER TABLE events DETACH PARTITION events_1;
INSERT INTO events_1 VALUES (90, '2026-01-02 01:00', 'outside its old bounds');
DROP TABLE events_1;
INSERT INTO events VALUES (0, '2026-01-01', 'late, so in the default');
CREATE TABLE events_9 PARTITION OF events FOR VALUES FROM ('2026-01-09') TO ('infinity');
-- sync
-- no re-read
-- One is dropped and another is made for the same range.
DELETE FROM notes;
ALTER TABLE events DETACH PARTITION events_2;
CREATE TABLE events_2_again PARTITION OF events FOR VALUES FROM ('2026-01-02') TO ('2026-01-03');
INSERT INTO events SELECT * FROM events_2 WHERE id < 7;
DROP TABLE events_2;
ALTER TABLE events RENAME at TO seen_at;
ALTER TABLE events ADD flag boolean DEFAULT false;
-- sync
-- no re-read
ALTER TABLE events DETACH PARTITION events_default;
ALTER TABLE events DETACH PARTITION events_3 CONCURRENTLY;
UPDATE events SET flag = true;
-- sync
