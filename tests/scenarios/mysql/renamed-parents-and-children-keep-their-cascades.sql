-- A cascade counts whether it ran before or after the renaming of its parent or child.
CREATE TABLE parent (id INT PRIMARY KEY);
CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);
INSERT INTO parent VALUES (1), (2), (3), (4), (5);
INSERT INTO child SELECT id, id FROM parent;
-- sync
DELETE FROM parent WHERE id = 1;
RENAME TABLE child TO son;
-- no re-read
-- sync
DELETE FROM parent WHERE id = 2;
RENAME TABLE parent TO mother;
ALTER TABLE son ADD note TEXT;
-- no re-read
-- keeps its history: son
-- sync
DELETE FROM mother WHERE id = 3;
-- sync
